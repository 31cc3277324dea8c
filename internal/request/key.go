package request

import (
	"bytes"
	"context"
	"errors"

	"github.com/waltrail/waltrail/internal/store"
)

// keyRequests are empty objects, each with the number of a manifest that an auditor could not seal for want of the
// signing key. One means nothing any more once its manifest is sealed.
var keyRequests = store.Series{Folder: Root + "key/"}

// AskForKey records that a manifest waits for the signing key.
func AskForKey(ctx context.Context, archive store.Store, manifest int64) error {
	err := archive.Create(ctx, keyRequests.Key(manifest), bytes.NewReader(nil), nil)
	if errors.Is(err, store.ErrExists) {
		return nil
	}
	return err
}

// KeyAskedFor reports whether AskForKey was called for a manifest.
func KeyAskedFor(ctx context.Context, archive store.Store, manifest int64) (bool, error) {
	return archive.Exists(ctx, keyRequests.Key(manifest))
}
