package parquet

import (
	"bytes"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/pgtext"
)

// doubleDigits is the most significant digits that a double tells apart.
const doubleDigits = 17

// Needs says what a type must offer to hold some values of a decimal or a list.
type Needs struct {
	// Whole and Scale are the most digits before and behind the point, less leading and trailing zeros.
	Whole int `json:"whole,omitempty"`
	Scale int `json:"scale,omitempty"`
	// MinScale is the least scale at which no number is rounded more than a double would round it.
	MinScale int `json:"min_scale,omitempty"`
	// NotFinite means that there is a NaN or an infinity.
	NotFinite bool `json:"not_finite,omitempty"`
	// Nested means that an array has several dimensions.
	Nested bool `json:"nested,omitempty"`
}

func (n *Needs) add(other Needs) {
	n.Whole = max(n.Whole, other.Whole)
	n.Scale = max(n.Scale, other.Scale)
	n.MinScale = max(n.MinScale, other.MinScale)
	n.NotFinite = n.NotFinite || other.NotFinite
	n.Nested = n.Nested || other.Nested
}

// needsOfNumber measures the text of a decimal.
func needsOfNumber(text []byte) Needs {
	text = bytes.TrimPrefix(text, []byte("-"))
	if string(text) == "NaN" || string(text) == "Infinity" {
		return Needs{NotFinite: true}
	}
	whole, fraction, _ := bytes.Cut(text, []byte("."))
	whole = bytes.TrimLeft(whole, "0")
	fraction = bytes.TrimRight(fraction, "0")

	doubleScale := max(0, doubleDigits-len(whole))
	if len(whole) == 0 {
		doubleScale += len(fraction) - len(bytes.TrimLeft(fraction, "0"))
	}
	return Needs{Whole: len(whole), Scale: len(fraction), MinScale: min(len(fraction), doubleScale)}
}

// needsOf measures a value of a column that MayMove.
func needsOf(t change.Type, text []byte) (needs Needs) {
	if !t.List {
		return needsOfNumber(text)
	}
	// Bounds, as in [0:1][0:1]={{1,2},{3,4}}, have no brace.
	_, elements, _ := bytes.Cut(text, []byte("{"))
	needs.Nested = bytes.HasPrefix(elements, []byte("{"))
	if t.Kind != change.Decimal || needs.Nested {
		return needs
	}
	pgtext.SplitArray(text, ',', func(element []byte, null bool) {
		if !null {
			needs.add(needsOfNumber(element))
		}
	})
	return needs
}

// FieldNeeds has Needs by field id. It leaves out those that are zero.
type FieldNeeds map[int32]Needs

// Add makes n cover the values of other too.
func (n FieldNeeds) Add(other FieldNeeds) {
	for id, needs := range other {
		n.addField(id, needs)
	}
}

func (n FieldNeeds) addField(id int32, needs Needs) {
	known := n[id]
	sum := known
	sum.add(needs)
	if sum != known {
		n[id] = sum
	}
}

// AddChange makes n cover the values that history stores in a change's fields.
func (n FieldNeeds) AddChange(bindings Bindings, c *change.Change) {
	if c.Op.IsRow() {
		n.addRow(bindings[c.Table.SchemaID], image(c))
	}
}

// AddFills makes n cover the values that a table schema's columns have in rows that are older than they are.
func (n FieldNeeds) AddFills(binding *Binding) {
	row := change.Row{}.Blank(len(binding.Columns))
	for i, column := range binding.Columns {
		if column.Fill != nil {
			row[i] = change.Text([]byte(*column.Fill))
		}
	}
	n.addRow(binding, row)
}

func (n FieldNeeds) addRow(binding *Binding, row change.Row) {
	for i := range row {
		column := &binding.Columns[i]
		if MayMove(column.Type) && column.Mask == "" && row[i].Presence == change.Present {
			n.addField(binding.FieldIDs[i], needsOf(column.Type, row[i].Text))
		}
	}
}

// Measure reads some of the file's fields, and returns their needs.
func (t *RowFile) Measure(bindings Bindings, want func(field int32) bool) (FieldNeeds, error) {
	needs := FieldNeeds{}
	for group := range t.Groups() {
		err := t.Scan(group, bindings, want, func(row *StoredRow) error {
			needs.addRow(bindings[row.Table.SchemaID], row.Values)
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return needs, nil
}

// HasExact reports whether any row may have an entry in _exact. If none has, every value fits its field.
func (t *RowFile) HasExact() bool {
	for group := range t.Groups() {
		if bounds, known := t.groupBounds(group, ExactField); !known || bounds.Lower != nil {
			return true
		}
	}
	return false
}
