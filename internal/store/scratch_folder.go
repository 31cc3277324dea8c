package store

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"

	"github.com/waltrail/waltrail/internal/problem"
)

// A scratch folder is made under newPrefix, locked, and only then renamed to scratchPrefix. So a folder under
// scratchPrefix that is not locked belongs to a process that has died.
const (
	newPrefix     = "waltrail-new-"
	scratchPrefix = "waltrail-scratch-"
)

// NewScratchFolder returns an empty temporary folder, and the function that removes it.
// It first removes the folders of processes that were killed, since the rows in them would outlast an erasure.
func NewScratchFolder() (folder string, remove func(), err error) {
	removeAbandonedFolders()

	fresh, err := os.MkdirTemp("", newPrefix)
	if err != nil {
		return "", nil, problem.New("set TMPDIR to a folder with room", err)
	}
	// If the file system has no locks, nobody else can lock the folder and remove it either.
	lock, _ := tryLock(fresh)
	suffix := strings.TrimPrefix(filepath.Base(fresh), newPrefix)
	finalPath := filepath.Join(os.TempDir(), scratchPrefix+suffix)
	if err := os.Rename(fresh, finalPath); err != nil {
		return "", nil, errors.Join(err, os.Remove(fresh))
	}
	return finalPath, func() { removeAndUnlock(finalPath, lock) }, nil
}

func removeAbandonedFolders() {
	entries, _ := os.ReadDir(os.TempDir()) // a folder may be writable and not readable
	for _, entry := range entries {
		if !entry.IsDir() || !strings.HasPrefix(entry.Name(), scratchPrefix) {
			continue
		}
		path := filepath.Join(os.TempDir(), entry.Name())
		if lock, locked := tryLock(path); locked {
			removeAndUnlock(path, lock)
		}
	}
}

func tryLock(folder string) (lock *flock.Flock, locked bool) {
	lock = flock.New(folder, flock.SetFlag(os.O_RDONLY))
	locked, _ = lock.TryLock()
	return lock, locked
}

func removeAndUnlock(folder string, lock *flock.Flock) {
	_ = os.RemoveAll(folder)
	_ = lock.Close()
}
