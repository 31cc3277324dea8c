package postgres

import (
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/streamer"
)

const (
	// A table is copied by key ranges if it is larger than a few of them.
	rangeBytes   = 4 << 20
	keyRangeFrom = 2 * rangeBytes
	// firstRangeRows is a guess, and later ranges go by the rows' size.
	firstRangeRows = 500
)

// tableCopy is what one snapshot contributes to a table: a copy, a piece of one, or a repair.
// Only the loop touches the fields from progress on.
type tableCopy struct {
	facts *tableFacts
	table *change.Table
	tableSize
	// order is nil for a copy by pages. Otherwise it starts with keys, and unless it is a repair goes on behind start.
	order  keyOrder
	keys   []request.Key
	start  request.Key
	repair bool
	source []change.Pair
	guard  *rowfilter.Guard

	// progress counts only while the table's entry has it too.
	progress *copyProgress
	id       int64
	marker   change.Marker
	// passed is the bytes appended, and reported how much of the table's size counts as done.
	passed, reported int64
	// early has the finished ranges that wait for range next.
	early map[int64]*copyRange
	next  int64
	err   error
}

// prepare comes before the snapshot. It ends the piece that an interrupted copy left open.
func (c *copier) prepare(oid uint32) *tableCopy {
	e := c.tracker.entries[oid]
	switch {
	case e == nil || !e.owed():
		return nil
	case e.StaleSeq == 0:
		return &tableCopy{repair: true, keys: e.Repair}
	case !e.Copy.begun():
		e.Copy = &copyProgress{}
		e.Repair = nil
	case e.Copy.Open != nil:
		end := c.next(change.CopyEnd, e.Table)
		end.CopyID, end.Details, end.Source = e.Copy.PieceID, e.Copy.Open.Details(), partitionSource(e.Table)
		c.log.Append(end)
		e.Copy.Open = nil
		c.tracker.save(oid)
	}
	return &tableCopy{progress: e.Copy}
}

// settle comes after the snapshot. It decides how the table is read, unless the stream and the snapshot describe it differently.
func (c *copier) settle(job *tableCopy, watch string) {
	if job.table = c.tracker.agreedDescription(job.facts, watch, c.view.fromSeq); job.table == nil {
		job.err = streamer.ErrOutdated
		return
	}
	e := c.tracker.entries[job.facts.OID]
	order := newKeyOrder(job.facts, job.table)
	job.marker, job.early, job.source = change.Marker{
		FromSeq: c.view.fromSeq,
		Repair:  job.repair,
	}, map[int64]*copyRange{}, partitionSource(
		job.table,
	)
	job.guard = rowfilter.NewGuard(job.table, c.options.Keys)
	switch p := job.progress; {
	case job.repair && (order == nil || e.StaleSeq != 0 || len(e.Repair) < len(job.keys)):
		job.err = streamer.ErrOutdated
		c.tracker.owe(e)
		c.tracker.save(job.facts.OID)
	case job.repair:
		job.order = order
	case c.resumable(job) && p.begun() && order != nil && p.Order == order.String():
		job.order = order
		job.keys = p.Moved
		job.start = p.After
		job.marker.Follows = p.PieceID
		c.credit(job, p.Bytes)
		c.logger.Info("a copy goes on where it stopped", "table", job.facts.Name.String())
	case c.resumable(job) && order != nil && job.bytes > keyRangeFrom:
		job.order = order
		*p = copyProgress{Order: order.String(), Moved: p.Moved}
	default:
		e.Copy = nil
	}
}

func (c *copier) resumable(job *tableCopy) bool {
	e := c.tracker.entries[job.facts.OID]
	return e != nil && e.Copy != nil && e.Copy == job.progress
}

// overtaken reports whether finishing the copy would leave the table no better off.
func (c *copier) overtaken(job *tableCopy) bool {
	e := c.tracker.entries[job.facts.OID]
	return !e.captured() || e.StaleSeq == 0 || e.StaleSeq >= c.view.fromSeq
}

func (job *tableCopy) rowsPerRange() int64 {
	if job.passed == 0 {
		return firstRangeRows
	}
	return max(1, rangeBytes*job.marker.Rows/job.passed)
}

// nextOfCopy returns a change of the piece. It first appends the piece's first marker, whose seq is its id, if that is missing.
func (c *copier) nextOfCopy(op change.Op, job *tableCopy) *change.Change {
	if job.id == 0 {
		job.id = c.log.Seq() + 1
		c.log.Append(c.nextOfCopy(change.CopyBegin, job))
	}
	next := c.next(op, job.table)
	next.CopyID = job.id
	next.CommitTime = c.view.time.UnixMicro()
	next.Source = job.source
	return next
}

func (c *copier) saveProgress(job *tableCopy) {
	if c.resumable(job) && job.id != 0 {
		open := job.marker
		open.More = true
		job.progress.PieceID = job.id
		job.progress.Open = &open
		job.progress.Bytes = job.reported
		c.tracker.save(job.facts.OID)
	}
}

func (c *copier) credit(job *tableCopy, bytes int64) {
	bytes = min(bytes, job.bytes-job.reported)
	job.reported += bytes
	c.report(bytes)
}

// complete takes a range whose rows are all appended.
func (c *copier) complete(r *copyRange) {
	job := r.tableCopy
	if job.order == nil {
		r.size = job.bytes / job.ranges()
	}
	c.credit(job, r.size)
	for job.early[r.index] = r; job.early[job.next] != nil; job.next++ {
		r = job.early[job.next]
		delete(job.early, job.next)
		if r.last {
			c.finish(job)
			return
		}
		if c.resumable(job) {
			job.progress.After = r.upper
			c.advanced = true
		}
	}
	c.saveProgress(job)
}

func (c *copier) finish(job *tableCopy) {
	end := c.nextOfCopy(change.CopyEnd, job)
	end.Details = job.marker.Details()
	c.log.Append(end)
	if e := c.tracker.entries[job.facts.OID]; e != nil {
		if job.repair {
			e.Repair = e.Repair[min(len(job.keys), len(e.Repair)):]
		} else if e.StaleSeq < c.view.fromSeq {
			e.StaleSeq = 0
			e.Copy = nil
		}
		c.tracker.save(job.facts.OID)
	}
	c.credit(job, job.bytes)
	c.advanced = true
	if job.repair {
		c.logger.Info("table repaired", "table", job.facts.Name.String(), "keys", len(job.keys))
	} else {
		c.logger.Info("table copied", "table", job.facts.Name.String(), "rows", job.marker.Rows)
	}
}
