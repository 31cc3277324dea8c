package query

import (
	"os"
	"path/filepath"

	"github.com/waltrail/waltrail/internal/store"
)

// cacheFolder returns the path of an archive's folder in the user's cache.
func cacheFolder(archive store.Store) (string, error) {
	cache, err := os.UserCacheDir()
	archiveHash := store.Hash([]byte(archive.Location("")))
	return filepath.Join(cache, "waltrail", "views", archiveHash[:16]), err
}

// emptyCacheFolder makes or empties that folder, and returns its path.
func emptyCacheFolder(archive store.Store) (string, error) {
	folder, err := cacheFolder(archive)
	if err != nil {
		return "", err
	}
	if err := os.RemoveAll(folder); err != nil {
		return "", err
	}
	return folder, os.MkdirAll(folder, 0o700)
}

// RemoveCache deletes the files that Views has kept for an archive.
func RemoveCache(archive store.Store) error {
	folder, err := cacheFolder(archive)
	if err != nil {
		// A user with no cache folder has nothing in it.
		return nil
	}
	return os.RemoveAll(folder)
}
