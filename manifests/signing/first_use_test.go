package signing

import (
	"crypto/elliptic"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/internal/testenv/storetest"
	"github.com/waltrail/waltrail/manifests"
)

func openOrMake(t *testing.T, archive store.Store, previousKeys ...string) (manifests.Signer, error) {
	return OpenOrMake(t.Context(), archive, Options{PreviousKeys: previousKeys, Logger: slog.New(slog.DiscardHandler)})
}

func TestNoKeyIsMadeForAnArchiveWithSeals(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	path, err := defaultPath()
	require.NoError(t, err)
	key := newSampleKey(t, elliptic.P256())
	original, err := open(t, writeFile(t, key.pkcs8), "archive")
	require.NoError(t, err)
	seal, err := manifests.NewSeal(t.Context(), original, &manifests.Manifest{Archive: "a", Number: 1, SHA256: "0"}, nil)
	require.NoError(t, err)
	archive := storetest.NewMemory()
	archive.Put(store.Seals.Key(1), seal.File())

	signer, err := openOrMake(t, archive)
	require.NoError(t, err, "the streamer must be able to start")
	_, err = signer.PublicKey(t.Context())
	require.ErrorContains(t, err, "--previous-key "+key.public.Fingerprint())
	require.NoFileExists(t, path)

	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(key.pkcs8), 0o600))
	putBack, err := signer.PublicKey(t.Context())
	require.NoError(t, err)
	require.Equal(t, key.public, putBack)

	require.NoError(t, os.Remove(path))
	_, err = openOrMake(t, archive, key.public.Fingerprint())
	require.NoError(t, err)
	require.FileExists(t, path, "a lost key can be replaced")
}
