package postgres

import (
	"bytes"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/streamer"
	"github.com/waltrail/waltrail/streamer/scaffold"
)

const (
	// rangeBytes is the size that a range of keys aims for.
	rangeBytes = 4 << 20
	// keyRangeFrom is the size above which a table is copied in key order.
	keyRangeFrom = 2 * rangeBytes
	// firstRangeRows is a guess, and later ranges go by the rows' size.
	firstRangeRows = 500
)

// tableCopy is what one snapshot contributes to a table: a whole copy, a chunk of one, or a repair.
type tableCopy struct {
	facts *tableFacts
	table *change.Table
	tableSize
	// order is nil for a copy by pages. Otherwise the rows with these keys are read first, and then, unless this is
	// a repair, all the rows after start.
	order  keyOrder
	keys   []request.Key
	start  request.Key
	repair bool
	source []change.Pair
	guard  *rowfilter.Guard
	// began is when the first range was given to a worker.
	began time.Time

	// Only the loop touches the rest.

	// progress counts only while the table's entry has it too. See copier.resumable.
	progress *scaffold.CopyProgress
	// id is the seq of the chunk's first marker, or 0 until that is appended. Marker is its end marker so far.
	id     int64
	marker change.Marker
	// passed is the bytes appended, and reported how much of the table's size counts as done.
	passed, reported int64
	// next is the index of the first unfinished range, and early has later ones that are finished.
	next  int64
	early map[int64]*copyRange
	err   error
}

// prepare returns what a table needs, or nil. It runs before the snapshot is taken, so that keys which move from
// then on are noted. It also ends the chunk that an interrupted copy left open.
func (c *copier) prepare(oid uint32) *tableCopy {
	e := c.tracker.entries[oid]
	switch {
	case e == nil || !e.needsCopy():
		return nil
	case e.StaleSeq == 0:
		return &tableCopy{repair: true, keys: e.Repair}
	case !e.Copy.Resumable():
		e.Copy = &scaffold.CopyProgress{}
		e.Repair = nil
	case e.Copy.OpenChunk != nil:
		end := c.next(change.CopyEnd, e.Table)
		end.CopyID = e.Copy.ChunkID
		end.Details = e.Copy.OpenChunk.Details()
		end.Source = partitionSource(e.Table)
		c.log.Append(end)
		e.Copy.OpenChunk = nil
		c.tracker.save(oid)
	}
	return &tableCopy{progress: e.Copy}
}

// chooseMethod decides how a table is read, once the snapshot is taken.
// It fails the job if the stream and the snapshot disagree about the table's schema.
func (c *copier) chooseMethod(job *tableCopy) {
	job.table = c.tracker.agreedSchema(job.facts, c.view.fromSeq)
	if job.table == nil {
		job.err = streamer.ErrOutdated
		return
	}
	job.marker = change.Marker{FromSeq: c.view.fromSeq, Repair: job.repair}
	job.early = map[int64]*copyRange{}
	job.source = partitionSource(job.table)
	job.guard = rowfilter.NewGuard(job.table, c.options.Keys)

	e := c.tracker.entries[job.facts.OID]
	order := c.keyOrder(job.facts, job.table)
	inKeyOrder := order != nil && c.resumable(job)
	progress := job.progress
	switch {
	case job.repair && (order == nil || e.StaleSeq != 0 || len(e.Repair) < len(job.keys)):
		// The table has changed so that a repair is no longer enough.
		job.err = streamer.ErrOutdated
		c.tracker.requireCopy(e)
		c.tracker.save(job.facts.OID)
	case job.repair:
		job.order = order
	case inKeyOrder && progress.Resumable() && progress.Order == order.String():
		job.order = order
		job.keys = progress.Moved
		job.start = progress.After
		job.marker.Follows = progress.ChunkID
		c.creditBytes(job, progress.Bytes)
		c.logger.Info("a copy goes on where it stopped", "table", job.facts.Name.String())
	case inKeyOrder && job.bytes > keyRangeFrom:
		job.order = order
		*progress = scaffold.CopyProgress{Order: order.String(), Moved: progress.Moved}
	default:
		// A copy by pages must end in this snapshot.
		e.Copy = nil
	}
}

// resumable reports whether a copy can go on from a later snapshot. The tracker rules that out by dropping its
// progress from the table's entry.
func (c *copier) resumable(job *tableCopy) bool {
	e := c.tracker.entries[job.facts.OID]
	return e != nil && e.Copy != nil && e.Copy == job.progress
}

// noteMove looks at an update with an old key, during a copy. If it changed the key and left a TOAST value unsent,
// the new key is noted for later chunks. If it cannot be noted, the copy must end in the snapshot that it has.
func (t *tracker) noteMove(oid uint32, c *change.Change) {
	moved := false
	var key request.Key
	for _, id := range c.Table.Key {
		i := c.Table.ColumnIndex(id)
		key = append(key, append([]byte{}, c.After[i].Text...))
		moved = moved || !bytes.Equal(c.After[i].Text, c.Before[i].Text)
	}
	if !moved || !lacksToastValues(c) {
		return
	}

	e := t.entries[oid]
	if scaffold.MayStoreKeys(c.Table) && len(e.Copy.Moved) < request.MaxKeys {
		e.Copy.Moved = append(e.Copy.Moved, key)
	} else {
		e.Copy = nil
	}
	t.save(oid)
}

// overtaken reports whether finishing the copy would leave the table no better off, because it is gone,
// has been emptied, or has turned stale again since the snapshot.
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

// nextOfCopy returns a change that belongs to the job's chunk. It first appends the chunk's first marker, whose seq
// is the chunk's id, if that is missing.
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
		job.progress.NoteChunk(job.id, job.marker)
		job.progress.Bytes = job.reported
		c.tracker.save(job.facts.OID)
	}
}

// creditBytes counts more of a table's bytes as done, up to its estimated size.
func (c *copier) creditBytes(job *tableCopy, bytes int64) {
	bytes = min(bytes, job.bytes-job.reported)
	job.reported += bytes
	c.report(bytes)
}

// complete takes a range whose rows are all appended. Ranges finish in any order, and the copy moves only past those
// with no unfinished one before them.
func (c *copier) complete(r *copyRange) {
	job := r.tableCopy
	if job.order == nil {
		r.size = job.bytes / job.ranges()
	}
	c.creditBytes(job, r.size)

	job.early[r.index] = r
	for job.early[job.next] != nil {
		finished := job.early[job.next]
		delete(job.early, job.next)
		if finished.last {
			c.finish(job)
			return
		}
		if c.resumable(job) {
			job.progress.After = finished.upper
			c.advanced = true
		}
		job.next++
	}
	c.saveProgress(job)
}

// finish appends the end marker. That heals the table, unless it has turned stale again since the snapshot.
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
	c.creditBytes(job, job.bytes)
	c.advanced = true
	if job.repair {
		c.logger.Info("table repaired", "table", job.facts.Name.String(), "keys", len(job.keys))
	} else {
		c.logger.Info("table copied", "table", job.facts.Name.String(), "rows", job.marker.Rows)
	}
}
