package store

import (
	"context"
	"errors"
	"os"

	"github.com/waltrail/waltrail/internal/problem"
)

// Scratch is a temporary file that serves as a Body too large for memory. It is unlinked as soon as it is made, so a
// killed process leaves no rows behind.
type Scratch struct{ *os.File }

// NewScratch returns an empty file, which the caller closes.
func NewScratch() (Scratch, error) {
	file, err := os.CreateTemp("", "waltrail-")
	if err != nil {
		return Scratch{}, problem.New("set TMPDIR to a folder with room", err)
	}
	return Scratch{File: file}, os.Remove(file.Name())
}

// Size implements Body.
func (s Scratch) Size() int64 {
	info, err := s.Stat()
	if err != nil {
		return 0
	}
	return info.Size()
}

// Fetch downloads an object into a file, which the caller closes. It reports damage unless the object has this SHA-256.
func Fetch(ctx context.Context, s Store, key, sha256 string) (Scratch, error) {
	file, err := NewScratch()
	if err != nil {
		return file, err
	}
	if err := downloadAndCheck(ctx, s, key, sha256, file); err != nil {
		return Scratch{}, errors.Join(err, file.Close())
	}
	return file, nil
}

func downloadAndCheck(ctx context.Context, s Store, key, sha256 string, file Scratch) error {
	if err := download(ctx, s, key, file); err != nil {
		return err
	}
	hash, err := HashBody(file)
	if err != nil {
		return err
	}
	if hash != sha256 {
		return Damaged(key, ErrAltered)
	}
	return nil
}
