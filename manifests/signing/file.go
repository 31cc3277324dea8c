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
	"os"
	"path/filepath"
	"strings"

	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/manifests"
)

const makeKeyFix = "make one with `openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out key.pem`"

// fileKey implements manifests.Signer with a private key from a file.
type fileKey struct{ key *ecdsa.PrivateKey }

func (k fileKey) PublicKey(context.Context) (manifests.PublicKey, error) {
	return x509.MarshalPKIXPublicKey(&k.key.PublicKey)
}

func (k fileKey) Sign(_ context.Context, message []byte) ([]byte, error) {
	digest := sha256.Sum256(message)
	return ecdsa.SignASN1(rand.Reader, k.key, digest[:])
}

// readPrivateKey takes both forms that openssl writes: SEC 1 from `ecparam`, and PKCS #8 from `genpkey`.
func readPrivateKey(path string) (manifests.Signer, error) {
	blocks, err := readBlocks(path)
	if err != nil {
		return nil, problem.New("check --signing-key, or "+makeKeyFix, err)
	}

	// A block that cannot be parsed leaves key nil.
	var key *ecdsa.PrivateKey
	for _, block := range blocks["EC PRIVATE KEY"] {
		key, _ = x509.ParseECPrivateKey(block)
	}
	for _, block := range blocks["PRIVATE KEY"] {
		parsed, _ := x509.ParsePKCS8PrivateKey(block)
		key, _ = parsed.(*ecdsa.PrivateKey)
	}
	if key == nil || key.Curve != elliptic.P256() {
		return nil, problem.Newf(makeKeyFix, "%s holds no unencrypted ECDSA P-256 private key", path)
	}
	return fileKey{key: key}, nil
}

// readBlocks returns the content of a PEM file's blocks, by their type.
func readBlocks(path string) (map[string][][]byte, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	// Notepad saves a byte-order mark.
	content = bytes.TrimPrefix(content, []byte("\uFEFF"))

	blocks := map[string][][]byte{}
	for {
		block, rest := pem.Decode(content)
		if block == nil {
			return blocks, nil
		}
		blocks[block.Type] = append(blocks[block.Type], block.Bytes)
		content = rest
	}
}

// publicPath returns where the public key is stored beside a private one.
func publicPath(path string) string { return strings.TrimSuffix(path, ".pem") + ".pub" }

// createKeyFiles generates a key, and stores it at path with its public half beside it.
// If another process gets there first, that one's key stands.
func createKeyFiles(path string) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	public, err := x509.MarshalPKIXPublicKey(&key.PublicKey)
	if err != nil {
		return err
	}

	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	created, err := createOnce(path, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}))
	if err != nil {
		return err
	}
	if !created {
		return nil
	}
	return os.WriteFile(publicPath(path), PEM(public), 0o644)
}

// createOnce writes a file that only its owner can read, unless it exists. It links a finished file into place, so that
// no reader sees a part of it.
func createOnce(path string, content []byte) (created bool, err error) {
	staged, err := os.CreateTemp(filepath.Dir(path), ".key-")
	if err != nil {
		return false, err
	}
	defer os.Remove(staged.Name())

	_, writeErr := staged.Write(content)
	syncErr := staged.Sync()
	if err := errors.Join(writeErr, syncErr, staged.Close()); err != nil {
		return false, err
	}

	err = os.Link(staged.Name(), path)
	if errors.Is(err, fs.ErrExist) {
		return false, nil
	}
	return err == nil, err
}
