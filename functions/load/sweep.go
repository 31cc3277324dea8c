package load

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/tables/warehouse"
	"github.com/waltrail/waltrail/tables/warehouse/filename"
)

// fullSweepEvery is the time between two sweeps that look for leftover files in every table.
const fullSweepEvery = time.Hour

// sweep drops the warehouse tables that have no job, and deletes the leftover files of the others.
// Between full sweeps it acts only if the set of tables has changed, or an erasure is under way.
func (r *round) sweep(ctx context.Context, jobs []job) error {
	wanted := map[warehouse.Name]bool{}
	for _, j := range jobs {
		wanted[j.name] = true
	}
	full := time.Since(r.sweptAt) >= fullSweepEvery
	erasing := r.view.ErasureInProgress() != nil
	if !full && !erasing && maps.Equal(wanted, r.sweptTables) {
		return nil
	}

	maps.DeleteFunc(r.loaded, func(name warehouse.Name, _ string) bool { return !wanted[name] })
	if full {
		// Every job runs again, in case someone has deleted its table.
		clear(r.loaded)
	}

	keysByTable, err := r.warehouse.KeysByTable(ctx)
	if err != nil {
		return err
	}
	// If there is a later manifest, another loader may have made tables that this round does not know of.
	newest, err := store.Manifests.Newest(ctx, r.archive, r.view.Number)
	if err != nil {
		return err
	}
	viewIsNewest := newest == r.view.Number

	var failures []error
	for name, keys := range keysByTable {
		var err error
		switch {
		case viewIsNewest && !wanted[name]:
			err = r.dropTable(ctx, name, keys, wantedInAnyTier(jobs, name))
		case viewIsNewest && full, r.anyMayHoldErased(keys):
			err = r.warehouse.Sweep(ctx, r.view.Catalog, name, keys)
		}
		if err != nil {
			failures = append(failures, err)
		}
	}
	if err := summarise(failures); err != nil {
		return err
	}

	if viewIsNewest {
		r.sweptTables = wanted
		if full {
			r.sweptAt = time.Now()
		}
	}
	return nil
}

func (r *round) anyMayHoldErased(keys []string) bool {
	return slices.ContainsFunc(keys, func(key string) bool { return filename.MayHoldErased(r.view.Catalog, key) })
}

func wantedInAnyTier(jobs []job, name warehouse.Name) bool {
	return slices.ContainsFunc(jobs, func(j job) bool {
		return j.name.Schema == name.Schema && j.name.Name == name.Name
	})
}

// dropTable drops a table and deletes its files. The views over a history table go with it, unless the table has
// only moved to another tier.
func (r *round) dropTable(ctx context.Context, name warehouse.Name, keys []string, movedTier bool) error {
	stem, isHistory := strings.CutSuffix(name.Name, warehouse.HistorySuffix)
	if glue := r.warehouse.Glue; glue != nil && isHistory && !movedTier {
		current := warehouse.Name{Schema: name.Schema, Name: stem}
		currentErr := glue.DropView(ctx, current)
		versionsErr := glue.DropView(ctx, current.WithSuffix(versionsSuffix))
		if err := errors.Join(currentErr, versionsErr); err != nil {
			return err
		}
	}
	r.options.Logger.Info("a warehouse table is dropped, since no source table needs it under this name and tier",
		"table", name.String())
	return r.warehouse.Drop(ctx, name, keys)
}
