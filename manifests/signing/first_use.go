package signing

import (
	"context"
	"errors"
	"log/slog"
	"slices"

	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
)

// Options say which key seals an archive.
type Options struct {
	// Reference is as for Open.
	Reference string
	// PreviousKeys holds the fingerprints of the keys that a new key may replace.
	PreviousKeys []string
	Logger       *slog.Logger
}

// OpenOrMake is Open, except that it makes the default key on first use. It makes none for an archive that another key
// has sealed, unless that is one of the previous keys. The signer then fails until the key is put back, so that a
// process which also streams goes on with that.
func OpenOrMake(ctx context.Context, archive store.Store, options Options) (manifests.Signer, error) {
	signer, err := Open(ctx, options.Reference, archive.Location(""))
	if !errors.Is(err, ErrNoKey) {
		return signer, err
	}
	key := absentKey{Options: options, archive: archive}
	if mayMake := key.checkMayMake(ctx) == nil; mayMake {
		return key.create()
	}
	return key, nil
}

// absentKey implements manifests.Signer for a default key that was missing at the start. Each use looks for it again.
type absentKey struct {
	Options
	archive store.Store
}

func (k absentKey) PublicKey(ctx context.Context) (manifests.PublicKey, error) {
	signer, err := k.open(ctx)
	if err != nil {
		return nil, err
	}
	return signer.PublicKey(ctx)
}

func (k absentKey) Sign(ctx context.Context, message []byte) ([]byte, error) {
	signer, err := k.open(ctx)
	if err != nil {
		return nil, err
	}
	return signer.Sign(ctx, message)
}

func (k absentKey) open(ctx context.Context) (manifests.Signer, error) {
	signer, err := Open(ctx, k.Reference, k.archive.Location(""))
	if !errors.Is(err, ErrNoKey) {
		return signer, err
	}
	if err := k.checkMayMake(ctx); err != nil {
		return nil, err
	}
	return k.create()
}

// checkMayMake fails if a new key could not continue the archive's seals.
func (k absentKey) checkMayMake(ctx context.Context) error {
	seal, err := manifests.NewestSeal(ctx, k.archive, 0)
	if err != nil || seal == nil {
		return err
	}
	signer := seal.Key.Fingerprint()
	if slices.Contains(k.PreviousKeys, signer) {
		return nil
	}
	return problem.Newf(
		"put that key back, or give it with --signing-key; if it was yours and is lost, add --previous-key "+signer,
		"%s was signed by another key, and %w", store.Seals.Key(seal.Manifest), ErrNoKey)
}

func (k absentKey) create() (manifests.Signer, error) {
	path, err := defaultPath()
	if err != nil {
		return nil, err
	}
	if err := createKeyFiles(path); err != nil {
		return nil, problem.New(nameKeyFix, err)
	}
	k.Logger.Info("a signing key was made: back it up, and give auditors its public half",
		"key", path, "public_key", publicPath(path))
	return readPrivateKey(path)
}
