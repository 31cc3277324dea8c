package parquet

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"

	pq "github.com/parquet-go/parquet-go"

	"github.com/waltrail/waltrail/internal/change"
)

// Bounds are the least and greatest value of a field, in the bytes that Parquet and Iceberg share:
// integers and times little-endian, strings as they are.
type Bounds struct {
	Lower, Upper []byte
}

// maxBound keeps Iceberg's manifests small.
const maxBound = 64

// hasBounds reports whether values of a type are compared here.
func hasBounds(t change.Type) bool {
	return !t.List &&
		slices.Contains(
			[]change.Kind{change.Int32, change.Int64, change.Date, change.Timestamp, change.TimestampTZ, change.String},
			t.Kind,
		)
}

// BoundInteger reads the bound of an integer or a time.
func BoundInteger(bound []byte) int64 {
	switch len(bound) {
	case 4:
		return int64(int32(binary.LittleEndian.Uint32(bound)))
	case 8:
		return int64(binary.LittleEndian.Uint64(bound))
	}
	return 0
}

func compareBounds(kind change.Kind, a, b []byte) int {
	if kind == change.String {
		return bytes.Compare(a, b)
	}
	return cmp.Compare(BoundInteger(a), BoundInteger(b))
}

// groupBounds reports false if they are unknown. Both are nil if every value is NULL.
func (t *Typed) groupBounds(group int, field int32) (Bounds, bool) {
	leaf, found := t.leaves[field]
	if !found {
		return Bounds{}, true
	}
	chunk := &t.file.Metadata().RowGroups[group].Columns[leaf].MetaData
	if chunk.Statistics.NullCount == chunk.NumValues {
		return Bounds{}, true
	}
	return Bounds{
			chunk.Statistics.MinValue,
			chunk.Statistics.MaxValue,
		}, chunk.Statistics.MinValue != nil &&
			chunk.Statistics.MaxValue != nil
}

// Bounds returns the file's bounds of those fields that have any.
func (t *Typed) Bounds(fields []Field) map[int32]Bounds {
	all := map[int32]Bounds{}
	for _, field := range fields {
		var whole Bounds
		known := hasBounds(field.Type)
		for group := 0; known && group < t.Groups(); group++ {
			var b Bounds
			if b, known = t.groupBounds(group, field.ID); b.Lower == nil {
				continue
			}
			if whole.Lower == nil || compareBounds(field.Type.Kind, b.Lower, whole.Lower) < 0 {
				whole.Lower = b.Lower
			}
			if whole.Upper == nil || compareBounds(field.Type.Kind, b.Upper, whole.Upper) > 0 {
				whole.Upper = b.Upper
			}
		}
		if known && whole.Lower != nil && max(len(whole.Lower), len(whole.Upper)) <= maxBound {
			all[field.ID] = Bounds{bytes.Clone(whole.Lower), bytes.Clone(whole.Upper)}
		}
	}
	return all
}

// Probe holds the values of one column that are looked for, to rule out files and row groups.
type Probe struct {
	Field int32
	codec codec
	// values are spelled as bounds. Useless is set once a value cannot be one.
	values  [][]byte
	useless bool
	sorted  bool
	arena   []byte
}

// A bloom filter is asked about so many values at most, since it would pass one of many anyway.
const maxBloomProbes = 200

// NewProbe returns an empty probe for the column at a position.
func NewProbe(binding *Binding, position int) *Probe {
	column := binding.Columns[position]
	stored := StoredType(column)
	p := &Probe{Field: binding.FieldIDs[position], codec: newCodec(column, stored), useless: !hasBounds(stored)}
	p.codec.physical = pq.Int64
	return p
}

// Add adds a value.
func (p *Probe) Add(value change.Value) {
	if p.useless = p.useless || value.Presence != change.Present || len(value.Text) > maxBoundBytes; p.useless {
		p.values = nil
		return
	}
	p.arena = p.arena[:0]
	typed := p.codec.parse(&p.arena, value.Text)
	p.values = append(p.values, typed.AppendBytes([]byte{}))
	p.sorted = false
	p.useless = typed.IsNull()
}

// within returns the values that lie in the bounds.
func (p *Probe) within(b Bounds) [][]byte {
	compare := func(a, b []byte) int { return compareBounds(p.codec.own.Kind, a, b) }
	if !p.sorted {
		slices.SortFunc(p.values, compare)
		p.values = slices.CompactFunc(p.values, bytes.Equal)
		p.sorted = true
	}
	first, _ := slices.BinarySearchFunc(p.values, b.Lower, compare)
	end, found := slices.BinarySearchFunc(p.values, b.Upper, compare)
	if found {
		end++
	}
	return p.values[first:max(first, end)]
}

// RulesOut reports whether a file with these bounds has none of the values.
func (p *Probe) RulesOut(bounds map[int32]Bounds) bool {
	b, known := bounds[p.Field]
	return !p.useless && known && len(p.within(b)) == 0
}

// RulesOut reports whether a row group has none of a probe's values.
func (t *Typed) RulesOut(group int, p *Probe) bool {
	b, known := t.groupBounds(group, p.Field)
	if p.useless || !known || b.Lower == nil {
		return !p.useless && known
	}
	candidates := p.within(b)
	if len(candidates) == 0 || len(candidates) > maxBloomProbes {
		return len(candidates) == 0
	}
	chunk := t.file.RowGroups()[group].ColumnChunks()[t.leaves[p.Field]]
	filter := chunk.BloomFilter()
	return filter != nil && !slices.ContainsFunc(candidates, func(candidate []byte) bool {
		found, err := filter.Check(valueOfBound(chunk.Type().Kind(), candidate))
		return found || err != nil
	})
}

func valueOfBound(kind pq.Kind, bound []byte) pq.Value {
	if kind == pq.ByteArray {
		return pq.ByteArrayValue(bound)
	}
	return (&codec{physical: kind}).integer(BoundInteger(bound))
}
