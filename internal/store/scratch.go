package store

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/waltrail/waltrail/internal/problem"
)

// Scratch is a Body too large for memory. It has no name on disk, so a killed process leaves nothing behind.
type Scratch struct{ *os.File }

// NewScratch returns an empty file, which the caller closes.
func NewScratch() (Scratch, error) {
	file, err := os.CreateTemp("", "waltrail-")
	if err != nil {
		return Scratch{}, problem.New("set TMPDIR to a folder with room", err)
	}
	return Scratch{file}, os.Remove(file.Name())
}

// Size implements Body.
func (s Scratch) Size() int64 {
	info, err := s.Stat()
	if err != nil {
		return 0
	}
	return info.Size()
}

// HashBody returns a body's SHA-256.
func HashBody(body Body) (string, error) {
	hash, _, err := hashStream(io.NewSectionReader(body, 0, body.Size()))
	return hash, err
}

// Fetch downloads an object that must have this SHA-256.
func Fetch(ctx context.Context, s Store, key, sha256 string) (Scratch, error) {
	file, err := NewScratch()
	if err != nil {
		return file, err
	}
	var hash string
	if err = download(ctx, s, key, file); err == nil {
		hash, err = HashBody(file)
	}
	if err == nil && hash != sha256 {
		err = Damaged(key, ErrAltered)
	}
	if err != nil {
		return Scratch{}, errors.Join(err, file.Close())
	}
	return file, nil
}
