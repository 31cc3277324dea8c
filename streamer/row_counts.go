package streamer

import (
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/health/vitals"
)

// rowCounts counts the open batch's rows. A run of one kind touches no map.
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
		r.counts[vitals.RowKind{Table: r.table.Shown().Name, Op: r.op}] += r.run
	}
	r.run = 0
}

func (r *rowCounts) take() (counts map[vitals.RowKind]int64) {
	r.endRun()
	counts, r.counts = r.counts, nil
	return counts
}
