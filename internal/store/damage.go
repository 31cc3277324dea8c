package store

import (
	"errors"
	"fmt"

	"github.com/waltrail/waltrail/internal/problem"
)

var (
	// ErrDamaged marks an object whose content is not what was committed.
	ErrDamaged = errors.New("damaged")
	// ErrAltered is the cause of damage when an object differs from the hash that a manifest has for it.
	ErrAltered = errors.New("its SHA-256 is not the one on record")
	// ErrMisplaced is the cause of damage when an intact object is stored under another one's number.
	ErrMisplaced = errors.New("it is out of order")
)

const damageFix = "run `waltrail verify`, and put the object back from a backup or an earlier version"

// Damage says which object is damaged, and how. It matches both ErrDamaged and its Cause.
type Damage struct {
	Key   string
	Cause error
}

func (d *Damage) Error() string   { return fmt.Sprintf("%s is %v: %v", d.Key, ErrDamaged, d.Cause) }
func (d *Damage) Unwrap() []error { return []error{ErrDamaged, d.Cause} }

// Damaged returns the error for an object whose content cannot be used, with the user's next step.
// A cause that has a next step of its own, such as a newer format, is not reported as damage.
func Damaged(key string, cause error) error {
	if errors.Is(cause, ErrDamaged) {
		return cause
	}
	if problem.IsPermanent(cause) {
		return fmt.Errorf("%s: %w", key, cause)
	}
	return problem.New(damageFix, &Damage{Key: key, Cause: cause})
}

// ExplainMissing adds the user's next step to ErrNotFound, for an object that must exist.
// Other errors and nil pass through.
func ExplainMissing(key string, err error) error {
	if errors.Is(err, ErrNotFound) {
		return problem.Newf(damageFix, "%s is missing (%w)", key, ErrNotFound)
	}
	return err
}
