package state

import "github.com/waltrail/waltrail/internal/change"

// Base is where a part's state starts, and the copied rows that go into it.
type Base struct {
	// FromSeq is the first change to apply. It is 0 if there is no base.
	FromSeq int64
	// CopyID is the copy's first piece, or 0 if the part was empty at FromSeq.
	CopyID int64
	// WholeSeq is the first change before which the part has all of its rows.
	WholeSeq int64
	// Pieces are those of the copy, and then the repairs.
	Pieces []Piece
}

// Piece is the rows from one snapshot. They apply just before change FromSeq, and replace any with their keys.
type Piece struct {
	FromSeq int64
	// It has Rows rows between its markers at CopyID and EndSeq, in the history of table ShownID.
	CopyID, EndSeq, Rows, ShownID int64
}

func (b Base) last() Piece {
	if len(b.Pieces) == 0 {
		return Piece{FromSeq: b.FromSeq}
	}
	return b.Pieces[len(b.Pieces)-1]
}

// Mode says how far a change can rely on the rows before it.
type Mode int

const (
	// Exact changes must fit.
	Exact Mode = iota
	// Overlay changes need not, since a piece corrects the rows afterwards. A new row replaces any with its key.
	Overlay
	// Partial is Overlay while rows are still to be copied.
	Partial
)

// ModeOf returns the mode of a change that Replay visits.
func (b Base) ModeOf(c *change.Change) Mode {
	switch {
	case c.CopyID != 0 && c.CopyID == b.CopyID:
		return Exact
	case c.CopyID == 0 && c.Seq < b.WholeSeq:
		return Partial
	case c.CopyID != 0, c.Seq < b.last().FromSeq, c.Table.Upsert:
		return Overlay
	}
	return Exact
}
