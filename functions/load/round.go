package load

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/pace"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/tables/history"
	"github.com/waltrail/waltrail/tables/rowfiles"
	"github.com/waltrail/waltrail/tables/state"
	"github.com/waltrail/waltrail/tables/warehouse"
)

// round is the state of one call to a Loader. All its jobs see the archive as it was at the start.
type round struct {
	*Loader
	view *history.View
	// cut is the end of the last whole transaction in history. Tables are loaded up to it.
	cut state.Cut
	// captured has the tables that are captured at the cut, by id.
	captured map[int64]state.Table
	// pasts is for Glue's views, and nil in any other catalog.
	pasts map[int64]*state.Past
	names manifests.Names
	// mayHaveYielded means that a table has at some time had a name like those of our entries in Glue.
	mayHaveYielded bool
	// pins keep the compactor from deleting history files that the warehouse lists.
	pins    manifests.Pins
	pacer   *pace.Pacer
	commits int
}

// newRound reads the archive's catalog. It leaves the warehouse alone while the archive is empty.
func (l *Loader) newRound(ctx context.Context) (*round, error) {
	r := &round{Loader: l, captured: map[int64]state.Table{}, pacer: pace.New(ctx)}
	var err error
	r.view, err = history.OpenView(ctx, l.archive)
	if err != nil {
		return nil, err
	}
	if r.archiveIsEmpty() {
		return r, nil
	}

	if l.warehouse == nil {
		l.warehouse, err = warehouse.Open(ctx, l.archive, r.view.Source.Name, l.options.Catalog)
		if err != nil {
			return nil, err
		}
	}
	if err := l.warehouse.Claim(ctx); err != nil {
		return nil, err
	}

	r.cut = state.Cut{Seq: r.view.Head.CompleteSeq}
	for _, table := range state.Plan(r.view.Catalog, r.cut) {
		r.captured[table.ID] = table
	}
	r.names = r.view.Names()
	if l.warehouse.Glue != nil {
		r.pasts = state.Pasts(r.view.Catalog, r.cut)
		r.mayHaveYielded = hadNameLikeOurs(r.view.Catalog)
	}
	r.pins, err = manifests.ReadPins(ctx, l.archive)
	if err != nil {
		return nil, err
	}
	return r, nil
}

// archiveIsEmpty reports whether nothing has been compacted yet.
func (r *round) archiveIsEmpty() bool { return r.view.Number == 0 }

// jobs returns a job for each table that the warehouse should have.
func (r *round) jobs() []job {
	var jobs []job
	for _, id := range slices.Sorted(maps.Keys(r.view.Tables)) {
		table := r.view.Tables[id]
		options := r.options.Tables(table.Source)
		jobs = append(jobs, r.historyJob(table, options))

		_, isCaptured := r.captured[id]
		if isCaptured && options.wantsCurrentTable() {
			jobs = append(jobs, r.currentJob(table, options))
		}
	}
	return append(jobs, r.schemaLogJob())
}

// expiryCheck is how often an idle table of cells is checked for those whose TTL has ended.
const expiryCheck = 15 * time.Minute

// fingerprint hashes everything that a table's jobs depend on: its schema, files, settings, erasures and bases.
func (r *round) fingerprint(table *manifests.Table, options TableOptions) string {
	files := r.view.Files[table.ID]
	text := fmt.Appendf(nil, "%v %v %v %d", *table, files, options, r.view.ErasedAt(table.ID))
	text = fmt.Append(text, r.names.History(table), r.names.Versions(table))
	if len(files) > 0 {
		// The cut can move within the same files, when a transaction that they hold in part is completed.
		text = fmt.Append(text, min(lastSeq(files), r.cut.Seq))
	}
	captured := r.captured[table.ID]
	for _, part := range slices.Concat(captured.Parts, captured.Departed) {
		text = fmt.Append(text, part.SchemaID, part.Base, part.Stale, part.InsertOnly)
		if part.Apply == change.Cells {
			text = fmt.Append(text, time.Now().Truncate(expiryCheck).Unix())
		}
	}
	for _, heir := range captured.Heirs {
		text = fmt.Append(text, r.fingerprint(r.view.Tables[heir.ID], options))
	}
	return store.Hash(text)
}

// tooSoon reports whether the table's load interval has not passed yet. It is false if changes have been erased since
// the last load, so that erased rows leave the warehouse at once.
func (r *round) tooSoon(table int64, published warehouse.Snapshot, options TableOptions) bool {
	if r.predatesErasure(table, published) {
		return false
	}
	return time.Since(time.UnixMilli(published.CommitMillis)) < options.Interval
}

// stepTimer returns a function that reports whether a load step's time is up. The clock starts at its first call, so
// that seeking to the first rows in a large file cannot use the time up.
func (r *round) stepTimer() func() bool {
	var began time.Time
	return func() bool {
		if began.IsZero() {
			began = time.Now()
		}
		return time.Since(began) > r.options.StepDuration || !r.pacer.HasTimeForMore()
	}
}

// predatesErasure reports whether a snapshot was made from history that has had changes erased since.
func (r *round) predatesErasure(table int64, snapshot warehouse.Snapshot) bool {
	return snapshot.Manifest < r.view.ErasedAt(table)
}

func (r *round) openTable(ctx context.Context, kind warehouse.Kind, id int64) (*warehouse.Table, error) {
	if kind == warehouse.Current {
		if err := r.yieldName(ctx, warehouse.NameOf(r.view.Catalog, kind, id)); err != nil {
			return nil, err
		}
	}
	return r.warehouse.Table(ctx, r.view.Catalog, kind, id)
}

// commit commits to a table, and counts it if anything changed.
func (r *round) commit(ctx context.Context, target *warehouse.Table, commit warehouse.Commit) error {
	committed, err := target.Commit(ctx, commit)
	if committed {
		r.lock.Lock()
		r.commits++
		r.lock.Unlock()
	}
	return err
}

// commentProperty is the table property that engines show as its comment.
const commentProperty = "comment"

// properties returns the Iceberg properties of a source table's two warehouse tables.
func (r *round) properties(table *manifests.Table) map[string]string {
	return map[string]string{
		commentProperty:          r.comment(table),
		warehouse.SourceProperty: table.Source.String(),
		warehouse.StaleProperty:  rowfiles.WhyUnloadable(r.view.Catalog, r.captured[table.ID]),
	}
}

func (r *round) comment(table *manifests.Table) string {
	comment := "Derived by waltrail from " + table.Source.String()
	if r.captured[table.ID].InsertOnly() {
		comment += ", which is insert-only: its updates and deletes are not reflected"
	}
	return comment
}

// columnsOf returns a table's own columns, each with its name in the source as a comment, and then waltrail's.
func columnsOf(own []manifests.Field, moves parquet.Moves, system []parquet.Field) []warehouse.Column {
	var columns []warehouse.Column
	for _, field := range own {
		columns = append(columns, warehouse.Column{Field: moves.Field(field.Field), Comment: field.Source})
	}
	for _, field := range system {
		columns = append(columns, warehouse.Column{Field: field})
	}
	return columns
}

// lastSeq returns the seq of the last change in a table's history files, or 0 if it has none.
func lastSeq(files []manifests.File) int64 {
	if len(files) == 0 {
		return 0
	}
	return files[len(files)-1].LastSeq
}
