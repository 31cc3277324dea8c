package manifests

import (
	"maps"
	"slices"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/parquet"
)

// coverage gathers the part of the report that says what the archive holds for the period.
// It does not use the catalog, which is lost at the first break in the chain.
type coverage struct {
	schemas parquet.Bindings
	tables  map[int64]*TableCoverage
	// cutoffs has the time of the latest retention cut-off, by table or partition id.
	cutoffs map[int64]time.Time
	// lastCommit and lastEpoch are where the batches so far end.
	lastCommit time.Time
	lastEpoch  int64
}

func newCoverage() coverage {
	return coverage{schemas: parquet.Bindings{}, tables: map[int64]*TableCoverage{}, cutoffs: map[int64]time.Time{}}
}

// overlapsPeriod reports whether any moment from first to last is in the period that was asked for.
func (v *verifier) overlapsPeriod(first, last time.Time) bool {
	if last.Before(first) {
		// The source's clock was set back between them, so anything up to the later time may lie between.
		return !first.Before(v.From)
	}
	return !last.Before(v.From) && !v.afterPeriod(first)
}

func (v *verifier) inPeriod(moment time.Time) bool { return v.overlapsPeriod(moment, moment) }

func (v *verifier) afterPeriod(moment time.Time) bool { return !v.To.IsZero() && moment.After(v.To) }

// reportBatch adds a batch to the report's epochs, if it is in the period.
func (v *verifier) reportBatch(b Batch) {
	if v.overlapsPeriod(v.lastCommit, b.CompleteTime) {
		epoch := v.epochFor(b)
		epoch.LastBatch = b.Number
		epoch.EndLSN = b.EndLSN
		epoch.LastSeq = b.LastSeq
	}
	v.Uncaptured.add(b)
	v.lastCommit = b.CompleteTime
	v.lastEpoch = b.Epoch
}

// epochFor returns the report's last epoch if a batch continues it, and otherwise starts a new one.
func (v *verifier) epochFor(b Batch) *Epoch {
	if len(v.Epochs) > 0 {
		last := &v.Epochs[len(v.Epochs)-1]
		if last.Epoch == b.Epoch && last.LastBatch == b.Number-1 {
			return last
		}
	}

	epoch := Epoch{Epoch: b.Epoch, FirstBatch: b.Number, StartLSN: b.StartLSN, FirstSeq: b.FirstSeq}
	// The batch with a gap or handover starts in the old epoch, and ends where the new one starts.
	if b.Epoch != v.lastEpoch && b.Number > 1 {
		epoch.StartLSN = b.EndLSN
	}
	v.Epochs = append(v.Epochs, epoch)
	return &v.Epochs[len(v.Epochs)-1]
}

// addToReport adds all that a manifest says to the report, except its batches.
func (v *verifier) addToReport(m *Manifest) {
	v.Source = m.Source
	for _, binding := range m.TableSchemas {
		v.schemas[binding.SchemaID] = binding
	}
	for _, event := range m.Markers {
		v.reportEvent(event)
	}
	v.reportErasureAndRetention(m)
	v.countNewChanges(m)

	allowsDeletions := m.OldestBatch > 0 || len(m.Purge) > 0
	if allowsDeletions && v.inPeriod(m.Created) {
		expiry := Expiry{Manifest: m.Number, Time: m.Created, OldestBatch: m.OldestBatch, Files: len(m.Purge)}
		v.Expiries = append(v.Expiries, expiry)
	}
}

func (v *verifier) reportEvent(event MarkerRecord) {
	schema := v.schemas.TableSchema(event.SchemaID)
	switch {
	case event.Is(change.Schema) && schema != nil:
		v.reportSchemaChange(schema, event)
	case event.Is(change.Gap) && v.overlapsPeriod(event.SinceTime, event.Time):
		v.Gaps = append(v.Gaps, event)
	case event.Is(change.Handover) && v.overlapsPeriod(event.SinceTime, event.Time):
		v.Handovers = append(v.Handovers, event)
	}
}

// reportSchemaChange also follows the changes before the period, to know which tables existed when it began.
func (v *verifier) reportSchemaChange(schema *change.Table, event MarkerRecord) {
	if v.afterPeriod(event.Time) {
		return
	}
	inPeriod := v.inPeriod(event.Time)
	if inPeriod {
		v.SchemaChanges = append(v.SchemaChanges, SchemaChange{Table: schema.Name, MarkerRecord: event})
	}

	root := schema.RootTable()
	table := v.tables[root.ID]
	if table == nil {
		table = &TableCoverage{ID: root.ID}
		v.tables[root.ID] = table
	}
	table.Name = root.Name

	// A table is reported as insert-only if it, or a partition, was so at any time in the period. Only the table's own
	// schema change before the period can clear that.
	isPartition := schema.Root != nil
	if schema.InsertOnly {
		table.InsertOnly = true
	} else if !inPeriod && !isPartition {
		table.InsertOnly = false
	}

	if isPartition {
		return
	}
	table.Gone = event.Gone
	if table.Gone != "" && !inPeriod {
		delete(v.tables, root.ID)
	}
}

func (v *verifier) reportErasureAndRetention(m *Manifest) {
	if m.Erasure != nil {
		isEarlierStage := func(e Erasure) bool { return e.ID == m.Erasure.ID }
		v.Erasures = slices.DeleteFunc(v.Erasures, isEarlierStage)
		v.Erasures = append(v.Erasures, *m.Erasure)
	}
	for _, partitions := range m.RetentionCutoffs {
		for partition, cutoff := range partitions {
			v.cutoffs[partition] = cutoff.Time
		}
	}
}

// countNewChanges counts the files that a manifest made from its batches, and not those that rewrite older changes.
func (v *verifier) countNewChanges(m *Manifest) {
	if len(m.Batches) == 0 {
		return
	}
	firstNewSeq := m.Batches[0].FirstSeq
	for _, file := range m.Added {
		table := v.tables[file.Table]
		isNew := firstNewSeq > 0 && file.FirstSeq >= firstNewSeq
		if table != nil && isNew && v.overlapsPeriod(time.UnixMicro(file.MinTime), time.UnixMicro(file.MaxTime)) {
			table.Changes += file.Rows
		}
	}
}

// listTables fills in the report's Expired and Tables, in order of table id, and limits Uncaptured to the period.
func (v *verifier) listTables() {
	v.Uncaptured = slices.DeleteFunc(v.Uncaptured, func(p UncapturedPeriod) bool {
		return v.afterPeriod(p.Since) || !p.Until.IsZero() && p.Until.Before(v.From)
	})

	latestNames := map[int64]change.Name{}
	for _, schemaID := range slices.Sorted(maps.Keys(v.schemas)) {
		schema := v.schemas[schemaID]
		latestNames[schema.ID] = schema.Name
	}
	for _, id := range slices.Sorted(maps.Keys(v.cutoffs)) {
		v.Expired = append(v.Expired, Expired{ID: id, Name: latestNames[id], Before: v.cutoffs[id]})
	}
	for _, id := range slices.Sorted(maps.Keys(v.tables)) {
		v.Tables = append(v.Tables, *v.tables[id])
	}
}
