package parquet

// A history field's type follows from its column's declaration, and sealed files never change. If values arrive that
// this type cannot hold, history keeps them in _exact, and the field moves: what is derived from history, in the
// warehouse and in query, gives it another type.

import (
	"maps"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/pgtext"
)

const (
	// scaleStep rounds a moved decimal's scale up, so that it seldom has to move again.
	scaleStep = 6
	// sumDigits are left free for sums, in a decimal that has to round anyway.
	sumDigits = 4
	// A double gives back any number of exactDoubleDigits digits, and reaches maxDoubleExponent digits from the point.
	exactDoubleDigits = 15
	maxDoubleExponent = 307
	// movedIDStep is the distance between the ids that one field has under its different types.
	movedIDStep = 1_000_000
)

// MayMove reports whether a field of this type can meet values that it does not hold.
func MayMove(t change.Type) bool { return t.Kind == change.Decimal || t.List }

// Move is the type that a field has outside history.
type Move struct {
	Type change.Type `json:"type"`
	// Integers means that the values are whole numbers, too long for a decimal. Some engines have a type for those.
	Integers bool `json:"integers,omitempty"`
}

// MoveFor returns the move that a field of type stored needs, if any. A key must keep different values apart.
func MoveFor(stored change.Type, needs Needs, isKey bool) (Move, bool) {
	if needs.Nested {
		return Move{Type: change.Type{Kind: change.String}}, true
	}
	if stored.Kind != change.Decimal {
		return Move{}, false
	}
	moved := numberType(stored, needs, isKey)
	moved.List = stored.List
	integers := needs.Scale == 0 && needs.Whole > pgtext.MaxPrecision && !needs.NotFinite
	return Move{Type: moved, Integers: integers}, moved != stored
}

// numberType returns the type that holds some numbers best: exactly if a numeric type can, and as text only if no
// numeric type will do. NaN and the infinities need a double, but finite numbers are not rounded for their sake.
func numberType(stored change.Type, needs Needs, isKey bool) change.Type {
	freeDigits := pgtext.MaxPrecision - needs.Whole
	decimal := func(scale int) change.Type {
		return change.Type{Kind: change.Decimal, Precision: pgtext.MaxPrecision, Scale: scale}
	}
	switch {
	case needs.NotFinite && needs.Whole+needs.Scale <= exactDoubleDigits:
		return change.Type{Kind: change.Float64}
	case isKey && (needs.NotFinite || needs.Scale > freeDigits):
		return change.Type{Kind: change.String}
	case needs.Whole <= stored.Precision-stored.Scale && needs.Scale <= stored.Scale:
		return stored
	case needs.Scale <= freeDigits:
		steps := (needs.Scale + scaleStep - 1) / scaleStep
		return decimal(min(steps*scaleStep, freeDigits))
	case needs.MinScale <= freeDigits:
		return decimal(max(needs.MinScale, freeDigits-sumDigits))
	case max(needs.Whole, needs.MinScale) <= maxDoubleExponent:
		return change.Type{Kind: change.Float64}
	}
	return change.Type{Kind: change.String}
}

// Moves has the moves of a table's fields, by their ids in history.
type Moves map[int32]Move

// id returns a field's id outside history. Iceberg lets no field change its type, so each type has an id of its own.
func (m Moves) id(historyID int32) int32 {
	move, moved := m[historyID]
	if !moved {
		return historyID
	}
	variant := 4 + int32(move.Type.Scale)
	switch {
	case move.Type.Kind == change.Float64:
		variant = 1
	case move.Type.Kind == change.String && move.Type.List:
		variant = 2
	case move.Type.Kind == change.String:
		variant = 3
	}
	return historyID + variant*movedIDStep
}

// Field returns a history field with the id and type that it has outside history.
func (m Moves) Field(field Field) Field {
	if move, moved := m[field.ID]; moved {
		field.ID = m.id(field.ID)
		field.Type = move.Type
	}
	return field
}

// Footer returns the footer of a file that has the moved fields in place of history's.
func (m Moves) Footer(footer HistoryFooter) HistoryFooter {
	footer.Fields = slices.Clone(footer.Fields)
	for i, field := range footer.Fields {
		footer.Fields[i] = m.Field(field)
	}
	footer.Key = m.ids(footer.Key)
	return footer
}

func (m Moves) ids(historyIDs []int32) []int32 {
	ids := slices.Clone(historyIDs)
	for i, id := range ids {
		ids[i] = m.id(id)
	}
	return ids
}

// Bindings returns the bindings by which such a file of a table is written and read.
func (m Moves) Bindings(history Bindings, table int64) Bindings {
	if len(m) == 0 {
		return history
	}
	bindings := maps.Clone(history)
	for schemaID, binding := range history {
		if binding.RootTable().ID != table {
			continue
		}
		moved := &Binding{Table: binding.Table, FieldIDs: m.ids(binding.FieldIDs)}
		for i, id := range binding.FieldIDs {
			moved.types = append(moved.types, m.Field(Field{ID: id, Type: binding.storedType(i)}).Type)
		}
		bindings[schemaID] = moved
	}
	return bindings
}
