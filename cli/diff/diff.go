// Package diff compares an archive with its source at one exact position, so that a busy source raises no false alarm.
package diff

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mask"
	"github.com/waltrail/waltrail/internal/filter/tablefilter"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/streamer"
	"github.com/waltrail/waltrail/tables/history"
	"github.com/waltrail/waltrail/tables/state"
)

const (
	// attempts is how many snapshots a table gets that is being altered.
	attempts = 3
	// streamerPatience bounds the wait for a streamer that lags, and absencePatience that for one that reconnects.
	streamerPatience = 5 * time.Minute
	absencePatience  = 3 * time.Second
)

// Source is a database that can be compared.
type Source interface {
	Identify(ctx context.Context) (change.Identity, error)
	Snapshot(ctx context.Context) (streamer.Snapshot, error)
}

// Options choose what is compared.
type Options struct {
	Tables tablefilter.Patterns
	// Share of each table is read. Below 1, rows that only the archive has go unnoticed.
	Share float64
	// Keys are those of the masked columns.
	Keys *mask.Keyring
}

// Result has the tables by name. A partition is a table of its own.
type Result struct {
	Equal   bool    `json:"equal"`
	Sampled bool    `json:"sampled"`
	Tables  []Table `json:"tables"`
	// Uncaptured says which tables the streamer wants and cannot have.
	Uncaptured string `json:"uncaptured,omitempty"`
}

// Table is how one table compares.
type Table struct {
	change.Name
	// LSN is where it was compared, and Rows how many were read from the source.
	LSN  int64 `json:"lsn"`
	Rows int64 `json:"rows"`
	// Missing rows are in the source only, and Extra ones in the archive only.
	Missing   int64 `json:"missing"`
	Extra     int64 `json:"extra"`
	Different int64 `json:"different"`
	// Keys has the first 1,000 of those, if the table has a key.
	Keys []Difference `json:"keys,omitempty"`
	// Problem is what is wrong with the table as a whole.
	Problem    string `json:"problem,omitempty"`
	InsertOnly bool   `json:"insert_only"`

	// repair is nil if no copy would help, and again means that a later snapshot may.
	repair *request.Copy
	again  bool
}

// Difference is a row that is "missing", "extra" or "different".
type Difference struct {
	How string            `json:"how"`
	Key map[string]string `json:"key"`
}

// Equal reports whether the table was compared and nothing differs.
func (t Table) Equal() bool { return t.Problem == "" && t.Missing+t.Extra+t.Different == 0 }

// Repairs returns the copies that would remove the differences.
func (r Result) Repairs() (copies []request.Copy) {
	for _, table := range r.Tables {
		if table.repair != nil && !table.Equal() {
			copies = append(copies, *table.repair)
		}
	}
	return copies
}

func newResult(tables map[change.Name]Table, options Options) Result {
	r := Result{
		Sampled: options.Share < 1,
		Tables: slices.SortedFunc(
			maps.Values(tables),
			func(a, b Table) int { return strings.Compare(a.String(), b.String()) },
		),
	}
	r.Equal = !slices.ContainsFunc(r.Tables, func(t Table) bool { return !t.Equal() })
	return r
}

// Run compares. It writes nothing to the archive.
func Run(ctx context.Context, source Source, archive store.Store, options Options) (Result, error) {
	identity, err := source.Identify(ctx)
	if err != nil {
		return Result{}, err
	}
	head, err := newestBatch(ctx, archive, 0)
	if err != nil {
		return Result{}, err
	}
	if !head.Source.Same(identity) {
		return Result{}, problem.Newf(
			"correct --source or --archive",
			"the archive is of database %q (%s), not %q (%s)",
			head.Source.Name,
			head.Source.ID,
			identity.Name,
			identity.ID,
		)
	}
	tables := map[change.Name]Table{}
	matched := map[string]bool{}
	wanted := func(table *change.Table) bool {
		for _, pattern := range options.Tables {
			matched[pattern.String()] = matched[pattern.String()] || pattern.Matches(table.Name) ||
				pattern.Matches(table.Shown().Name)
		}
		return len(options.Tables) == 0 || options.Tables.Match(table.Name, table.Shown().Name)
	}
	for attempt := 1; ; attempt++ {
		found, err := compareLive(ctx, source, archive, head.Number, wanted, options)
		if err != nil {
			return Result{}, err
		}
		again := map[change.Name]bool{}
		for name, table := range found {
			// A table that a later snapshot has under no such name keeps this verdict.
			tables[name] = table
			if table.again && attempt < attempts {
				again[name] = true
			}
		}
		wanted = func(table *change.Table) bool { return again[table.Name] }
		if len(again) == 0 {
			break
		}
	}
	for _, pattern := range options.Tables {
		if !matched[pattern.String()] {
			return Result{}, problem.Newf("`waltrail status` lists the tables", "no captured table matches %q", pattern)
		}
	}
	result := newResult(tables, options)
	if head, err = newestBatch(
		ctx,
		archive,
		head.Number,
	); err == nil && len(options.Tables) == 0 &&
		head.Vitals.Uncaptured != "" {
		result.Equal = false
		result.Uncaptured = head.Vitals.Uncaptured
	}
	return result, err
}

func compareLive(
	ctx context.Context,
	source Source,
	archive store.Store,
	known int64,
	wanted func(*change.Table) bool,
	options Options,
) (map[change.Name]Table, error) {
	snapshot, err := source.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	defer snapshot.Close()
	if err := await(ctx, snapshot, archive, known); err != nil {
		return nil, err
	}
	view, remove, err := history.OpenComplete(ctx, archive)
	if err != nil {
		return nil, err
	}
	defer remove()
	cut, err := state.CutBefore(ctx, view, snapshot.LSN())
	since := cut
	if err == nil && snapshot.SinceLSN() < snapshot.LSN() {
		since, err = state.CutBefore(ctx, view, snapshot.SinceLSN())
	}
	if err != nil {
		return nil, err
	}
	return compare(ctx, snapshot, view, since.Seq, cut, wanted, options)
}

// AtEnd compares every table of a snapshot with the archive's end, whatever server the snapshot is of.
func AtEnd(ctx context.Context, snapshot streamer.Snapshot, archive store.Store, keys *mask.Keyring) (Result, error) {
	options := Options{Share: 1, Keys: keys}
	view, remove, err := history.OpenComplete(ctx, archive)
	if err != nil {
		return Result{}, err
	}
	defer remove()
	tables, err := compare(
		ctx,
		snapshot,
		view,
		view.Head.CompleteSeq,
		state.Cut{Seq: view.Head.CompleteSeq},
		func(*change.Table) bool { return true },
		options,
	)
	return newResult(tables, options), err
}

func newestBatch(ctx context.Context, archive store.Store, known int64) (*parquet.Batch, error) {
	newest, err := store.Batches.Newest(ctx, archive, known)
	if err != nil {
		return nil, err
	}
	if newest == 0 {
		return nil, problem.Newf("start it with `waltrail run`", "the archive is empty")
	}
	return parquet.ReadBatch(ctx, archive, newest)
}

// await returns once the archive has everything that the snapshot has.
func await(ctx context.Context, snapshot streamer.Snapshot, archive store.Store, known int64) error {
	began := time.Now()
	for answered := began; ; {
		head, err := newestBatch(ctx, archive, known)
		if err != nil {
			return err
		}
		known = head.Number
		reached, err := snapshot.Reached(
			ctx,
			streamer.Position{
				LSN:        head.EndLSN,
				Time:       head.CompleteTime,
				Checkpoint: head.Checkpoint,
				Unfinished: head.CompleteSeq < head.LastSeq,
			},
		)
		switch {
		case reached, err != nil && time.Since(answered) > absencePatience:
			return err
		case time.Since(began) > streamerPatience:
			return problem.New(
				"see `waltrail status`",
				errors.Join(fmt.Errorf("the streamer has not caught up within %s", streamerPatience), err),
			)
		case err == nil:
			answered = time.Now()
		}
		select {
		case <-time.After(300 * time.Millisecond):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
