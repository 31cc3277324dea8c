// Package signing opens the keys that seals are made and checked with.
package signing

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/waltrail/waltrail/internal/connect/awsconfig"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/manifests"
)

const makeKey = "make one with `openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out key.pem`"

// Open returns the signer that a reference names: a KMS key or a PEM file.
// With no reference it is the file in the user's configuration folder, which is made on first use.
func Open(ctx context.Context, reference, archive string, logger *slog.Logger) (manifests.Signer, error) {
	if id, isKMS := awsconfig.KMSKey(reference); isKMS {
		return openKMS(ctx, id)
	}
	path := reference
	if path == "" {
		folder, err := os.UserConfigDir()
		if err != nil {
			return nil, problem.New("name a key with --signing-key", err)
		}
		path = filepath.Join(folder, "waltrail", "signing-key.pem")
	}
	if isInside(path, archive) {
		return nil, problem.Newf(
			"keep it elsewhere and name it with --signing-key",
			"the signing key %s is inside the archive, where any reader could forge seals with it",
			path,
		)
	}
	if _, err := os.Stat(path); reference == "" && errors.Is(err, fs.ErrNotExist) {
		if err := create(path); err != nil {
			return nil, problem.New("name a key with --signing-key", err)
		}
		logger.Info(
			"a signing key was made: back it up, and give auditors its public half",
			"key",
			path,
			"public_key",
			publicPath(path),
		)
	}
	return readPrivate(path)
}

func isInside(path, folder string) bool {
	outer, err := os.Stat(folder)
	path, _ = filepath.Abs(path)
	for parent := filepath.Dir(path); parent != path; path, parent = parent, filepath.Dir(parent) {
		if info, statErr := os.Stat(
			parent,
		); parent == folder ||
			err == nil && statErr == nil && os.SameFile(info, outer) {
			return true
		}
	}
	return false
}

func publicPath(path string) string { return strings.TrimSuffix(path, ".pem") + ".pub" }

// create links a finished file into place, so that two first uses agree on one key.
func create(path string) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	if err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700)); err != nil {
		return err
	}
	staged, err := os.CreateTemp(filepath.Dir(path), ".key-")
	if err != nil {
		return err
	}
	defer os.Remove(staged.Name())
	if err := errors.Join(
		pem.Encode(staged, &pem.Block{Type: "PRIVATE KEY", Bytes: private}),
		staged.Sync(),
		staged.Close(),
	); err != nil {
		return err
	}
	if err := os.Link(staged.Name(), path); errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	public, err := x509.MarshalPKIXPublicKey(&key.PublicKey)
	return errors.Join(err, os.WriteFile(publicPath(path), PEM(public), 0o644))
}

// PEM returns a public key as openssl reads it.
func PEM(key manifests.PublicKey) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: key})
}

// readBlocks returns a PEM file's blocks by type. Notepad saves a byte-order mark.
func readBlocks(path string) (map[string][][]byte, error) {
	rest, err := os.ReadFile(path)
	blocks := map[string][][]byte{}
	for block, rest := pem.Decode(bytes.TrimPrefix(rest, []byte("\uFEFF"))); block != nil; block, rest = pem.Decode(rest) {
		blocks[block.Type] = append(blocks[block.Type], block.Bytes)
	}
	return blocks, err
}

type fileKey struct{ key *ecdsa.PrivateKey }

func readPrivate(path string) (manifests.Signer, error) {
	blocks, err := readBlocks(path)
	if err != nil {
		return nil, problem.New("check --signing-key, or "+makeKey, err)
	}
	var key *ecdsa.PrivateKey
	for _, block := range blocks["EC PRIVATE KEY"] {
		key, _ = x509.ParseECPrivateKey(block)
	}
	for _, block := range blocks["PRIVATE KEY"] {
		parsed, _ := x509.ParsePKCS8PrivateKey(block)
		key, _ = parsed.(*ecdsa.PrivateKey)
	}
	if key == nil || key.Curve != elliptic.P256() {
		return nil, problem.Newf(makeKey, "%s holds no unencrypted ECDSA P-256 private key", path)
	}
	return fileKey{key}, nil
}

func (k fileKey) PublicKey(context.Context) (manifests.PublicKey, error) {
	return x509.MarshalPKIXPublicKey(&k.key.PublicKey)
}

func (k fileKey) Sign(_ context.Context, message []byte) ([]byte, error) {
	digest := sha256.Sum256(message)
	return ecdsa.SignASN1(rand.Reader, k.key, digest[:])
}

var fingerprint = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)

// Fingerprints resolves references to public keys: fingerprints, or PEM files.
func Fingerprints(references []string) (all []string, err error) {
	for _, reference := range references {
		// A variable can only list several.
		typed := strings.Fields(strings.ToLower(strings.ReplaceAll(reference, ",", " ")))
		if len(typed) > 0 &&
			!slices.ContainsFunc(typed, func(text string) bool { return !fingerprint.MatchString(text) }) {
			all = append(all, typed...)
			continue
		}
		blocks, err := readBlocks(reference)
		if err != nil {
			return nil, problem.New("give a public key's PEM file, or its fingerprint (sha256:…)", err)
		}
		for _, key := range blocks["PUBLIC KEY"] {
			if _, err := manifests.PublicKey(key).Parse(); err != nil {
				return nil, problem.Newf("give the key that `waltrail public-key` prints", "%s: %w", reference, err)
			}
			all = append(all, manifests.PublicKey(key).Fingerprint())
		}
		if len(blocks["PUBLIC KEY"]) == 0 {
			return nil, problem.Newf(
				"give the key that `waltrail public-key` prints",
				"%s holds no public key",
				reference,
			)
		}
	}
	return all, nil
}
