package compact

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/waltrail/waltrail/functions/removal"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/internal/request/legalhold"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/tables/state"
	"github.com/waltrail/waltrail/tables/warehouse/filename"
)

// moveHorizons has m expire what the tables' retentions allow.
func (c *Compactor) moveHorizons(ctx context.Context, m *manifests.Manifest) error {
	allowed := state.Horizons(c.catalog, m.Created)
	if len(allowed) == 0 {
		return nil
	}
	holds, err := legalhold.List(ctx, c.archive)
	if err != nil {
		return err
	}
	m.Horizons = manifests.Horizons{}
	for table, parts := range allowed {
		for part, horizon := range parts {
			horizon.Manifest = m.Number
			if holds.On(table, part) == "" {
				m.Horizons.Set(table, part, horizon)
			}
		}
	}
	return nil
}

// erase has m take an erasure one stage further, or says what that waits for.
func (c *Compactor) erase(ctx context.Context, m *manifests.Manifest, rule removal.Rule) (waitsFor string, err error) {
	switch e := c.catalog.Erasing(); {
	case e == nil:
		return c.beginErasure(ctx, m)
	case e.Removed == 0 && !rule.Erased(c.catalog):
		return "history to be rewritten", nil
	case e.Removed == 0:
		e.Removed, m.Erasure = m.Number, e
	default:
		if waitsFor, err = c.remains(ctx, e); waitsFor != "" || err != nil {
			return waitsFor, err
		}
		if err := c.forget(ctx); err != nil {
			return "", err
		}
		e.Finished, m.Erasure = m.Number, e
	}
	return "", nil
}

func (c *Compactor) beginErasure(ctx context.Context, m *manifests.Manifest) (waitsFor string, err error) {
	ids, err := request.Erasures(ctx, c.archive)
	if err != nil {
		return "", err
	}
	for _, id := range ids {
		// The auditor needs the request until it has sealed the end.
		if done := c.catalog.Erasure(id); done != nil {
			if done.Finished <= c.sealed {
				err = errors.Join(err, c.archive.Delete(ctx, request.EraseKey(id)))
			}
			continue
		}
		asked, readErr := request.ReadErase(ctx, c.archive, id)
		holds, holdsErr := legalhold.List(ctx, c.archive)
		if err := errors.Join(readErr, holdsErr); err != nil {
			c.options.Logger.Error("an erasure cannot begin", "error", err)
			waitsFor = "its request to be readable"
		} else if hold := holds.On(slices.Collect(maps.Keys(asked.Tables))...); hold != "" {
			waitsFor = "the release of legal hold " + hold
		} else if asked.Batch > c.catalog.Head.Number || asked.Seq > c.catalog.Head.LastSeq {
			waitsFor = "its batches to be compacted"
		} else {
			m.Erasure = removal.Record(asked, m.Number)
			return "", nil
		}
	}
	return waitsFor, err
}

// remains says what still has the values of an erasure that history has lost.
func (c *Compactor) remains(ctx context.Context, e *manifests.Erasure) (string, error) {
	if c.catalog.Head.StateBase <= e.Batch {
		return "the streamer's next batch", nil
	}
	for object, err := range store.Walk(ctx, c.archive, manifests.WarehouseFolder, "") {
		if err != nil || filename.Tainted(c.catalog, object.Key) {
			return "load to replace " + object.Key, err
		}
	}
	if slices.ContainsFunc(slices.Collect(maps.Values(c.catalog.Removed)), e.Taints) {
		return "audit and load to let go of the old history files", nil
	}
	// Batches go oldest first.
	if there, err := c.archive.Exists(
		ctx,
		store.Batches.Key(e.Batch),
	); there || err != nil ||
		c.catalog.Floor <= e.Batch {
		return "the old batches to be sealed and deleted", err
	}
	c.sweptAt = time.Time{}
	return "", c.sweep(ctx)
}

// forget destroys the old versions of deleted objects, but not of any that the archive should still have.
func (c *Compactor) forget(ctx context.Context) error {
	listed := c.listedFiles()
	for _, folder := range []string{store.Batches.Folder, manifests.HistoryFolder, manifests.WarehouseFolder, request.Root} {
		err := c.archive.Forget(ctx, folder, func(key string) bool {
			number, isBatch := store.Batches.Number(key)
			return !listed[key] && (!isBatch || number < c.catalog.Floor)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
