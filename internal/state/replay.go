package state

import (
	"context"
	"fmt"
	"math"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/history"
)

// windowSize bounds the memory of all of a table's windows together.
const windowSize = 48 << 20

// Replay folds the bases and changes of a table's parts up to a cut, and passes each part's windows to apply in order.
func Replay(ctx context.Context, view *history.View, table Table, cut Cut, apply func(*Part, *Window) error) error {
	r := &replay{view: view, apply: apply, windows: map[*Part]*Window{}}
	parts := map[int64]*Part{}
	// A partition's copy is in the history of the table that it then belonged to.
	type span struct{ first, last int64 }
	copies, firstChange := map[int64]span{}, int64(math.MaxInt64)
	for _, part := range table.Parts {
		if part.Apply == change.HistoryOnly {
			continue
		}
		parts[part.ID], firstChange = part, min(firstChange, part.Base.FromSeq)
		if b := part.Base; b.Rows > 0 {
			s, known := copies[b.ShownID]
			if !known {
				s.first = b.CopyID
			}
			copies[b.ShownID] = span{min(s.first, b.CopyID), max(s.last, b.EndSeq)}
		}
	}

	copied := map[*Part]int64{}
	for shownID, s := range copies {
		err := view.Scan(ctx, shownID, s.first, s.last, func(c *change.Change) error {
			part := parts[c.Table.ID]
			if part == nil || c.Op != change.Copied || c.CopyID != part.Base.CopyID {
				return nil
			}
			copied[part]++
			return r.fold(part, c)
		})
		if err != nil {
			return err
		}
	}
	for _, part := range parts {
		if copied[part] != part.Base.Rows {
			return fmt.Errorf("the copy of %s has %d rows, but its end marker says %d: %w", part.Name, copied[part], part.Base.Rows, ErrInconsistent)
		}
	}
	err := view.Scan(ctx, table.ID, firstChange, cut.Seq, func(c *change.Change) error {
		if part := parts[c.Table.ID]; part != nil && c.Op != change.Copied && c.Seq >= part.Base.FromSeq {
			return r.fold(part, c)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return r.flush()
}

type replay struct {
	view    *history.View
	apply   func(*Part, *Window) error
	windows map[*Part]*Window
	size    int
}

func (r *replay) fold(part *Part, c *change.Change) error {
	if w := r.windows[part]; r.size >= windowSize || w != nil && !w.Takes(c) {
		if err := r.flush(); err != nil {
			return err
		}
	}
	w := r.windows[part]
	if w == nil {
		w = NewWindow(r.view.Descriptions.Describe)
		r.windows[part] = w
	}
	r.size -= w.Size
	w.Apply(c)
	r.size += w.Size
	return nil
}

func (r *replay) flush() error {
	for part, w := range r.windows {
		if err := r.apply(part, w); err != nil {
			return err
		}
	}
	clear(r.windows)
	r.size = 0
	return nil
}
