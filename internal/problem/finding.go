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

// Found turns an error into a failed check. defaultFix is the next step if the error names none.
func Found(check string, err error, defaultFix string) Finding {
	if p, found := errors.AsType[*problem](err); found {
		return Finding{Check: check, Severity: Failure, Detail: p.cause.Error(), Fix: p.fix}
	}
	return Finding{Check: check, Severity: Failure, Detail: err.Error(), Fix: defaultFix}
}
