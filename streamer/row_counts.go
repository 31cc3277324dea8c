package streamer

import (
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/health/vitals"
)

// rowCounts counts the open batch's rows by table and operation, for the vitals.
// Consecutive changes of one kind are counted in run, so that most rows need no look-up in the map.
type rowCounts struct {
	counts map[vitals.RowKind]int64
	table  *change.Table
	op     change.Op
	run    int64
}

func (r *rowCounts) add(c *change.Change) {
	if c.Table != r.table || c.Op != r.op {
		r.endRun()
		r.table = c.Table
		r.op = c.Op
	}
	r.run++
}

func (r *rowCounts) endRun() {
	if r.run > 0 && r.op.IsRow() {
		if r.counts == nil {
			r.counts = map[vitals.RowKind]int64{}
		}
		r.counts[vitals.RowKind{Table: r.table.RootTable().Name, Op: r.op}] += r.run
	}
	r.run = 0
}

// take returns the counts, and starts again from zero.
func (r *rowCounts) take() map[vitals.RowKind]int64 {
	r.endRun()
	counts := r.counts
	r.counts = nil
	return counts
}
