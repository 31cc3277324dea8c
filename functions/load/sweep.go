package load

import (
	"context"
	"errors"
	"maps"
	"strings"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/store"
)

const sweepEvery = time.Hour

// sweep drops the tables that no job wants, and deletes the others' leftover files.
func (r *round) sweep(ctx context.Context, jobs []job) error {
	wanted := map[change.Name]bool{}
	for _, j := range jobs {
		wanted[j.name] = true
	}
	due := time.Since(r.sweptAt) >= sweepEvery
	if !due && maps.Equal(wanted, r.swept) {
		return nil
	}
	// Now and then every table is looked at, in case someone has deleted it.
	if maps.DeleteFunc(r.loaded, func(name change.Name, _ string) bool { return !wanted[name] }); due {
		clear(r.loaded)
	}
	folders, err := r.warehouse.Folders(ctx)
	if err != nil {
		return err
	}
	// A loader that knows a later manifest may want other tables.
	if newest, err := store.Manifests.Newest(ctx, r.archive, r.view.Number); err != nil || newest > r.view.Number {
		return err
	}
	var failures []error
	for name, keys := range folders {
		if !wanted[name] {
			failures = append(failures, r.drop(ctx, name, keys))
		} else if due {
			failures = append(failures, r.warehouse.Sweep(ctx, name, keys))
		}
	}
	if err := summarise(failures); err != nil {
		return err
	}
	if r.swept = wanted; due {
		r.sweptAt = time.Now()
	}
	return nil
}

func (r *round) drop(ctx context.Context, name change.Name, keys []string) error {
	if stem, isHistory := strings.CutSuffix(name.Name, "_history"); isHistory && r.warehouse.Glue != nil {
		table := change.Name{Schema: name.Schema, Name: stem}
		if err := errors.Join(r.warehouse.Glue.DropView(ctx, table), r.warehouse.Glue.DropView(ctx, withSuffix(table, "_versions"))); err != nil {
			return err
		}
	}
	r.options.Logger.Info("a warehouse table is dropped, since nothing has its name any more", "table", name.String())
	return r.warehouse.Drop(ctx, name, keys)
}
