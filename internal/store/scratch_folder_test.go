package store_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/store"
)

func TestOnlyAbandonedScratchFoldersAreRemoved(t *testing.T) {
	temporary := t.TempDir()
	t.Setenv("TMPDIR", temporary)
	inUse, remove, err := store.NewScratchFolder()
	require.NoError(t, err)
	defer remove()
	other := filepath.Join(temporary, "waltrail-archive")
	require.NoError(t, os.Mkdir(other, 0o700))
	require.NoError(t, os.MkdirAll(filepath.Join(temporary, "waltrail-scratch-1", "rows"), 0o700))
	_, removeNext, err := store.NewScratchFolder()
	require.NoError(t, err)
	removeNext()

	left, err := filepath.Glob(temporary + "/*")
	require.NoError(t, err)
	require.Equal(t, []string{other, inUse}, left)
}
