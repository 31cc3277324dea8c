package audit

import (
	"context"

	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
)

// checkSigner fails unless the auditor has a key that may continue from seal.
func (a *Auditor) checkSigner(ctx context.Context, seal *manifests.Seal) error {
	key, err := a.options.Signer.PublicKey(ctx)
	if err == nil {
		err = seal.CheckContinuedBy(key, a.options.PreviousKeys)
	}
	if problem.IsPermanent(err) {
		a.askForKey(ctx, seal.Manifest+1)
	}
	return err
}

// askForKey lets status know that a manifest waits for the key, if that manifest exists. An auditor may lack the right
// to do so, and status then notices by the manifest's age.
func (a *Auditor) askForKey(ctx context.Context, manifest int64) {
	waits, err := a.archive.Exists(ctx, store.Manifests.Key(manifest))
	if waits {
		err = request.AskForKey(ctx, a.archive, manifest)
	}
	if err != nil {
		a.options.Logger.Debug("the want of the key could not be recorded", "error", err)
	}
}
