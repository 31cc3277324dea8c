package state

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/tables/history"
)

// Cursor is how far a part has been replayed.
type Cursor struct {
	// Pieces counts those that are done. CopiedSeq and CopiedRows are within the next.
	Pieces     int   `json:"pieces,omitempty"`
	CopiedSeq  int64 `json:"copied_seq,omitempty"`
	CopiedRows int64 `json:"copied_rows,omitempty"`
	Seq        int64 `json:"seq,omitempty"`
}

// Within reports whether a cursor from an earlier plan of the same base has passed over none of its pieces.
func (c Cursor) Within(b Base) bool {
	return c.Pieces == len(b.Pieces) && c.CopiedRows == 0 ||
		c.Pieces < len(b.Pieces) && c.Seq < b.Pieces[c.Pieces].FromSeq
}

// Replay visits what makes up a table's parts at a cut, from where their cursors stand, and moves those along.
// If visit fails, the cursors are just behind the change before.
func Replay(
	ctx context.Context,
	view *history.View,
	table Table,
	cut Cut,
	cursors map[int64]*Cursor,
	visit func(*Part, *change.Change) error,
) error {
	r := replay{scan: view.Scan, parts: map[int64]*Part{}, cursors: cursors, visit: visit}
	if table.Alone {
		r.scan = view.ScanOf(table.Parts[0].ID)
	}
	for _, part := range table.Parts {
		if part.Apply != change.HistoryOnly {
			cursor := cmp.Or(cursors[part.ID], &Cursor{})
			cursor.Seq = max(cursor.Seq, part.Base.FromSeq-1)
			r.parts[part.ID] = part
			cursors[part.ID] = cursor
		}
	}
	for len(r.parts) > 0 {
		if err := r.duePieces(ctx); err != nil {
			return err
		}
		if err := r.changes(ctx, table.ID, cut); err != nil {
			return err
		}
		maps.DeleteFunc(r.parts, func(id int64, part *Part) bool { return cursors[id].Pieces == len(part.Base.Pieces) })
	}
	return nil
}

type replay struct {
	scan history.Scanner
	// parts has those with more to visit.
	parts   map[int64]*Part
	cursors map[int64]*Cursor
	visit   func(*Part, *change.Change) error
}

func (r replay) nextPiece(id int64) (Piece, bool) {
	if pieces, done := r.parts[id].Base.Pieces, r.cursors[id].Pieces; done < len(pieces) {
		return pieces[done], true
	}
	return Piece{}, false
}

// duePieces visits each part's next piece, if every change before it has been visited.
func (r replay) duePieces(ctx context.Context) error {
	// A partition's copy is in the history of the table that it then belonged to.
	type span struct{ first, last int64 }
	due := map[int64]Piece{}
	spans := map[int64]span{}
	for id := range r.parts {
		piece, found := r.nextPiece(id)
		if cursor := r.cursors[id]; found && cursor.Seq+1 >= piece.FromSeq {
			due[id] = piece
			if cursor.CopiedRows < piece.Rows {
				s := cmp.Or(spans[piece.ShownID], span{first: math.MaxInt64})
				spans[piece.ShownID] = span{
					min(s.first, max(piece.CopyID, cursor.CopiedSeq+1)),
					max(s.last, piece.EndSeq),
				}
			}
		}
	}
	for _, shownID := range slices.Sorted(maps.Keys(spans)) {
		err := r.scan(ctx, shownID, spans[shownID].first, spans[shownID].last, func(c *change.Change) error {
			cursor := r.cursors[c.Table.ID]
			if c.CopyID == 0 || c.CopyID != due[c.Table.ID].CopyID || c.Seq <= cursor.CopiedSeq {
				return nil
			}
			err := r.visit(r.parts[c.Table.ID], c)
			if err == nil {
				cursor.CopiedSeq = c.Seq
				cursor.CopiedRows++
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	for id, piece := range due {
		cursor := r.cursors[id]
		if cursor.CopiedRows != piece.Rows {
			return fmt.Errorf(
				"the copy of %s has %d rows, but its end marker says %d: %w",
				r.parts[id].Name,
				cursor.CopiedRows,
				piece.Rows,
				ErrInconsistent,
			)
		}
		*cursor = Cursor{Pieces: cursor.Pieces + 1, Seq: cursor.Seq}
	}
	return nil
}

// changes visits each part's changes up to its next piece, or else to the cut.
func (r replay) changes(ctx context.Context, shownID int64, cut Cut) error {
	limits := map[int64]int64{}
	first := int64(math.MaxInt64)
	last := int64(0)
	for id := range r.parts {
		limits[id] = cut.Seq
		if piece, found := r.nextPiece(id); found {
			limits[id] = piece.FromSeq - 1
		}
		first = min(first, r.cursors[id].Seq+1)
		last = max(last, limits[id])
	}
	var reached int64
	err := r.scan(ctx, shownID, first, last, func(c *change.Change) (err error) {
		if id := c.Table.ID; c.CopyID == 0 && c.Seq <= limits[id] && c.Seq > r.cursors[id].Seq {
			err = r.visit(r.parts[id], c)
		}
		reached = c.Seq - 1
		return err
	})
	if err == nil {
		reached = last
	}
	for id, limit := range limits {
		r.cursors[id].Seq = max(r.cursors[id].Seq, min(reached, limit))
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
	mode := part.Base.ModeOf(c)
	if w := f.windows[part]; f.size >= windowSize || w != nil && (w.Mode != mode || !w.Takes(c)) {
		if err := f.Flush(); err != nil {
			return err
		}
	}
	if f.windows == nil {
		f.windows = map[*Part]*Window{}
	}
	w := f.windows[part]
	if w == nil {
		w = f.Open(part)
		w.Mode, f.windows[part] = mode, w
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
	f.size = 0
	clear(f.windows)
	return nil
}
