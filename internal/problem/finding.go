package problem

import (
	"errors"
)

// Severity says how much a finding matters.
type Severity string

// The severities.
const (
	Failure Severity = "failure"
	Warning Severity = "warning"
	Fine    Severity = "ok"
)

// Finding is the result of one check.
type Finding struct {
	Check    string   `json:"check"`
	Severity Severity `json:"severity"`
	Detail   string   `json:"detail"`
	// Fix is the next step, unless all is fine.
	Fix string `json:"fix,omitempty"`
}

// Found turns an error into a finding.
func Found(check string, err error, otherwise string) Finding {
	var p *problem
	if errors.As(err, &p) {
		return Finding{check, Failure, p.cause.Error(), p.fix}
	}
	return Finding{check, Failure, err.Error(), otherwise}
}
