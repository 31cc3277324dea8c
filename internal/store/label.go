package store

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/waltrail/waltrail/internal/problem"
)

// Format is the version of every file that this build writes. It reads all earlier ones too, in any mix.
const Format = 2

// LabelKey is the key of the object that marks a directory or prefix as an archive. It states the format version
// in which the archive began, since it is never rewritten.
const LabelKey = "waltrail.json"

// Label returns the content of LabelKey.
func Label() []byte { return labelOf(Format) }

func labelOf(version int) []byte { return fmt.Appendf(nil, "{\"format\": %d}\n", version) }

// IsLabel reports whether content is the label of a format that this build reads.
func IsLabel(content []byte) bool {
	for version := 1; version <= Format; version++ {
		if bytes.Equal(content, labelOf(version)) {
			return true
		}
	}
	return false
}

// Touch creates an object whose key says everything. One that exists already stays, whatever format it states.
func Touch(ctx context.Context, s Store, key string) error {
	err := s.Create(ctx, key, bytes.NewReader(Label()), nil)
	if errors.Is(err, ErrExists) {
		return nil
	}
	return err
}

// CheckFormat refuses a file that this build cannot read.
func CheckFormat(version int) error {
	switch {
	case version > Format:
		cause := fmt.Errorf("format version %d is newer than this build reads (%d)", version, Format)
		return problem.New("upgrade waltrail", cause)
	case version < 1:
		return errors.New("it has no format version")
	}
	return nil
}

// CheckArchive makes sure that the store holds an archive that this build reads.
func CheckArchive(ctx context.Context, s Store) error {
	content, err := Read(ctx, s, LabelKey)
	if errors.Is(err, ErrNotFound) {
		const fix = "check --archive, or start one with `waltrail run`"
		return problem.Newf(fix, "there is no archive at %s (%w)", s.Location(""), err)
	}
	if err != nil {
		return err
	}
	var label struct {
		Format int `json:"format"`
	}
	if err := json.Unmarshal(content, &label); err != nil {
		return Damaged(LabelKey, err)
	}
	if err := CheckFormat(label.Format); err != nil {
		return Damaged(LabelKey, err)
	}
	return nil
}

// PrepareArchive labels the store and proves that it refuses to overwrite, which every commit relies on.
func PrepareArchive(ctx context.Context, s Store) error {
	// In a new archive the first write succeeds. By the second, the store must have refused one.
	for range 2 {
		err := s.Create(ctx, LabelKey, bytes.NewReader(Label()), nil)
		if errors.Is(err, ErrExists) {
			return CheckArchive(ctx, s)
		}
		if err != nil {
			return err
		}
	}
	return problem.Newf("use Amazon S3, another store with conditional writes, or a directory",
		"the store at %s ignores If-None-Match, so two writers could overwrite each other", s.Location(""))
}
