// Package audittest lets unit tests seal an archive with no key file. Its main type, Signer, is a key in memory.
package audittest

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"testing"

	"github.com/waltrail/waltrail/manifests"
)

// Signer implements manifests.Signer.
type Signer struct{ key *ecdsa.PrivateKey }

// NewSigner returns a signer with a new key.
func NewSigner(t testing.TB) Signer {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	return Signer{key: key}
}

// PublicKey implements manifests.Signer.
func (s Signer) PublicKey(context.Context) (manifests.PublicKey, error) {
	return x509.MarshalPKIXPublicKey(&s.key.PublicKey)
}

// Sign implements manifests.Signer.
func (s Signer) Sign(_ context.Context, message []byte) ([]byte, error) {
	digest := sha256.Sum256(message)
	return ecdsa.SignASN1(rand.Reader, s.key, digest[:])
}
