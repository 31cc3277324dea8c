package postgres

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/streamer"
)

// copyRange is the index-th run of a table's pages, or of its rows in key order.
type copyRange struct {
	*tableCopy
	index int64
	// A range of keys is the limit rows after lower, of which the last has the key upper.
	lower, upper request.Key
	limit        int64
	// last means that the table ends in this range.
	last bool
	// bounded is done once upper and last are known.
	bounded sync.WaitGroup
	// size is the bytes that were passed to the loop.
	size int64
}

// copyWorker reads ranges on one of the snapshot's connections.
type copyWorker struct {
	*copier
	conn *rowConn
	// buffer has the rows that are read and not yet passed to the loop, as TupleData.
	buffer []byte
}

// copyRange fails only if the snapshot is lost. A failure that concerns just the table goes into its tableCopy.
func (w *copyWorker) copyRange(ctx context.Context, r *copyRange) error {
	reader := w.newTableReader(w.conn, r.facts, r.table)
	bounded := sync.OnceFunc(r.bounded.Done)
	defer bounded()
	w.buffer = recycled(w.buffer)
	r.last = true

	putOff, err := w.mustPutOff(ctx, r)
	if err != nil {
		return err
	}
	if putOff {
		w.reportLock(ctx, r.facts)
		return w.loop.Do(ctx, func() { r.err = errLocked })
	}

	failed, err := reader.locked(ctx, func() error {
		clause, err := w.bound(ctx, reader, r)
		bounded()
		if err != nil {
			return err
		}
		return w.readRange(ctx, reader, r, clause)
	})
	if err != nil {
		return err
	}
	if errors.Is(failed, streamer.ErrOutdated) {
		w.reportLock(ctx, r.facts)
	}

	return w.loop.Do(ctx, func() {
		// A stored or requested key that the server refuses would fail every time, so the table is copied anew.
		if e := w.tracker.entries[r.facts.OID]; e != nil && errors.Is(failed, errBadKey) {
			w.tracker.requireCopy(e)
			w.tracker.save(r.facts.OID)
		}
		if failed == nil {
			w.complete(r)
		} else if r.err == nil {
			r.err = failed
			w.tracker.noteOversized(r.tableCopy)
		}
	})
}

// readRange copies the rows that a clause selects. The first range also copies the job's single keys.
func (w *copyWorker) readRange(ctx context.Context, reader *tableReader, r *copyRange, clause string) error {
	if r.index == 0 {
		for _, key := range r.keys {
			if err := w.readKey(ctx, reader, r, key); err != nil {
				return err
			}
		}
	}
	if !r.repair {
		add := func(values [][]byte) error { return w.add(ctx, reader, r, values) }
		if err := reader.read(ctx, reader.columns, clause, r.lower, add); err != nil {
			return err
		}
	}
	return w.flush(ctx, reader, r)
}

// bound finds where a range ends, so that the next can start, and returns the clause that selects it.
func (w *copyWorker) bound(ctx context.Context, reader *tableReader, r *copyRange) (string, error) {
	if r.order == nil {
		r.last = r.index+1 == r.ranges()
		return r.pageRange(r.index), nil
	}
	if err := r.order.checkUnaltered(ctx, w.upstream, r.facts.OID); err != nil {
		return "", err
	}
	if r.repair {
		return "", nil
	}

	lastRow := r.order.after(r.lower, r.limit-1, 1)
	err := reader.read(ctx, r.order, lastRow, r.lower, func(values [][]byte) error {
		for _, value := range values {
			r.upper = append(r.upper, append([]byte{}, value...))
		}
		r.last = false
		return nil
	})
	return r.order.after(r.lower, 0, r.limit), err
}

// readKey copies the row with a key. If there is none, a repair appends a delete.
func (w *copyWorker) readKey(ctx context.Context, reader *tableReader, r *copyRange, key request.Key) error {
	found := false
	err := reader.read(ctx, reader.columns, r.order.where("="), key, func(values [][]byte) error {
		// Keys that are equal can be spelt differently, and the archive goes by their text.
		found = slices.EqualFunc(r.order, key, func(column columnFacts, text []byte) bool {
			i := slices.IndexFunc(reader.columns, func(c columnFacts) bool { return c.Num == column.Num })
			return bytes.Equal(text, values[i])
		})
		if !found {
			return nil
		}
		return w.add(ctx, reader, r, values)
	})
	if err != nil {
		return err
	}
	if found || !r.repair {
		return nil
	}

	return w.loop.Do(ctx, func() {
		c := w.nextOfCopy(change.Delete, r.tableCopy)
		c.Before = c.Before.Blank(len(r.table.Columns))
		for i, id := range r.table.Key {
			c.Before[r.table.ColumnIndex(id)] = change.Text(key[i])
		}
		w.log.Append(c)
		r.marker.Rows++
	})
}

// add buffers a row, and flushes a full buffer. A large row is appended from where it is, to save a copy of it.
func (w *copyWorker) add(ctx context.Context, reader *tableReader, r *copyRange, values [][]byte) error {
	size := 0
	for _, value := range values {
		size += len(value)
	}
	if size > largeMessage {
		if err := w.flush(ctx, reader, r); err != nil {
			return err
		}
		return w.pass(ctx, r, size, func() {
			w.appendRow(r, func(row change.Row) { reader.arrange(row, values) })
			w.releaseChange()
		})
	}

	w.buffer = appendTuple(w.buffer, values)
	if len(w.buffer) < bufferSize {
		return nil
	}
	return w.flush(ctx, reader, r)
}

// flush has the loop append the buffered rows to the log.
func (w *copyWorker) flush(ctx context.Context, reader *tableReader, r *copyRange) error {
	if len(w.buffer) == 0 {
		return nil
	}
	err := w.pass(ctx, r, len(w.buffer), func() {
		rows := wire{rest: w.buffer}
		readRow := func(row change.Row) { rows.tuple(row, reader.positions) }
		for len(rows.rest) > 0 {
			w.appendRow(r, readRow)
		}
	})
	w.buffer = recycled(w.buffer)
	return err
}

// pass has the loop append rows of so many bytes, once the throttle allows it.
func (w *copyWorker) pass(ctx context.Context, r *copyRange, size int, appendRows func()) error {
	if err := w.throttle.Take(ctx, size); err != nil {
		return err
	}
	return w.loop.Do(ctx, func() {
		appendRows()
		r.size += int64(size)
		r.passed += int64(size)
		w.saveProgress(r.tableCopy)
	})
}

// appendRow appends the row that fill writes, unless the row filter leaves it out. It runs on the loop.
func (w *copyWorker) appendRow(r *copyRange, fill func(change.Row)) {
	c := w.nextOfCopy(change.Copied, r.tableCopy)
	c.After = c.After.Blank(len(r.table.Columns))
	fill(c.After)
	if r.guard.FilterRow(c.After) {
		w.log.Append(c)
		r.marker.Rows++
	}
}
