package store

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"

	"github.com/waltrail/waltrail/internal/problem"
)

const scratchPrefix = "waltrail-scratch-"

// NewScratchFolder returns an empty folder, which is locked until it is removed.
// It first removes those of processes that were killed, since their rows would outlast an erasure.
func NewScratchFolder() (folder string, remove func(), err error) {
	entries, _ := os.ReadDir(os.TempDir()) // a folder may be writable and not readable
	for _, entry := range entries {
		if path := filepath.Join(
			os.TempDir(),
			entry.Name(),
		); entry.IsDir() &&
			strings.HasPrefix(entry.Name(), scratchPrefix) {
			if remove, abandoned := claim(path, path); abandoned {
				remove()
			}
		}
	}
	// It gets its name once it is locked.
	fresh, err := os.MkdirTemp("", "waltrail-new-")
	if err != nil {
		return "", nil, problem.New("set TMPDIR to a folder with room", err)
	}
	folder = filepath.Join(os.TempDir(), strings.Replace(filepath.Base(fresh), "waltrail-new-", scratchPrefix, 1))
	remove, _ = claim(fresh, folder) // where there are no locks, nobody else can claim it either
	if err := os.Rename(fresh, folder); err != nil {
		return "", nil, errors.Join(err, os.Remove(fresh))
	}
	return folder, remove, nil
}

// claim tries to lock a folder, and returns what removes it under its final name.
func claim(path, final string) (remove func(), locked bool) {
	lock := flock.New(path, flock.SetFlag(os.O_RDONLY))
	locked, _ = lock.TryLock()
	return func() {
		_ = os.RemoveAll(final)
		_ = lock.Close()
	}, locked
}
