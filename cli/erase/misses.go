package erase

import (
	"context"
	"maps"
	"math"
	"slices"

	"github.com/waltrail/waltrail/functions/forward/checkpoint"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/tables/rowhistory"
	"github.com/waltrail/waltrail/tables/state"
)

// doubts are the signs, seen while a table is read, that some versions of its rows may be missed.
type doubts struct {
	selector  *rowhistory.Selector
	resembles bool
	previous  change.Change
	// moves has the seq of each insert that may be the second half of a move between partitions.
	moves map[int64]bool
}

func (d *doubts) see(c *change.Change, image change.Row, taken bool) {
	d.resembles = d.resembles || !taken && d.selector.Resembles(c, image)
	if c.Seq == d.previous.Seq {
		return
	}
	if rowhistory.MayBeMove(&d.previous, c) {
		d.moves[c.Seq] = true
	}
	d.previous = change.Change{Seq: c.Seq, Op: c.Op, Table: c.Table, TxID: c.TxID}
}

// weigh turns each doubt into a refusal, or with Force into a note.
func (s *search) weigh(d *doubts, table int64, lives *rowhistory.Lives) error {
	var found bool
	halves := map[int64]int{}
	lives.Each(func(life *rowhistory.Life, step rowhistory.Step) {
		found = found || life.Wanted
		if life.Wanted && d.moves[step.Seq] {
			halves[step.Seq]++
		} else if life.Wanted && d.moves[step.Seq+1] {
			halves[step.Seq+1]++
		}
	})
	name := s.view.Tables[table].Source
	remasked := s.remaskedKey(table)
	for _, doubt := range []struct {
		holds      bool
		cause, fix string
	}{
		{d.resembles, "some rows of %s differ from a value only in letter case or spaces", "add their spelling with another --where"},
		{slices.Contains(slices.Collect(maps.Values(halves)), 1), "a row of %s may have moved to or from another partition, where it does not match", "choose it by a column that has never changed"},
		{found && remasked != "" && slices.Contains(s.roots, table) && !s.asksFor(table, remasked), "the rule of a key column of %s has changed, and rows cannot be followed across that", "choose them by their key"},
	} {
		if doubt.holds && !s.Force {
			return problem.Newf(doubt.fix+", or go on with --force", doubt.cause, name)
		} else if doubt.holds {
			s.note(doubt.cause, name)
		}
	}
	return nil
}

// remaskedKey returns the name of a key column that has had two masks, or "".
func (s *search) remaskedKey(table int64) (name string) {
	masks := map[int32]change.Mask{}
	changed := map[int32]bool{}
	for _, b := range s.view.BindingsOf(table) {
		for _, id := range state.KeyColumns(b.Table) {
			column := b.Columns[b.Position(id)]
			if was, known := masks[id]; known && was != column.Mask || changed[id] {
				name = column.Name
				changed[id] = true
			}
			masks[id] = column.Mask
		}
	}
	return name
}

// checkSinks keeps the deletes of the rows from being erased before a sink has had them.
func (s *search) checkSinks(ctx context.Context, archive store.Store) error {
	sinks, err := checkpoint.MeasureAll(ctx, archive)
	for _, sink := range sinks {
		behind := sink.Seq > 0 &&
			slices.ContainsFunc(
				slices.Collect(maps.Values(s.plan.request.Tables)),
				func(t request.ErasedTable) bool { return t.Seqs.Within(sink.Seq+1, math.MaxInt64) },
			)
		if behind && !s.Force {
			return problem.Newf(
				"let `waltrail forward` catch up, give the sink up with `waltrail forward --remove`, or go on with --force",
				"sink %s has not had the last changes of these rows, and would keep them",
				sink.Name,
			)
		} else if behind {
			s.note("sink %s may keep these rows", sink.Name)
		}
	}
	return err
}
