package state

// The partitions of topics are read side by side, so after a backlog one's records of Friday may precede another's of
// Monday, and no single seq stands for a time. Each table then has its own last seq, that of its last change or marker
// up to the time. Of its changes before that seq, those with a later time are left out.

import (
	"context"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
)

// cutEachTable fills in the TableSeqs of a cut at a time.
func cutEachTable(ctx context.Context, history History, cut Cut) (Cut, error) {
	catalog := history.Contents()
	cut.TableSeqs = map[int64]int64{}
	for _, e := range catalog.Markers {
		schema := catalog.TableSchemas.TableSchema(e.SchemaID)
		if schema != nil && e.Seq <= catalog.Head.CompleteSeq && !e.Time.After(cut.Time) {
			cut.TableSeqs[schema.ID] = e.Seq
		}
	}

	for table := range catalog.Files {
		if table == parquet.EventsTable {
			continue
		}
		seq, err := lastSeqUpTo(ctx, history, table, cut.Time.UnixMicro())
		if err != nil {
			return cut, err
		}
		if seq > cut.TableSeqs[table] {
			cut.TableSeqs[table] = seq
		}
	}
	return cut, nil
}

// lastSeqUpTo returns the seq of a table's last change whose time is not after a limit, or 0 if there is none.
func lastSeqUpTo(ctx context.Context, history History, table, limit int64) (int64, error) {
	var last int64
	for _, file := range slices.Backward(history.Contents().Files[table]) {
		if file.MinTime > limit {
			continue
		}
		if file.MaxTime <= limit {
			return file.LastSeq, nil
		}
		err := history.Scan(ctx, table, file.FirstSeq, file.LastSeq, func(c *change.Change) error {
			if c.CommitTime <= limit {
				last = c.Seq
			}
			return nil
		})
		if err != nil || last != 0 {
			return last, err
		}
	}
	return 0, nil
}

// GoesByOwnTimes reports whether each change belongs to the cut by its own time, wherever it is in the archive.
func (c Cut) GoesByOwnTimes() bool { return c.TableSeqs != nil }

// SeqOf returns the last seq that may belong to the cut in a table.
func (c Cut) SeqOf(table int64) int64 {
	if c.GoesByOwnTimes() {
		return c.TableSeqs[table]
	}
	return c.Seq
}

// LastSeq returns the last seq that may belong to the cut in any table.
func (c Cut) LastSeq() int64 {
	last := c.Seq
	for _, seq := range c.TableSeqs {
		last = max(last, seq)
	}
	return last
}

// leavesOut reports whether a change with this time is after the cut, although its seq is not.
func (c Cut) leavesOut(micros int64) bool { return c.GoesByOwnTimes() && micros > c.Time.UnixMicro() }

// includes reports whether a table's marker is before the cut. One that starts the table again later is not, whatever
// its seq.
func (p *planner) includes(cut Cut, e manifests.MarkerRecord, schema *change.Table) bool {
	startsAgain := e.Empty && p.parts[schema.ID] != nil
	if startsAgain && cut.leavesOut(e.Time.UnixMicro()) {
		return false
	}
	return e.Seq <= cut.SeqOf(schema.ID)
}
