// Package problem marks errors that a person can fix, and says how.
package problem

import (
	"errors"
	"fmt"
)

type problem struct {
	cause     error
	fix       string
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

// Temporary adds the next step to a cause that may pass by itself.
func Temporary(fix string, cause error) error {
	return &problem{cause: cause, fix: fix, temporary: true}
}

// HasFix reports whether err names a next step.
func HasFix(err error) bool {
	_, found := errors.AsType[*problem](err)
	return found
}

// IsPermanent reports whether err is known to outlast any retry.
func IsPermanent(err error) bool {
	var p *problem
	return errors.As(err, &p) && !p.temporary
}
