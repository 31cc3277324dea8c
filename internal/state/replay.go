package state

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/history"
)

// Cursor is how far a part has been replayed: first its copy, and then its changes.
type Cursor struct {
	CopiedSeq  int64 `json:"copied_seq,omitempty"`
	CopiedRows int64 `json:"copied_rows,omitempty"`
	Seq        int64 `json:"seq,omitempty"`
}

// Replay visits what makes up a table's parts at a cut, from where their cursors stand, and moves those along.
// If visit fails, the cursors are just behind the change before.
func Replay(ctx context.Context, view *history.View, table Table, cut Cut, cursors map[int64]*Cursor, visit func(*Part, *change.Change) error) error {
	parts := map[int64]*Part{}
	// A partition's copy is in the history of the table that it then belonged to.
	type span struct{ first, last int64 }
	copies, firstChange := map[int64]span{}, int64(math.MaxInt64)
	for _, part := range table.Parts {
		if part.Apply == change.HistoryOnly {
			continue
		}
		cursor := cmp.Or(cursors[part.ID], &Cursor{})
		cursor.Seq = max(cursor.Seq, part.Base.FromSeq-1)
		parts[part.ID], cursors[part.ID], firstChange = part, cursor, min(firstChange, cursor.Seq+1)
		if b := part.Base; cursor.CopiedRows < b.Rows {
			s := cmp.Or(copies[b.ShownID], span{first: math.MaxInt64})
			copies[b.ShownID] = span{min(s.first, max(b.CopyID, cursor.CopiedSeq+1)), max(s.last, b.EndSeq)}
		}
	}

	for _, shownID := range slices.Sorted(maps.Keys(copies)) {
		err := view.Scan(ctx, shownID, copies[shownID].first, copies[shownID].last, func(c *change.Change) error {
			part, cursor := parts[c.Table.ID], cursors[c.Table.ID]
			if part == nil || c.Op != change.Copied || c.CopyID != part.Base.CopyID || c.Seq <= cursor.CopiedSeq {
				return nil
			}
			err := visit(part, c)
			if err == nil {
				cursor.CopiedSeq, cursor.CopiedRows = c.Seq, cursor.CopiedRows+1
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	for id, part := range parts {
		if rows := cursors[id].CopiedRows; rows != part.Base.Rows {
			return fmt.Errorf("the copy of %s has %d rows, but its end marker says %d: %w", part.Name, rows, part.Base.Rows, ErrInconsistent)
		}
	}

	var reached int64
	err := view.Scan(ctx, table.ID, firstChange, cut.Seq, func(c *change.Change) (err error) {
		if part := parts[c.Table.ID]; part != nil && c.Op != change.Copied && c.Seq > cursors[part.ID].Seq {
			err = visit(part, c)
		}
		reached = c.Seq - 1
		return err
	})
	if err == nil {
		reached = cut.Seq
	}
	for id := range parts {
		cursors[id].Seq = max(cursors[id].Seq, reached)
	}
	return err
}

// windowSize bounds the memory of all of a table's windows together.
const windowSize = 48 << 20

// Folder folds a table's changes into a window for each part, and passes those on before they grow too large.
type Folder struct {
	// Open returns a part's next window, and Close takes it when it is full.
	Open  func(*Part) *Window
	Close func(*Part, *Window) error

	windows map[*Part]*Window
	size    int
}

// Fold adds a change.
func (f *Folder) Fold(part *Part, c *change.Change) error {
	if w := f.windows[part]; f.windows == nil || f.size >= windowSize || w != nil && !w.Takes(c) {
		if err := f.Flush(); err != nil {
			return err
		}
	}
	w := f.windows[part]
	if w == nil {
		w = f.Open(part)
		f.windows[part] = w
	}
	f.size -= w.Size
	w.Apply(c)
	f.size += w.Size
	return nil
}

// Flush closes every window.
func (f *Folder) Flush() error {
	for part, w := range f.windows {
		if err := f.Close(part, w); err != nil {
			return err
		}
	}
	f.windows, f.size = map[*Part]*Window{}, 0
	return nil
}
