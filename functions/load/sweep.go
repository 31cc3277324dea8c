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

const sweepEvery = time.Hour

// sweep drops the tables that no job wants, and deletes the others' leftover files.
func (r *round) sweep(ctx context.Context, jobs []job) error {
	wanted := map[warehouse.Name]bool{}
	inAnyTier := map[string]bool{}
	for _, j := range jobs {
		wanted[j.name] = true
		inAnyTier[j.name.String()] = true
	}
	due := time.Since(r.sweptAt) >= sweepEvery
	erasing := r.view.Erasing() != nil
	if !due && !erasing && maps.Equal(wanted, r.swept) {
		return nil
	}
	// Now and then every table is looked at, in case someone has deleted it.
	maps.DeleteFunc(r.loaded, func(name warehouse.Name, _ string) bool { return !wanted[name] })
	if due {
		clear(r.loaded)
	}
	folders, err := r.warehouse.Folders(ctx)
	if err != nil {
		return err
	}
	newest, err := store.Manifests.Newest(ctx, r.archive, r.view.Number)
	if err != nil {
		return err
	}
	// A loader that knows a later manifest may want other tables.
	latest := newest == r.view.Number
	var failures []error
	for name, keys := range folders {
		if !wanted[name] && latest {
			failures = append(failures, r.drop(ctx, name, keys, inAnyTier[name.String()]))
		} else if due && latest || slices.ContainsFunc(keys, func(key string) bool { return filename.Tainted(r.view.Catalog, key) }) {
			failures = append(failures, r.warehouse.Sweep(ctx, r.view.Catalog, name, keys))
		}
	}
	if err := summarise(failures); err != nil || !latest {
		return err
	}
	r.swept = wanted
	if due {
		r.sweptAt = time.Now()
	}
	return nil
}

func (r *round) drop(ctx context.Context, name warehouse.Name, keys []string, moved bool) error {
	if stem, isHistory := strings.CutSuffix(name.Name, "_history"); isHistory && !moved && r.warehouse.Glue != nil {
		table := warehouse.Name{Schema: name.Schema, Name: stem}
		if err := errors.Join(
			r.warehouse.Glue.DropView(ctx, table),
			r.warehouse.Glue.DropView(ctx, table.With("_versions")),
		); err != nil {
			return err
		}
	}
	r.options.Logger.Info(
		"a warehouse table is dropped, since nothing has its name and tier any more",
		"table",
		name.String(),
	)
	return r.warehouse.Drop(ctx, name, keys)
}
