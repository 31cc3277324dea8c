package load

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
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
			err = r.dropTable(ctx, name, keys)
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

// dropTable drops a table and deletes its files. The views over a history table go with it.
func (r *round) dropTable(ctx context.Context, name warehouse.Name, keys []string) error {
	stem, isHistory := strings.CutSuffix(strings.TrimRight(name.Name, manifests.YieldSuffix), manifests.HistorySuffix)
	// A table that still has the name looks after its views itself.
	isOrphan := !r.names[change.Name{Schema: name.Schema, Name: stem}]
	if glue := r.warehouse.Glue; glue != nil && isHistory && isOrphan {
		versions := r.names.Free(name.Schema, stem+manifests.VersionsSuffix)
		currentErr := glue.DropView(ctx, warehouse.Name{Schema: name.Schema, Name: stem})
		versionsErr := glue.DropView(ctx, warehouse.Name{Schema: name.Schema, Name: versions})
		if err := errors.Join(currentErr, versionsErr); err != nil {
			return err
		}
	}
	r.options.Logger.Info("a warehouse table is dropped, since no source table needs it under this name and tier",
		"table", name.String())
	return r.warehouse.Drop(ctx, name, keys)
}
