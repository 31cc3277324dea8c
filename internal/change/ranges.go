package change

import (
	"bytes"
	"math/big"
	"strings"
)

// The keys that a RangeDelete has in its Source.
const (
	// BoundsKey has two brackets, such as "[)". A square one includes its end of the range, and a round one does not.
	BoundsKey = "bounds"
	// OrderKey has the sort order of each key column, separated by commas, such as "text,number desc".
	OrderKey = "order"
)

// ExpiresPrefix and a column's name are the key under which a mutation's Source says when that cell's TTL ends, in
// microseconds since 1970.
const ExpiresPrefix = "expires."

// A column's sort order is ByText or ByNumber, perhaps followed by Descending.
const (
	ByText     = "text"
	ByNumber   = "number"
	Descending = " desc"
)

// numberPrecision is in bits. Numbers are compared as floats, and this keeps those of up to 150 digits apart.
const numberPrecision = 512

// Range is the set of keys that a RangeDelete removes.
type Range struct {
	// first and last have the leading key values of each end. Any key that starts with them lies on that end.
	first, last [][]byte
	brackets    string
	orders      []string
}

// NewRange returns the range of a RangeDelete or a Delete. It keeps none of the change's memory.
func NewRange(c *Change) Range {
	r := Range{
		first:    leadingKeyValues(c.Table, c.Before),
		last:     leadingKeyValues(c.Table, c.After),
		brackets: "[]",
	}
	if c.Op == Delete {
		r.last = r.first
	}
	for _, pair := range c.Source {
		switch pair.Key {
		case BoundsKey:
			r.brackets = pair.Value
		case OrderKey:
			r.orders = strings.Split(pair.Value, ",")
		}
	}
	return r
}

// leadingKeyValues copies a row's key values, up to the first that is NULL or absent.
func leadingKeyValues(table *Table, row Row) [][]byte {
	if len(row) == 0 {
		return nil
	}
	var texts [][]byte
	for _, id := range table.Key {
		value := row[table.ColumnIndex(id)]
		if value.Presence != Present {
			break
		}
		texts = append(texts, bytes.Clone(value.Text))
	}
	return texts
}

// Covers reports whether a key, given as its values in the key's order, is in the range.
// A key is outside if it has no value in a column that either end has.
func (r Range) Covers(key Row) bool {
	compared := max(len(r.first), len(r.last))
	if compared > len(key) {
		return false
	}
	for _, value := range key[:compared] {
		if value.Presence != Present {
			return false
		}
	}

	toFirst := r.compare(key, r.first)
	toLast := r.compare(key, r.last)
	afterStart := toFirst > 0 || toFirst == 0 && strings.HasPrefix(r.brackets, "[")
	beforeEnd := toLast < 0 || toLast == 0 && strings.HasSuffix(r.brackets, "]")
	return afterStart && beforeEnd
}

// compare orders a key against one end of the range, by the columns that the end has.
func (r Range) compare(key Row, end [][]byte) int {
	for i, text := range end {
		order := ByText
		if i < len(r.orders) {
			order = r.orders[i]
		}
		if result := compareValues(key[i].Text, text, order); result != 0 {
			return result
		}
	}
	return 0
}

// compareValues orders two values of a column. Under ByNumber, text that is no number is still compared as text.
func compareValues(a, b []byte, order string) int {
	result := bytes.Compare(a, b)
	if result != 0 && strings.HasPrefix(order, ByNumber) {
		numberA := parseNumber(a)
		numberB := parseNumber(b)
		if numberA != nil && numberB != nil {
			result = numberA.Cmp(numberB)
		}
	}
	if strings.HasSuffix(order, Descending) {
		return -result
	}
	return result
}

// parseNumber returns nil for text that is no number.
func parseNumber(text []byte) *big.Float {
	number, _, _ := big.ParseFloat(string(text), 10, numberPrecision, big.ToNearestEven)
	return number
}
