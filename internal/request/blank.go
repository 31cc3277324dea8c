package request

import "slices"

// Erased stands in place of a text that an erasure has blanked.
const Erased = "[erased]"

// Part is a kind of place in a change that holds a value.
type Part string

// The parts. For the first four, Blank.Index is the position of a pair in the change's map of that name.
const (
	ContextValue Part = "context"
	ContextKey   Part = "context-key"
	SourceValue  Part = "source"
	// Detail is a text of a marker, such as its DDL.
	Detail Part = "details"
	// Column is a column of the old and the new row. Blank.Index is its id.
	Column Part = "column"
	// Field is a field inside a MongoDB document. Blank.Field is its path.
	Field Part = "field"
)

// Blank asks for one value to be taken out of some changes, which otherwise stay. A column becomes NULL, a field is
// removed, and any other text becomes Erased.
type Blank struct {
	Part  Part   `json:"part"`
	Index int    `json:"index,omitempty"`
	Field string `json:"field,omitempty"`
	// Seqs may include changes that have no such value.
	Seqs Seqs `json:"seqs"`
}

// isKnown is false for a part from a newer release, which this one would leave in place.
func (p Part) isKnown() bool {
	return slices.Contains([]Part{ContextValue, ContextKey, SourceValue, Detail, Column, Field}, p)
}
