package change

import (
	"bytes"
	"math/big"
	"slices"
	"strings"
)

// A RangeDelete has these in its Source. The bounds are two brackets, of which a round one leaves its end out. The order has an entry for each key column.
const (
	BoundsKey = "bounds"
	OrderKey  = "order"

	ByText     = "text"
	ByNumber   = "number"
	Descending = " desc"
)

// Range is what a RangeDelete covers.
type Range struct {
	first, last [][]byte
	bounds      string
	order       []string
}

// NewRange copies from a RangeDelete or a Delete.
func NewRange(c *Change) Range {
	r := Range{bounds: "[]"}
	for _, pair := range c.Source {
		switch pair.Key {
		case BoundsKey:
			r.bounds = pair.Value
		case OrderKey:
			r.order = strings.Split(pair.Value, ",")
		}
	}
	leading := func(row Row) (texts [][]byte) {
		for _, id := range c.Table.Key {
			if len(row) == 0 || row[c.Table.Position(id)].Presence != Present {
				break
			}
			texts = append(texts, bytes.Clone(row[c.Table.Position(id)].Text))
		}
		return texts
	}
	r.first, r.last = leading(c.Before), leading(c.After)
	if c.Op == Delete {
		r.last = r.first
	}
	return r
}

// Covers takes a row's key values. A row with a NULL among those that a bound has is outside.
func (r Range) Covers(key Row) bool {
	if size := max(
		len(r.first),
		len(r.last),
	); size > len(key) ||
		slices.ContainsFunc(key[:size], func(v Value) bool { return v.Presence != Present }) {
		return false
	}
	first := r.compare(key, r.first)
	last := r.compare(key, r.last)
	return (first > 0 || first == 0 && strings.HasPrefix(r.bounds, "[")) &&
		(last < 0 || last == 0 && strings.HasSuffix(r.bounds, "]"))
}

func (r Range) compare(key Row, bound [][]byte) int {
	for i, text := range bound {
		order := ByText
		result := bytes.Compare(key[i].Text, text)
		if i < len(r.order) {
			order = r.order[i]
		}
		if result != 0 && strings.HasPrefix(order, ByNumber) {
			a, _, _ := big.ParseFloat(string(key[i].Text), 10, 512, big.ToNearestEven)
			if b, _, _ := big.ParseFloat(string(text), 10, 512, big.ToNearestEven); a != nil && b != nil {
				result = a.Cmp(b)
			}
		}
		if strings.HasSuffix(order, Descending) {
			result = -result
		}
		if result != 0 {
			return result
		}
	}
	return 0
}
