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
	"slices"
	"time"

	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
)

// Signer signs seals with an ECDSA P-256 key. Package signing has those for a file and for KMS.
type Signer interface {
	// PublicKey returns the key as DER-encoded SubjectPublicKeyInfo.
	PublicKey(ctx context.Context) (PublicKey, error)
	// Sign returns the DER-encoded signature of the message's SHA-256.
	Sign(ctx context.Context, message []byte) ([]byte, error)
}

// PublicKey is a DER-encoded SubjectPublicKeyInfo.
type PublicKey []byte

// Fingerprint returns the hash by which reports and --public-key name the key.
func (k PublicKey) Fingerprint() string { return "sha256:" + store.Hash(k) }

// Parse fails unless the key is on the curve P-256.
func (k PublicKey) Parse() (*ecdsa.PublicKey, error) {
	parsed, err := x509.ParsePKIXPublicKey(k)
	if err != nil {
		return nil, errNotP256
	}
	key, isECDSA := parsed.(*ecdsa.PublicKey)
	if !isECDSA || key.Curve != elliptic.P256() {
		return nil, errNotP256
	}
	return key, nil
}

// Seal is the auditor's signed statement that it has checked a manifest against the files. Since each seal has the hash
// of the one before, it vouches for all earlier manifests too.
type Seal struct {
	// Format is the version that the seal states, which is part of what is signed.
	Format         int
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
	// A seal's file is the statement, which is what is signed, and then the signature.
	sealStatement = "waltrail-seal %d\narchive: %s\nmanifest: %d\nsha256: %s\nprevious: %s\ntime: %s\nkey: %s\n"
	sealSignature = "signature: %s\n"
	// noSeal is what the first seal has in place of the previous one's hash.
	noSeal = "none"
)

// ErrForged is the cause of damage when a seal's signature was not made over its statement with the key that it names.
var ErrForged = errors.New("its signature does not match")

var (
	errNotP256  = errors.New("the key is not an ECDSA P-256 key")
	errNotASeal = errors.New("it is not a seal")
)

func (s *Seal) statement() []byte {
	signedAt := s.Time.UTC().Format(time.RFC3339)
	key := base64.StdEncoding.EncodeToString(s.Key)
	return fmt.Appendf(nil, sealStatement,
		s.Format, s.Archive, s.Manifest, s.ManifestSHA256, s.Previous, signedAt, key)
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

// CheckContinuedBy fails unless key, or one of the keys that it replaces, has signed the seal. The next seal would
// otherwise vouch for a stranger's.
func (s *Seal) CheckContinuedBy(key PublicKey, previousKeys []string) error {
	signer := s.Key.Fingerprint()
	if signer == key.Fingerprint() || slices.Contains(previousKeys, signer) {
		return nil
	}
	return problem.Newf(
		"give that key with --signing-key; or, if it was yours and this one replaces it, add --previous-key "+signer,
		"%s was signed by another key than this one (%s)", store.Seals.Key(s.Manifest), key.Fingerprint())
}

// NewSeal signs a manifest. The previous seal is nil for the first manifest.
func NewSeal(ctx context.Context, signer Signer, m *Manifest, previous *Seal) (*Seal, error) {
	key, err := signer.PublicKey(ctx)
	if err != nil {
		return nil, err
	}
	s := &Seal{
		Format:         store.Format,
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
	// A seal can never be replaced, so make sure that it verifies before anyone stores it.
	return ParseSeal(s.File())
}

// ParseSeal reads a seal's file, and checks its signature against the key that it names.
// Whether that key deserves trust is for the caller to decide.
func ParseSeal(file []byte) (*Seal, error) {
	s, err := decodeSeal(file)
	if err != nil {
		return nil, err
	}
	public, err := s.Key.Parse()
	if err != nil {
		return nil, err
	}
	digest := sha256.Sum256(s.statement())
	if !ecdsa.VerifyASN1(public, digest[:], s.Signature) {
		return nil, ErrForged
	}
	return s, nil
}

// decodeSeal accepts only the very bytes that File writes.
func decodeSeal(file []byte) (*Seal, error) {
	var (
		s                        Seal
		signedAt, key, signature string
	)
	_, err := fmt.Sscanf(string(file), sealStatement+sealSignature,
		&s.Format, &s.Archive, &s.Manifest, &s.ManifestSHA256, &s.Previous, &signedAt, &key, &signature)
	// A newer format may fail to scan, and its version is then the more useful error.
	if s.Format > store.Format {
		return nil, store.CheckFormat(s.Format)
	}
	if err != nil || s.Format < 1 {
		return nil, errNotASeal
	}

	// A field that fails to decode also fails the comparison below.
	s.Time, _ = time.Parse(time.RFC3339, signedAt)
	s.Key, _ = base64.StdEncoding.DecodeString(key)
	s.Signature, _ = base64.StdEncoding.DecodeString(signature)
	if !bytes.Equal(s.File(), file) {
		return nil, errNotASeal
	}
	return &s, nil
}

// ReadSeal fetches the seal of the manifest with this number.
func ReadSeal(ctx context.Context, s store.Store, number int64) (*Seal, error) {
	key := store.Seals.Key(number)
	file, err := store.Read(ctx, s, key)
	if err != nil {
		return nil, store.ExplainMissing(key, err)
	}
	seal, err := ParseSeal(file)
	if err != nil {
		return nil, store.Damaged(key, err)
	}
	if seal.Manifest != number {
		return nil, store.Damaged(key, fmt.Errorf("%w: it holds seal %d", store.ErrMisplaced, seal.Manifest))
	}
	return seal, nil
}

// NewestSeal returns the newest seal if it is above known, and otherwise nil.
func NewestSeal(ctx context.Context, s store.Store, known int64) (*Seal, error) {
	newest, err := store.Seals.Newest(ctx, s, known)
	if err != nil {
		return nil, err
	}
	if newest == known {
		return nil, nil
	}
	return ReadSeal(ctx, s, newest)
}
