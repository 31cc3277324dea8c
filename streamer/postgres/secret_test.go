package postgres

import (
	"crypto/sha256"
	"encoding/base64"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// sealReport encrypts byte by byte, as docs/design.md describes.
func sealReport(key []byte, plain string) []byte {
	nonce := []byte("sixteen bytes ok")
	sealed := slices.Clone(nonce)
	for i := range len(plain) {
		block := i / sha256.Size
		pad := sha256.Sum256(slices.Concat(key, nonce, []byte{0, 0, byte(block >> 8), byte(block)}))
		sealed = append(sealed, plain[i]^pad[i%sha256.Size])
	}
	return base64.StdEncoding.AppendEncode(nil, sealed)
}

func TestAReportOpensOnlyWithItsKey(t *testing.T) {
	ours := &secret{token: "5c1e-uuid", key: []byte("ours")}
	query := strings.Repeat("ALTER TABLE t; ", 1000)
	sealed := sealReport(ours.key, `{"query": "`+query+`"}`)

	opened, err := ours.open(sealed, nil)
	require.NoError(t, err)
	require.Equal(t, query, opened.Query)

	_, err = (&secret{token: ours.token, key: []byte("another")}).open(sealed, nil)
	require.Error(t, err)
}

func TestAPlainReportCountsOnlyWithAnEarlierReleasesToken(t *testing.T) {
	plain := []byte(`{"missed": true}`)
	opened, err := (&secret{token: "4711", key: []byte("key")}).open(plain, nil)
	require.NoError(t, err)
	require.True(t, opened.Missed)

	_, err = (&secret{token: "5c1e-uuid", key: []byte("key")}).open(plain, nil)
	require.Error(t, err)
}

func FuzzDecrypt(f *testing.F) {
	f.Add("")
	f.Add(strings.Repeat("x", 33))
	f.Fuzz(func(t *testing.T, text string) {
		ours := &secret{key: []byte("key")}
		text = text[:min(len(text), 1<<16)]
		_, _ = ours.open([]byte(text), nil)
		decrypted, err := ours.decrypt(sealReport(ours.key, text))
		require.NoError(t, err)
		require.Equal(t, text, string(decrypted))
	})
}
