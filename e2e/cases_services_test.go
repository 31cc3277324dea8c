//go:build services

package e2e

import "testing"

func TestCases(t *testing.T) {
	t.Parallel()
	runCases(t, caseRun{trigger: true, live: true, check: (*site).checkWarehouse})
}
