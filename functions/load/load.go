// Package load derives Iceberg tables from history: each table's changes, and its current rows.
package load

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/pace"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/tables/history"
	"github.com/waltrail/waltrail/tables/state"
	"github.com/waltrail/waltrail/tables/warehouse"
)

const (
	tablesAtOnce = 3
	// attempts covers losing a race, and a reply that was lost.
	attempts = 4
)

// Result says what a run did.
type Result struct {
	Commits int `json:"commits"`
	// Seq is the last change that the tables reflect once they have caught up.
	Seq int64 `json:"seq"`
	// Manifest is the newest that the run saw.
	Manifest int64 `json:"manifest"`
	// CaughtUp is false if a table has more to do.
	CaughtUp bool `json:"caught_up"`
}

// Loader loads one archive's warehouse. It saves requests by remembering which tables are up to date; its runs must not overlap.
type Loader struct {
	archive   store.Store
	options   Options
	warehouse *warehouse.Warehouse

	lock sync.Mutex
	// loaded has the fingerprint of what each job last finished with.
	loaded  map[warehouse.Name]string
	sweptAt time.Time
	swept   map[warehouse.Name]bool
}

// New returns a loader. Any number of them may work on an archive at once.
func New(archive store.Store, options Options) *Loader {
	options.Piece = cmp.Or(options.Piece, DefaultPiece)
	options.Logger = cmp.Or(options.Logger, slog.Default())
	if options.Tables == nil {
		options.Tables = func(change.Name) TableOptions { return TableOptions{} }
	}
	return &Loader{archive: archive, options: options, loaded: map[warehouse.Name]string{}}
}

// Run loads until every table has caught up with the manifests that were there at its start, or until ctx's deadline is near.
// A table that fails holds up no other.
func (l *Loader) Run(ctx context.Context) (Result, error) { return l.run(ctx, true) }

// Round gives each table one piece of work, so that a long load does not hold up the caller.
func (l *Loader) Round(ctx context.Context) (Result, error) { return l.run(ctx, false) }

// round is one view of the archive, and what is done with it.
type round struct {
	*Loader
	view  *history.View
	cut   state.Cut
	holds manifests.Holds
	// tables has those that are captured at the cut, by id.
	tables  map[int64]state.Table
	pacer   *pace.Pacer
	commits int
}

// job brings one warehouse table up to date.
type job struct {
	// table is the id of the source's table.
	table int64
	name  warehouse.Name
	// fingerprint changes whenever there may be something to do.
	fingerprint string
	run         func(ctx context.Context) (outcome, error)
}

type outcome int

const (
	finished outcome = iota
	// unfinished jobs go on at once, and postponed ones in a later run.
	unfinished
	postponed
)

func (l *Loader) run(ctx context.Context, toTheEnd bool) (Result, error) {
	r, err := l.begin(ctx)
	if err != nil || r.view.Number == 0 {
		return Result{CaughtUp: err == nil}, err
	}
	jobs := r.jobs()
	// Names that are given up are freed first.
	sweepErr := r.sweep(ctx, jobs)
	result, failures := r.work(
		ctx,
		slices.DeleteFunc(jobs, func(j job) bool { return l.loaded[j.name] == j.fingerprint }),
		toTheEnd,
	)
	return result, summarise(append(failures, sweepErr))
}

func (r *round) work(ctx context.Context, jobs []job, toTheEnd bool) (_ Result, failures []error) {
	for first := true; len(jobs) > 0 && (first || toTheEnd) && r.pacer.Next(); first = false {
		var again []job
		var group errgroup.Group
		group.SetLimit(tablesAtOnce)
		for _, j := range jobs {
			group.Go(func() error {
				result, err := r.attempt(ctx, j)
				r.lock.Lock()
				defer r.lock.Unlock()
				switch {
				case err != nil:
					failures = append(failures, fmt.Errorf("load %s: %w", j.name, err))
				case result == unfinished:
					again = append(again, j)
				case result == finished:
					r.loaded[j.name] = j.fingerprint
				}
				return nil
			})
		}
		_ = group.Wait()
		jobs = again
	}
	return Result{Commits: r.commits, Seq: r.cut.Seq, Manifest: r.view.Number, CaughtUp: len(jobs) == 0}, failures
}

// summarise keeps an error to one line, however many tables have failed.
func summarise(failures []error) error {
	switch failures = slices.DeleteFunc(failures, func(err error) bool { return err == nil }); len(failures) {
	case 0:
		return nil
	case 1:
		return failures[0]
	}
	return fmt.Errorf("%d tables failed, the first with: %w", len(failures), failures[0])
}

func (l *Loader) begin(ctx context.Context) (r *round, err error) {
	r = &round{Loader: l, tables: map[int64]state.Table{}, pacer: pace.New(ctx)}
	if r.view, err = history.OpenView(ctx, l.archive); err != nil || r.view.Number == 0 {
		return r, err
	}
	if l.warehouse == nil {
		if l.warehouse, err = warehouse.Open(ctx, l.archive, r.view.Source.Name, l.options.Catalog); err != nil {
			return nil, err
		}
	}
	if err := l.warehouse.Claim(ctx); err != nil {
		return nil, err
	}
	r.cut = state.Cut{Seq: r.view.Head.CompleteSeq}
	for _, table := range state.Plan(r.view.Catalog, r.cut) {
		r.tables[table.ID] = table
	}
	r.holds, err = manifests.ReadHolds(ctx, l.archive)
	return r, err
}

func (r *round) jobs() (jobs []job) {
	for _, id := range slices.Sorted(maps.Keys(r.view.Tables)) {
		table := r.view.Tables[id]
		options := r.options.Tables(table.Source)
		jobs = append(jobs, r.historyJob(table, options))
		if _, captured := r.tables[id]; captured && cmp.Or(options.Current, AsTable) == AsTable {
			jobs = append(jobs, r.currentJob(table, options))
		}
	}
	return append(jobs, r.schemaLogJob())
}

func (r *round) attempt(ctx context.Context, j job) (result outcome, err error) {
	if !r.pacer.Early() {
		return unfinished, nil
	}
	for range attempts {
		result, err = j.run(ctx)
		switch {
		case errors.Is(err, warehouse.ErrNewer):
			return postponed, nil
		case err == nil, ctx.Err() != nil, problem.IsPermanent(err) && !errors.Is(err, store.ErrNotFound):
			return result, err
		}
		r.options.Logger.Debug("a load starts again", "table", j.name.String(), "error", err)
	}
	return result, err
}

func (r *round) open(ctx context.Context, kind string, id int64) (*warehouse.Table, error) {
	return r.warehouse.Table(ctx, r.view.Catalog, kind, id)
}

func (r *round) commit(
	ctx context.Context,
	t *warehouse.Table,
	properties map[string]string,
	content *warehouse.Content,
) error {
	committed, err := t.Commit(ctx, warehouse.Commit{Properties: properties, Content: content})
	r.lock.Lock()
	defer r.lock.Unlock()
	if committed {
		r.commits++
	}
	return err
}

// tooSoon keeps no erasure waiting.
func (r *round) tooSoon(table int64, published warehouse.Snapshot, options TableOptions) bool {
	return published.Manifest >= r.view.ErasedAt(table) &&
		time.Since(time.UnixMilli(published.Millis)) < options.Interval
}
