package audit

import (
	"context"
	"fmt"
	"path"
	"time"

	"github.com/waltrail/waltrail/functions/removal"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/tables/state"
)

// clockSlack is how far the compactor's clock may be ahead when it lets history expire.
const clockSlack = 5 * time.Minute

// checkLosses fails unless a manifest gives up only what was asked for. The catalog and the rule are those before it.
func checkLosses(
	ctx context.Context,
	archive store.Store,
	catalog *manifests.Catalog,
	rule removal.Rule,
	m *manifests.Manifest,
) error {
	if len(m.Horizons) > 0 {
		allowed := state.Horizons(catalog, m.Created)
		for table, parts := range m.Horizons {
			for part, horizon := range parts {
				horizon.Manifest = 0
				if time.Until(m.Created) > clockSlack || !manifests.SameJSON(horizon, allowed[table][part]) {
					return untrue(fmt.Errorf("no retention lets the history of table %d expire so far", part))
				}
			}
		}
	}
	switch e := m.Erasure; {
	case e == nil:
	case e.Removed == 0:
		asked, err := request.ReadErase(ctx, archive, path.Base(e.ID))
		if err != nil {
			return err
		}
		if !manifests.SameJSON(e, removal.Record(asked, m.Number)) {
			return untrue(fmt.Errorf("erasure %s is not the one that was requested", asked.ID))
		}
	case !rule.Erased(catalog):
		return untrue(fmt.Errorf("history still has changes of erasure %q", e.ID))
	case e.Finished != 0:
		return checkFinished(ctx, archive, e)
	}
	return nil
}

// checkFinished looks for itself, since this seal is the receipt.
func checkFinished(ctx context.Context, archive store.Store, e *manifests.Erasure) error {
	batches, err := archive.List(ctx, store.Batches.Folder, "")
	for _, object := range batches {
		if number, isBatch := store.Batches.Number(object.Key); isBatch && number <= e.Batch {
			return problem.Newf(
				"run `waltrail compact`, which deletes it",
				"erasure %q is not finished: %s is still there",
				e.ID,
				object.Key,
			)
		}
	}
	return err
}
