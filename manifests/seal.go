package manifests

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"time"

	"github.com/waltrail/waltrail/internal/store"
)

// Signer holds an ECDSA P-256 key.
type Signer interface {
	// PublicKey returns the key as DER-encoded SubjectPublicKeyInfo.
	PublicKey(ctx context.Context) (PublicKey, error)
	// Sign returns the DER-encoded signature of the message's SHA-256.
	Sign(ctx context.Context, message []byte) ([]byte, error)
}

// PublicKey is a DER-encoded SubjectPublicKeyInfo.
type PublicKey []byte

// Fingerprint names the key.
func (k PublicKey) Fingerprint() string { return "sha256:" + store.Hash(k) }

// Parse fails unless the key is on the curve P-256.
func (k PublicKey) Parse() (*ecdsa.PublicKey, error) {
	parsed, err := x509.ParsePKIXPublicKey(k)
	if key, ok := parsed.(*ecdsa.PublicKey); err == nil && ok && key.Curve == elliptic.P256() {
		return key, nil
	}
	return nil, errors.New("the key is not an ECDSA P-256 key")
}

// Seal is the auditor's signed word that a manifest, and so all before it, was found true.
type Seal struct {
	Archive        string
	Manifest       int64
	ManifestSHA256 string
	// Previous is the SHA-256 of the seal before.
	Previous  string
	Time      time.Time
	Key       PublicKey
	Signature []byte
}

const (
	sealStatement = "waltrail-seal %d\narchive: %s\nmanifest: %d\nsha256: %s\nprevious: %s\ntime: %s\nkey: %s\n"
	sealSignature = "signature: %s\n"
	// noSeal stands for the seal before the first.
	noSeal = "none"
)

// ErrForged is the cause of a damaged seal whose signature is not its key's.
var ErrForged = errors.New("its signature does not match")

func (s *Seal) statement() []byte {
	return fmt.Appendf(nil, sealStatement, store.Format, s.Archive, s.Manifest, s.ManifestSHA256, s.Previous,
		s.Time.UTC().Format(time.RFC3339), base64.StdEncoding.EncodeToString(s.Key))
}

// File returns the seal as it is stored.
func (s *Seal) File() []byte {
	return fmt.Appendf(s.statement(), sealSignature, base64.StdEncoding.EncodeToString(s.Signature))
}

// SHA256 returns the hash of the seal's file, or "none" for nil.
func (s *Seal) SHA256() string {
	if s == nil {
		return noSeal
	}
	return store.Hash(s.File())
}

// NewSeal signs a manifest. Previous is nil for the first.
func NewSeal(ctx context.Context, signer Signer, m *Manifest, previous *Seal) (*Seal, error) {
	key, err := signer.PublicKey(ctx)
	if err != nil {
		return nil, err
	}
	s := &Seal{
		Archive:        m.Archive,
		Manifest:       m.Number,
		ManifestSHA256: m.SHA256,
		Previous:       previous.SHA256(),
		Time:           time.Now(),
		Key:            key,
	}
	if s.Signature, err = signer.Sign(ctx, s.statement()); err != nil {
		return nil, err
	}
	// A seal stays for ever, so one that does not check must not be stored.
	return ParseSeal(s.File())
}

// ParseSeal reads a seal's file, and checks its signature against the key that it names.
func ParseSeal(file []byte) (*Seal, error) {
	var (
		s                      Seal
		version                int
		signed, key, signature string
	)
	_, err := fmt.Sscanf(
		string(file),
		sealStatement+sealSignature,
		&version,
		&s.Archive,
		&s.Manifest,
		&s.ManifestSHA256,
		&s.Previous,
		&signed,
		&key,
		&signature,
	)
	if version > store.Format {
		return nil, store.CheckFormat(version)
	}
	// Whatever fails to decode also fails to come out the same.
	s.Time, _ = time.Parse(time.RFC3339, signed)
	s.Key, _ = base64.StdEncoding.DecodeString(key)
	s.Signature, _ = base64.StdEncoding.DecodeString(signature)
	if err != nil || !bytes.Equal(s.File(), file) {
		return nil, errors.New("it is not a seal")
	}
	public, err := s.Key.Parse()
	if err != nil {
		return nil, err
	}
	if digest := sha256.Sum256(s.statement()); !ecdsa.VerifyASN1(public, digest[:], s.Signature) {
		return nil, ErrForged
	}
	return &s, nil
}

// ReadSeal fetches the seal of the manifest with this number.
func ReadSeal(ctx context.Context, s store.Store, number int64) (*Seal, error) {
	key := store.Seals.Key(number)
	file, err := store.Read(ctx, s, key)
	if err != nil {
		return nil, store.Required(key, err)
	}
	seal, err := ParseSeal(file)
	if err == nil && seal.Manifest != number {
		err = fmt.Errorf("%w: it holds seal %d", store.ErrMisplaced, seal.Manifest)
	}
	if err != nil {
		return nil, store.Damaged(key, err)
	}
	return seal, nil
}

// NewestSeal returns the newest seal if it is above known, and otherwise nil.
func NewestSeal(ctx context.Context, s store.Store, known int64) (*Seal, error) {
	newest, err := store.Seals.Newest(ctx, s, known)
	if err != nil || newest == known {
		return nil, err
	}
	return ReadSeal(ctx, s, newest)
}
