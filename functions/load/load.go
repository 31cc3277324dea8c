// Package load keeps the warehouse up to date. From history it derives two Iceberg tables for each source table, one
// of its changes and one of its current rows, and a table of all schema changes.
//
// Its main type is Loader, which the commands load, run and erase call. On Lambda, one invocation calls Plan and
// others call RunTable. Each Iceberg snapshot records how far it has got in the same commit as its rows, so every
// change is loaded exactly once, however often a load is killed or repeated.
package load

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/tables/history"
	"github.com/waltrail/waltrail/tables/warehouse"
)

// Result says what a run did.
type Result struct {
	// Commits counts the Iceberg commits, of all tables.
	Commits int `json:"commits"`
	// Seq is the last change that the tables reflect once they have caught up.
	Seq int64 `json:"seq"`
	// Manifest is the newest manifest that the run saw.
	Manifest int64 `json:"manifest"`
	// CaughtUp is false if a table's load was left unfinished, to go on in the next run.
	CaughtUp bool `json:"caught_up"`
}

// Loader loads one archive's warehouse. It remembers which tables are up to date to save requests, so its runs must
// not overlap.
type Loader struct {
	archive store.Store
	options Options
	// warehouse is nil until the archive has a manifest, which gives the default namespace.
	warehouse *warehouse.Warehouse
	gauge     history.Gauge

	// lock guards loaded, and a round's counts, while jobs run.
	lock sync.Mutex
	// loaded has, for each warehouse table, the fingerprint of its last finished job.
	loaded map[warehouse.Name]string

	// sweptAt is when the last full sweep ended, and sweptTables has the tables that were wanted at the last sweep.
	sweptAt     time.Time
	sweptTables map[warehouse.Name]bool
}

// New returns a loader. Any number of them may work on an archive at once.
func New(archive store.Store, options Options) *Loader {
	options.StepDuration = cmp.Or(options.StepDuration, DefaultStepDuration)
	options.Logger = cmp.Or(options.Logger, slog.Default())
	if options.Tables == nil {
		options.Tables = func(change.Name) TableOptions { return TableOptions{} }
	}
	return &Loader{archive: archive, options: options, loaded: map[warehouse.Name]string{}}
}

// Run loads until every table has caught up with the manifests that were there at its start, or ctx's deadline is
// near. A table that fails does not hold up the others.
func (l *Loader) Run(ctx context.Context) (Result, error) { return l.run(ctx, untilCaughtUp) }

// RunOneStep is like Run, but gives each table only one load step, so that a long load does not hold up the caller.
func (l *Loader) RunOneStep(ctx context.Context) (Result, error) { return l.run(ctx, oneStep) }

func (l *Loader) run(ctx context.Context, limit stepLimit) (Result, error) {
	r, err := l.newRound(ctx)
	if err != nil {
		return Result{}, err
	}
	if r.archiveIsEmpty() {
		return Result{CaughtUp: true}, nil
	}

	jobs := r.jobs()
	// The sweep comes first, because it frees the names of tables that are no longer wanted.
	sweepErr := r.sweep(ctx, jobs)

	jobs = slices.DeleteFunc(jobs, l.isLoaded)
	result, failures := r.runJobs(ctx, jobs, limit)
	if sweepErr != nil {
		failures = append(failures, sweepErr)
	}
	return result, summarise(failures)
}

// isLoaded reports whether this loader has finished a job, and nothing has changed for its table since.
func (l *Loader) isLoaded(j job) bool { return l.loaded[j.name] == j.fingerprint }

// summarise returns an error of one line, however many tables have failed, or nil if none has.
func summarise(failures []error) error {
	switch len(failures) {
	case 0:
		return nil
	case 1:
		return failures[0]
	default:
		return fmt.Errorf("%d tables failed, the first with: %w", len(failures), failures[0])
	}
}
