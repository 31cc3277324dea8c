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

// damageFix returns the user's next step for an object that is missing or damaged.
func damageFix(key string) string {
	const putBack = "run `waltrail verify`, and put the object back from a backup or an earlier version"
	if _, isBatch := Batches.Number(key); isBatch {
		return putBack + "; if there is none, run `waltrail accept-loss`"
	}
	return putBack
}

// IsLoss reports whether an error says that an object is missing or damaged, and not only that it could not be read.
func IsLoss(err error) bool { return errors.Is(err, ErrNotFound) || errors.Is(err, ErrDamaged) }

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
	return problem.New(damageFix(key), &Damage{Key: key, Cause: cause})
}

// ExplainMissing adds the user's next step to ErrNotFound, for an object that must exist.
// Other errors and nil pass through.
func ExplainMissing(key string, err error) error {
	if errors.Is(err, ErrNotFound) {
		return problem.Newf(damageFix(key), "%s is missing (%w)", key, ErrNotFound)
	}
	return err
}
