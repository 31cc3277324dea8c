package manifests

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/internal/testenv/storetest"
)

func TestASealOfFormat1KeepsItsBytes(t *testing.T) {
	file := (&Seal{Format: 1, Archive: "a", Manifest: 1, ManifestSHA256: "b", Previous: noSeal,
		Key: []byte("key"), Signature: []byte("signature")}).File()
	require.True(t, bytes.HasPrefix(file, []byte("waltrail-seal 1\n")))
	seal, err := decodeSeal(file)
	require.NoError(t, err)
	require.Equal(t, store.Hash(file), seal.SHA256())
}

func TestAPinOfFormat1CanBeSetAgain(t *testing.T) {
	archive := storetest.NewMemory()
	archive.Put(pinKey(1, 2), []byte("{\"format\": 1}\n"))
	require.NoError(t, MovePin(t.Context(), archive, 1, 2, nil))
}
