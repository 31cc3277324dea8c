//go:build integration

package manifests

import "testing"

// This needs no server, but writing so many manifests takes too long for a unit test.
func TestOpeningAHundredThousandManifests(t *testing.T) {
	testOpening(t, 100_000, 100_000+checkpointEvery)
}
