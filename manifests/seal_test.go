package manifests

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/store"
)

// testSigner signs with one key, and claims to have another if a test sets that.
type testSigner struct {
	private *ecdsa.PrivateKey
	public  PublicKey
}

func newTestSigner(t testing.TB) testSigner {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	public, err := x509.MarshalPKIXPublicKey(private.Public())
	require.NoError(t, err)
	return testSigner{private: private, public: public}
}

func (s testSigner) PublicKey(context.Context) (PublicKey, error) { return s.public, nil }

func (s testSigner) Sign(_ context.Context, message []byte) ([]byte, error) {
	digest := sha256.Sum256(message)
	return ecdsa.SignASN1(rand.Reader, s.private, digest[:])
}

func sampleManifest() *Manifest { return &Manifest{Archive: "a", Number: 12, SHA256: store.Hash(nil)} }

func sampleSeal(t testing.TB, signer Signer) []byte {
	seal, err := NewSeal(t.Context(), signer, sampleManifest(), nil)
	require.NoError(t, err)
	return seal.File()
}

func TestASealIsSignedOverItsFirstSevenLines(t *testing.T) {
	signer := newTestSigner(t)
	file := string(sampleSeal(t, signer))
	start := "waltrail-seal 2\narchive: a\nmanifest: 12\nsha256: " + store.Hash(nil) + "\nprevious: none\ntime: "
	require.True(t, strings.HasPrefix(file, start), file)

	statement, encoded, _ := strings.Cut(file, "signature: ")
	require.Equal(t, 7, strings.Count(statement, "\n"))
	signature, err := base64.StdEncoding.DecodeString(encoded)
	require.NoError(t, err)
	digest := sha256.Sum256([]byte(statement))
	require.True(t, ecdsa.VerifyASN1(&signer.private.PublicKey, digest[:], signature))
}

func TestASealThatWouldNotVerifyIsNotMade(t *testing.T) {
	signer := newTestSigner(t)
	signer.public = newTestSigner(t).public
	_, err := NewSeal(t.Context(), signer, sampleManifest(), nil)
	require.ErrorIs(t, err, ErrForged)
}

func TestEveryBitOfASealCounts(t *testing.T) {
	file := sampleSeal(t, newTestSigner(t))
	for bit := range 8 * len(file) {
		flipped := bytes.Clone(file)
		flipped[bit/8] ^= 1 << (bit % 8)
		if _, err := ParseSeal(flipped); err == nil {
			t.Fatalf("accepted:\n%s", flipped)
		}
	}
}

func FuzzSeal(f *testing.F) {
	f.Add(sampleSeal(f, newTestSigner(f)))
	f.Fuzz(func(t *testing.T, file []byte) {
		seal, err := ParseSeal(file)
		if err != nil {
			return
		}
		require.Equal(t, int64(12), seal.Manifest)
		require.Equal(t, file, seal.File())
	})
}
