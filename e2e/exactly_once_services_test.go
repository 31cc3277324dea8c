//go:build services

package e2e

import (
	"testing"

	"github.com/waltrail/waltrail/internal/testenv"
)

func TestTwoStreamersAtOnceOnVersity(t *testing.T) {
	newSite(t).onS3(testenv.StartVersity(t)).raceTwoStreamers()
}
