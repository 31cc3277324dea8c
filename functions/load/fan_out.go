package load

// On Lambda, one invocation calls Plan and hands each table of the backlog to a worker, which calls RunTable.
// Workers share no memory, so each leaves a done file: a tiny object named after the table and the fingerprints of
// its jobs. One listing of those tells Plan which of thousands of tables need a worker.

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
)

const doneFolder = manifests.WarehouseFolder + ".loaded/"

// Backlog is the work for RunTable.
type Backlog struct {
	// Tables has the ids of the tables that may be behind. 0 stands for the tables about the archive as a whole.
	Tables []int64
	// Manifest is the newest manifest.
	Manifest int64
	// Stale counts the tables that are stale as of that manifest.
	Stale int
}

// Plan sweeps the warehouse, and says which tables to load. It names a table on every call until that is loaded.
// If only the sweep fails, it returns both the backlog and the error.
func (l *Loader) Plan(ctx context.Context) (Backlog, error) {
	r, err := l.newRound(ctx)
	if err != nil {
		return Backlog{}, err
	}
	if r.archiveIsEmpty() {
		return Backlog{}, nil
	}

	backlog := Backlog{Manifest: r.view.Number}
	for _, table := range r.captured {
		if table.Stale() != "" {
			backlog.Stale++
		}
	}

	jobs := r.jobs()
	sweepErr := r.sweep(ctx, jobs)
	backlog.Tables, err = l.tablesBehind(ctx, jobs)
	if err != nil {
		return backlog, err
	}
	return backlog, sweepErr
}

// tablesBehind returns the ids of the tables that lack an up-to-date done file, and deletes the outdated ones.
func (l *Loader) tablesBehind(ctx context.Context, jobs []job) ([]int64, error) {
	missing := map[string]int64{}
	for table, tableJobs := range byTable(jobs) {
		missing[doneKey(table, tableJobs)] = table
	}

	for object, err := range store.Walk(ctx, l.archive, doneFolder, "") {
		if err != nil {
			return nil, err
		}
		if _, upToDate := missing[object.Key]; upToDate {
			delete(missing, object.Key)
			continue
		}
		if err := l.archive.Delete(ctx, object.Key); err != nil {
			return nil, err
		}
	}
	return slices.Sorted(maps.Values(missing)), nil
}

// RunTable is Run for one table of a Backlog.
func (l *Loader) RunTable(ctx context.Context, table int64) (Result, error) {
	r, err := l.newRound(ctx)
	if err != nil {
		return Result{}, err
	}
	if r.archiveIsEmpty() {
		return Result{CaughtUp: true}, nil
	}

	jobs := byTable(r.jobs())[table]
	key := doneKey(table, jobs)
	done, err := l.archive.Exists(ctx, key)
	if err != nil {
		return Result{Seq: r.cut.Seq}, err
	}
	if done || len(jobs) == 0 {
		return Result{Seq: r.cut.Seq, CaughtUp: true}, nil
	}

	// Only what finishes in this call may count towards the done file.
	clear(l.loaded)
	result, failures := r.runJobs(ctx, jobs, untilCaughtUp)
	if err := summarise(failures); err != nil {
		return result, err
	}
	for _, j := range jobs {
		if !l.isLoaded(j) {
			return result, nil
		}
	}
	return result, store.Touch(ctx, l.archive, key)
}

func byTable(jobs []job) map[int64][]job {
	grouped := map[int64][]job{}
	for _, j := range jobs {
		grouped[j.table] = append(grouped[j.table], j)
	}
	return grouped
}

// doneKey returns the key of the done file for a table's jobs. It also changes once a day, so that a table which
// someone has dropped from the Iceberg catalog comes back. The table's id shifts the minute at which its day begins,
// so that the tables do not all come due at once.
func doneKey(table int64, jobs []job) string {
	const minutesPerDay = 24 * 60
	minute := time.Now().Unix() / 60
	day := (minute + table) / minutesPerDay

	text := fmt.Append(nil, day)
	for _, j := range jobs {
		text = fmt.Append(text, j.name, j.fingerprint)
	}
	return fmt.Sprintf("%s%d-%.32s", doneFolder, table, store.Hash(text))
}
