package status

import (
	"slices"
	"strings"

	"github.com/waltrail/waltrail/internal/problem"
)

// judge sums the findings up as OK and Verdict.
func (s *Status) judge() {
	failures := s.checksWith(problem.Failure)
	warnings := s.checksWith(problem.Warning)
	s.OK = failures == ""
	switch {
	case failures != "":
		s.Verdict = "FAILED: " + failures
	case warnings != "":
		s.Verdict = "OK, with warnings: " + warnings
	default:
		s.Verdict = "OK: nothing needs attention"
	}
}

// checksWith lists the checks that have a finding of this severity.
func (s *Status) checksWith(severity problem.Severity) string {
	var checks []string
	for _, finding := range s.Findings {
		if finding.Severity == severity && !slices.Contains(checks, finding.Check) {
			checks = append(checks, finding.Check)
		}
	}
	return strings.Join(checks, ", ")
}

// Failure returns the first finding that is a failure, as an error, or nil if there is none.
func (s *Status) Failure() error {
	for _, finding := range s.Findings {
		if finding.Severity == problem.Failure {
			return problem.Newf("the finding has the next step", "the check %q has failed", finding.Check)
		}
	}
	return nil
}
