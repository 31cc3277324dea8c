package succession

import (
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/manifests"
)

// Span is the part of a line that one table's history holds.
type Span struct {
	Table int64
	// Start is the marker with which the table took over, and End the one with which it gave way. Start is zero in a
	// line's first span, and End in its last.
	Start, End manifests.MarkerRecord
	// First and Last are the table's schemas at those two points.
	First, Last *change.Table
	// RefillLSN, unless 0, is the transaction that made the table in its predecessor's place. Its inserts only fill it.
	RefillLSN int64
}

// Covers reports whether a seq lies in the span.
func (s Span) Covers(seq int64) bool {
	return s.Start.Seq <= seq && (s.End.Seq == 0 || seq < s.End.Seq)
}

// Line is a table's past, oldest span first. Its last span is of the table itself, which is its head.
// A table's changes from outside its spans either filled it, or were made after it was put aside.
type Line []Span

// Of returns a table's line.
func (l *Lines) Of(table int64) Line {
	t := l.latest[table]
	if t == nil {
		return Line{{Table: table}}
	}

	var line Line
	var end manifests.MarkerRecord
	for {
		span := Span{Table: t.table, End: end, Last: t.last}
		for t.predecessor == nil && t.earlier != nil {
			t = t.earlier
		}
		span.First = t.first
		if t.predecessor == nil {
			line = append(line, span)
			slices.Reverse(line)
			return line
		}
		span.Start = t.start
		span.RefillLSN = t.refillLSN()
		line = append(line, span)

		// Where a swap is noticed late, the successor's marker may come first.
		end = t.predecessor.end
		if end.Seq == 0 || end.Seq > t.start.Seq {
			end = t.start
		}
		t = t.predecessor
	}
}

// Head returns the table whose line it is.
func (l Line) Head() int64 { return l[len(l)-1].Table }

// Tables returns the line's tables, each once, from the head back.
func (l Line) Tables() []int64 {
	var tables []int64
	for _, span := range slices.Backward(l) {
		if !slices.Contains(tables, span.Table) {
			tables = append(tables, span.Table)
		}
	}
	return tables
}

// Has reports whether a table has a span in the line.
func (l Line) Has(table int64) bool {
	return slices.ContainsFunc(l, func(s Span) bool { return s.Table == table })
}

// IsRefill reports whether a change to a table is an insert of its span's RefillLSN.
func (l Line) IsRefill(table int64, c *change.Change) bool {
	return c.Op == change.Insert && slices.ContainsFunc(l, func(s Span) bool {
		return s.Table == table && s.RefillLSN != 0 && s.RefillLSN == c.LSN
	})
}

// Covers reports whether a table's change with this seq is on the line.
func (l Line) Covers(table, seq int64) bool {
	return slices.ContainsFunc(l, func(s Span) bool { return s.Table == table && s.Covers(seq) })
}
