package load

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
)

// A receipt says that a table was loaded as it is now. One listing of them tells which of thousands of tables need a worker.
const receiptsFolder = manifests.WarehouseFolder + ".loaded/"

// Backlog is the work for RunTable.
type Backlog struct {
	// Tables has the ids of those that may be behind. 0 stands for the tables about the archive as a whole.
	Tables []int64
	// Manifest is the newest one, and Stale counts the tables that are stale in it.
	Manifest int64
	Stale    int
}

// Plan does the warehouse's upkeep, and says which tables to load. What is not finished by the next call is named again.
// It can return a backlog and an error.
func (l *Loader) Plan(ctx context.Context) (backlog Backlog, err error) {
	r, err := l.begin(ctx)
	if err != nil || r.view.Number == 0 {
		return backlog, err
	}
	backlog.Manifest = r.view.Number
	for _, table := range r.tables {
		if table.Stale() != "" {
			backlog.Stale++
		}
	}
	jobs := r.jobs()
	sweepErr := r.sweep(ctx, jobs)
	missing := map[string]int64{}
	for table, jobs := range byTable(jobs) {
		missing[receipt(table, jobs)] = table
	}
	for object, err := range store.Walk(ctx, l.archive, receiptsFolder, "") {
		if _, current := missing[object.Key]; err == nil && !current {
			err = l.archive.Delete(ctx, object.Key)
		}
		if err != nil {
			return backlog, err
		}
		delete(missing, object.Key)
	}
	backlog.Tables = slices.Sorted(maps.Values(missing))
	return backlog, sweepErr
}

// RunTable is Run for one table of a Backlog.
func (l *Loader) RunTable(ctx context.Context, table int64) (Result, error) {
	r, err := l.begin(ctx)
	if err != nil || r.view.Number == 0 {
		return Result{CaughtUp: err == nil}, err
	}
	jobs := byTable(r.jobs())[table]
	key := receipt(table, jobs)
	if done, err := l.archive.Exists(ctx, key); err != nil || done || len(jobs) == 0 {
		return Result{Seq: r.cut.Seq, CaughtUp: err == nil}, err
	}
	clear(l.loaded)
	result, failures := r.work(ctx, jobs, true)
	if err := summarise(
		failures,
	); err != nil ||
		slices.ContainsFunc(jobs, func(j job) bool { return l.loaded[j.name] != j.fingerprint }) {
		return result, err
	}
	return result, store.Commit(ctx, l.archive, key, bytes.NewReader(store.Label()), nil)
}

func byTable(jobs []job) map[int64][]job {
	grouped := map[int64][]job{}
	for _, j := range jobs {
		grouped[j.table] = append(grouped[j.table], j)
	}
	return grouped
}

// receipt lasts a day, in case someone has dropped the table from the catalog. Tables take turns, by the minute.
func receipt(table int64, jobs []job) string {
	const minutesADay = 24 * 60
	text := fmt.Append(nil, (time.Now().Unix()/60+table)/minutesADay)
	for _, j := range jobs {
		text = fmt.Append(text, j.name, j.fingerprint)
	}
	return fmt.Sprintf("%s%d-%.32s", receiptsFolder, table, store.Hash(text))
}
