package removal

import (
	"fmt"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mongodoc"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/manifests"
)

// Apply reports whether a change is left out. From one that stays, it takes the values that the erasure blanks.
func (f Filter) Apply(c *change.Change) (leftOut bool) {
	if f.LeavesOut(c) {
		return true
	}
	if f.request == nil {
		return false
	}
	for _, blank := range f.request.Tables[manifests.TableOf(c)].Blanks {
		if blank.Seqs.Has(c.Seq) {
			takeOut(c, blank)
		}
	}
	return false
}

// takeOut moves no pair, so that doing it again changes nothing.
func takeOut(c *change.Change, blank request.Blank) {
	i := blank.Index
	switch {
	case blank.Part == request.ContextValue && i < len(c.Context):
		c.Context[i].Value = request.Erased
	case blank.Part == request.ContextKey && i < len(c.Context):
		// The keys of a map must differ.
		c.Context[i].Key = fmt.Sprint(request.Erased, i)
	case blank.Part == request.SourceValue && i < len(c.Source):
		c.Source[i].Value = request.Erased
	case blank.Part == request.Detail && i < len(c.Details) && change.IsMarkerText(c.Details[i].Key):
		c.Details[i].Value = request.Erased
	case blank.Part == request.Column && c.Op.IsRow():
		setNull := func([]byte) change.Value { return change.Value{Presence: change.Null} }
		replaceValues(c, c.Table.ColumnIndex(int32(i)), setNull)
	case blank.Part == request.Field && c.Op.IsRow():
		remove := func(document []byte) change.Value { return change.Text(mongodoc.Without(document, blank.Field)) }
		for _, position := range c.Table.FindColumns(mongodoc.DocumentColumn) {
			replaceValues(c, position, remove)
		}
	}
}

// replaceValues replaces the value at a position of the old and the new row, where there is one.
func replaceValues(c *change.Change, position int, replace func([]byte) change.Value) {
	for _, image := range [...]change.Row{c.Before, c.After} {
		if position >= 0 && position < len(image) && image[position].Presence == change.Present {
			image[position] = replace(image[position].Text)
		}
	}
}
