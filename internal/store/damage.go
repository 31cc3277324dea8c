package store

import (
	"errors"
	"fmt"

	"github.com/waltrail/waltrail/internal/problem"
)

var (
	// ErrDamaged marks an object whose content is not what was committed.
	ErrDamaged = errors.New("damaged")
	// ErrAltered and ErrMisplaced are causes of damage.
	ErrAltered   = errors.New("its SHA-256 is not the one on record")
	ErrMisplaced = errors.New("it is out of order")
)

const damageFix = "run `waltrail verify`, and put the object back from a backup or an earlier version"

// Damage is the error of Damaged.
type Damage struct {
	Key   string
	Cause error
}

func (d *Damage) Error() string   { return fmt.Sprintf("%s is %v: %v", d.Key, ErrDamaged, d.Cause) }
func (d *Damage) Unwrap() []error { return []error{ErrDamaged, d.Cause} }

// Damaged reports that an object cannot be used. A cause with a fix of its own, such as a newer format, keeps it.
func Damaged(key string, cause error) error {
	if errors.Is(cause, ErrDamaged) {
		return cause
	}
	if problem.IsPermanent(cause) {
		return fmt.Errorf("%s: %w", key, cause)
	}
	return problem.New(damageFix, &Damage{key, cause})
}

// Required adds the next step to the failure to read an object that must exist.
func Required(key string, err error) error {
	if errors.Is(err, ErrNotFound) {
		return problem.Newf(damageFix, "%s is missing (%w)", key, ErrNotFound)
	}
	return err
}
