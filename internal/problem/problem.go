// Package problem makes errors that tell the user what to do next. Their text is "cause; next step". Every layer
// creates them, and retry loops ask IsPermanent whether another attempt is worthwhile. A Finding is the same
// information as one line of a report, such as that of doctor.
package problem

import (
	"errors"
	"fmt"
)

type problem struct {
	cause error
	// fix is the next step for the user.
	fix string
	// temporary means that the cause may go away by itself.
	temporary bool
}

func (p *problem) Error() string { return p.cause.Error() + "; " + p.fix }
func (p *problem) Unwrap() error { return p.cause }

// New adds the next step to a cause that retrying will not remove.
func New(fix string, cause error) error {
	return &problem{cause: cause, fix: fix}
}

// Newf is New with a formatted cause.
func Newf(fix, format string, args ...any) error {
	return New(fix, fmt.Errorf(format, args...))
}

// Temporary adds the next step to a cause that may go away by itself.
func Temporary(fix string, cause error) error {
	return &problem{cause: cause, fix: fix, temporary: true}
}

// HasFix reports whether err names a next step.
func HasFix(err error) bool {
	_, found := errors.AsType[*problem](err)
	return found
}

// IsPermanent reports whether retrying is known to be useless. If err wraps several problems, the outermost decides.
func IsPermanent(err error) bool {
	p, found := errors.AsType[*problem](err)
	return found && !p.temporary
}
