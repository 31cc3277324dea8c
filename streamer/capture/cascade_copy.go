package capture

// A stale table has no mirror, and its copy reads each row at an unknown moment. So the effects that reach it while it
// is copied are kept, and applied at the end to the rows that are older than each. Those corrections make up the
// copy's last chunk. The table's own children cannot be put right that way, so they are copied after it.

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/streamer/mirror"
)

// maxMissed bounds the effects that are kept for one copy. Each takes about 400 bytes.
const maxMissed = 1 << 17

// missedEffect is an effect on a table that is being copied, and the seq of the last change before it.
type missedEffect struct {
	*effect
	seq int64
}

// missEffect notes an effect on a stale table.
func (s *Session) missEffect(e *effect) {
	t := e.child
	reason := e.reason(errors.New("it was waiting for its copy"))
	s.doubtDescendants(s.invalidateBriefly, reason, e.trigger())
	if t.Copy == nil || t.Copy.StaleAgain != nil {
		return
	}

	// A row whose key changes can slip between two ranges, and equal rows cannot be told by their age.
	movesRows := e.writes() && (e.overlaps(t.Layout.Key) || e.sharesColumns())
	if movesRows || len(t.Layout.Key) == 0 || len(t.missed) >= maxMissed {
		s.invalidateBriefly(t.Layout.Name, reason)
		return
	}
	t.missed = append(t.missed, missedEffect{effect: e, seq: s.log.Seq()})
	if !t.Copy.Missed {
		t.Copy.Missed = true
		s.save(t)
	}
}

// appendLastChunk ends a copy during which the table changed. Its rows correct what cascades have done meanwhile.
func (c *copier) appendLastChunk(ctx context.Context, j *copyJob) error {
	t := j.table
	w := walk{Session: c.Session}
	defer w.close()
	var failure error
	correct := len(t.missed) > 0 && j.progress.StaleAgain == nil
	if correct {
		c.log.Complete()
		failure = w.loadMirror(ctx, t, j.id)
	}

	id := c.log.Seq() + 1
	c.appendMarker(change.CopyBegin, t, id, change.Marker{})
	if correct && failure == nil {
		failure = c.applyMissed(ctx, t, id)
	}
	if ctx.Err() != nil && failure != nil {
		return context.Cause(ctx)
	}
	if failure != nil {
		c.invalidateBriefly(t.Layout.Name, t.missed[0].reason(failure))
	}
	c.appendMarker(change.CopyEnd, t, id, change.Marker{FromSeq: id, Follows: j.id, Rows: c.log.Seq() - id})
	return nil
}

// applyMissed applies the missed effects in order, as rows of a chunk.
func (c *copier) applyMissed(ctx context.Context, t *Table, chunk int64) error {
	rows := t.mirror
	if err := rows.checkNoValueReturns(ctx, t.missed); err != nil {
		return err
	}
	for _, missed := range t.missed {
		err := rows.each(ctx, missed.effect, func(row mirror.Row) error {
			if row.Seq > missed.seq {
				return nil
			}
			return c.correctRow(missed.effect, row, chunk)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// correctRow appends to a chunk what an effect has made of a row.
func (c *copier) correctRow(e *effect, row mirror.Row, chunk int64) error {
	t := e.child
	outcome, stored, err := t.mirror.outcome(e, row.Values)
	if outcome == nil {
		return err
	}
	correction := c.next(change.Copied, t.TableSchema)
	correction.CopyID = chunk
	correction.CommitTime = time.Now().UnixMicro()
	correction.After = append(correction.After, stored...)
	if e.deletes() {
		correction.Op = change.Delete
		correction.Before = append(correction.Before, row.Values...)
	}
	c.log.Append(correction)

	// The row stays as old as it was, so that later effects reach it.
	correction.Seq = row.Seq
	if err := t.mirror.Apply(correction); err != nil {
		return err
	}
	c.log.Complete()
	return c.loop.CutIfFull()
}

// checkNoValueReturns fails if an effect gives rows a value that an earlier one took away. A copied row with that
// value may then be from before both, or from after.
func (m *tableMirror) checkNoValueReturns(ctx context.Context, effects []missedEffect) error {
	type indexedValue struct {
		index  int
		weight string
	}
	gone := map[indexedValue]bool{}
	for _, e := range effects {
		if e.index >= len(m.keys) || !m.keys[e.index].actsLike(e.key) {
			return errors.New("its foreign keys changed while it was copied")
		}
		r := m.references[e.index]
		if r.doubt != nil {
			return r.doubt
		}
		old, oldErr := r.weigh(ctx, e.old, m.masker)
		next, nextErr := r.weigh(ctx, e.next, m.masker)
		if err := errors.Join(oldErr, nextErr); err != nil {
			return err
		}
		if e.writes() && gone[indexedValue{index: e.index, weight: string(next)}] {
			return errors.New("a key was used again while it was copied")
		}
		gone[indexedValue{index: e.index, weight: string(old)}] = true
	}
	return nil
}

// withoutWaiting leaves out the tables that a cascade can reach through another of them that is stale. Tables on a
// cycle of keys go together.
func (s *Session) withoutWaiting(due []*Table) []*Table {
	reached := map[*Table][]*Table{}
	for _, t := range due {
		if t.Stale && len(t.Layout.allCascades()) > 0 {
			reached[t] = s.reachedBy(anyChange(t)...)
		}
	}
	waiting := map[*Table]bool{}
	for middle, descendants := range reached {
		for _, t := range descendants {
			if t.Stale && !slices.Contains(reached[t], middle) {
				waiting[t] = true
			}
		}
	}
	return slices.DeleteFunc(due, func(t *Table) bool { return waiting[t] })
}
