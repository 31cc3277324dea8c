package postgres

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/request"
)

// copyRange is the index-th run of a table's pages, or of its rows in key order.
type copyRange struct {
	*tableCopy
	index int64
	// A range of keys is the limit rows behind lower, of which the last has the key upper.
	lower, upper request.Key
	limit        int64
	last         bool
	// bounded is done once upper and last are known.
	bounded sync.WaitGroup
	// size is the bytes that were passed on.
	size int64
}

// copyWorker reads ranges on one of the snapshot's connections.
type copyWorker struct {
	*copier
	conn  *pgx.Conn
	chunk []byte
}

// copyRange fails only if the snapshot is lost. What concerns just the table goes into its tableCopy.
func (w *copyWorker) copyRange(ctx context.Context, r *copyRange) error {
	reader := w.newTableReader(w.conn, r.facts, r.table)
	bounded := sync.OnceFunc(r.bounded.Done)
	defer bounded()
	w.chunk = emptied(w.chunk)
	r.last = true
	failed, err := reader.locked(ctx, func() error {
		clause, err := w.bound(ctx, reader, r)
		bounded()
		for i := 0; err == nil && r.index == 0 && i < len(r.keys); i++ {
			err = w.readKey(ctx, reader, r, r.keys[i])
		}
		if err == nil && !r.repair {
			err = reader.read(
				ctx,
				reader.columns,
				clause,
				r.lower,
				func(values [][]byte) error { return w.pass(ctx, reader, r, values) },
			)
		}
		if err != nil {
			return err
		}
		return w.passChunk(ctx, reader, r)
	})
	if err != nil {
		return err
	}
	return w.call(ctx, func() {
		if e := w.tracker.entries[r.facts.OID]; errors.Is(failed, errBadKey) && e != nil {
			w.tracker.owe(e)
			w.tracker.save(r.facts.OID)
		}
		if failed == nil {
			w.complete(r)
		} else if r.err == nil {
			r.err = failed
		}
	})
}

// bound finds where a range ends, so that the next can start, and returns the clause that selects it.
func (w *copyWorker) bound(ctx context.Context, reader *tableReader, r *copyRange) (string, error) {
	if r.order == nil {
		r.last = r.index+1 == r.ranges()
		return r.pageRange(r.index), nil
	}
	if err := r.order.checkUnaltered(ctx, w.upstream, r.facts.OID); err != nil || r.repair {
		return "", err
	}
	return r.order.after(
			r.lower,
			0,
			r.limit,
		), reader.read(
			ctx,
			r.order,
			r.order.after(r.lower, r.limit-1, 1),
			r.lower,
			func(values [][]byte) error {
				for _, value := range values {
					r.upper = append(r.upper, append([]byte{}, value...))
				}
				r.last = false
				return nil
			},
		)
}

// readKey copies the row with a key. A repair also records that there is none.
func (w *copyWorker) readKey(ctx context.Context, reader *tableReader, r *copyRange, key request.Key) error {
	found := false
	err := reader.read(ctx, reader.columns, r.order.where("="), key, func(values [][]byte) error {
		// Keys that are equal can be spelt differently, and the archive goes by their text.
		found = slices.EqualFunc(r.order, key, func(column columnFacts, text []byte) bool {
			return bytes.Equal(
				text,
				values[slices.IndexFunc(reader.columns, func(c columnFacts) bool { return c.Num == column.Num })],
			)
		})
		if !found {
			return nil
		}
		return w.pass(ctx, reader, r, values)
	})
	if err != nil || found || !r.repair {
		return err
	}
	return w.call(ctx, func() {
		c := w.nextOfCopy(change.Delete, r.tableCopy)
		c.Before = c.Before.Blank(len(r.table.Columns))
		for i, id := range r.table.Key {
			c.Before[r.table.Position(id)] = change.Text(key[i])
		}
		w.log.Append(c)
		r.marker.Rows++
	})
}

func (w *copyWorker) pass(ctx context.Context, reader *tableReader, r *copyRange, values [][]byte) error {
	if w.chunk = appendTuple(w.chunk, values); len(w.chunk) < chunkSize {
		return nil
	}
	return w.passChunk(ctx, reader, r)
}

func (w *copyWorker) passChunk(ctx context.Context, reader *tableReader, r *copyRange) error {
	if len(w.chunk) == 0 {
		return nil
	}
	if err := w.throttle.Take(ctx, len(w.chunk)); err != nil {
		return err
	}
	err := w.call(ctx, func() {
		for rows := (wire{rest: w.chunk}); len(rows.rest) > 0; {
			c := w.nextOfCopy(change.Copied, r.tableCopy)
			c.After = c.After.Blank(len(r.table.Columns))
			rows.tuple(c.After, reader.positions)
			if r.guard.Pass(c.After) {
				w.log.Append(c)
				r.marker.Rows++
			}
		}
		r.size += int64(len(w.chunk))
		r.passed += int64(len(w.chunk))
		w.saveProgress(r.tableCopy)
	})
	w.chunk = emptied(w.chunk)
	return err
}
