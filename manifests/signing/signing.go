// Package signing opens the keys with which seals are made and checked. The auditor gets its manifests.Signer from
// Open, backed by a PEM file or by AWS KMS, and the verify command resolves the keys that it trusts with Fingerprints.
package signing

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/waltrail/waltrail/internal/connect/awsconfig"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/manifests"
)

const nameKeyFix = "name a key with --signing-key"

// Open returns the signer that a reference names: a KMS key or a PEM file. An empty reference means the default file in
// the user's configuration folder, which is created on first use. A file inside the archive's directory is refused.
func Open(ctx context.Context, reference, archive string, logger *slog.Logger) (manifests.Signer, error) {
	if id, isKMS := awsconfig.KMSKey(reference); isKMS {
		return openKMS(ctx, id)
	}

	path := reference
	useDefault := reference == ""
	if useDefault {
		folder, err := os.UserConfigDir()
		if err != nil {
			return nil, problem.New(nameKeyFix, err)
		}
		path = filepath.Join(folder, "waltrail", "signing-key.pem")
	}
	if isInside(path, archive) {
		return nil, problem.Newf("keep it elsewhere and name it with --signing-key",
			"the signing key %s is inside the archive, where any reader could forge seals with it", path)
	}

	if useDefault && isMissing(path) {
		if err := createKeyFiles(path); err != nil {
			return nil, problem.New(nameKeyFix, err)
		}
		logger.Info("a signing key was made: back it up, and give auditors its public half",
			"key", path, "public_key", publicPath(path))
	}
	return readPrivateKey(path)
}

func isMissing(path string) bool {
	_, err := os.Stat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// isInside reports whether folder is one of path's parents. Neither of them need exist yet.
func isInside(path, folder string) bool {
	path, _ = filepath.Abs(path)
	for {
		parent := filepath.Dir(path)
		if parent == path {
			return false
		}
		if parent == folder || isSameFolder(parent, folder) {
			return true
		}
		path = parent
	}
}

// isSameFolder sees through symbolic links and relative paths.
func isSameFolder(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
