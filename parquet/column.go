package parquet

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/bits"
	"slices"

	pq "github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/bloom"
	"github.com/parquet-go/parquet-go/encoding/rle"
	"github.com/parquet-go/parquet-go/format"
)

// maxDictionary is in bytes. Behind it, the rest of a row group's values are PLAIN.
const maxDictionary = 128 << 10

// column gathers one leaf's values in the open row group.
type column struct {
	leaf                         pq.LeafColumn
	kind                         pq.Kind
	maxRepetition, maxDefinition byte
	// bounded columns state their least and greatest value, and filtered ones have a bloom filter.
	bounded, filtered bool

	// The open page has count entries. Their values are indexes while the dictionary is open, and otherwise plain.
	count                    int
	repetitions, definitions []byte
	indexes                  []int32
	plain                    values
	dictionary               *valueDictionary

	pages        []*page
	lower, upper pq.Value
	hashes       []uint64
}

// values are laid out as the library's encodings take them. Offsets has where each byte array ends, behind a 0.
type values struct {
	data    []byte
	offsets []uint32
	count   int
}

func (v *values) addBytes(content []byte) {
	v.count++
	if v.count == 1 {
		v.offsets = append(v.offsets, 0)
	}
	v.data = append(v.data, content...)
	v.offsets = append(v.offsets, uint32(len(v.data)))
}

func (v *values) reset() { *v = values{data: v.data[:0], offsets: v.offsets[:0]} }

func newColumn(leaf pq.LeafColumn) column {
	c := column{
		leaf:          leaf,
		kind:          leaf.Node.Type().Kind(),
		maxRepetition: byte(leaf.MaxRepetitionLevel),
		maxDefinition: byte(leaf.MaxDefinitionLevel),
	}
	if leaf.Node.Encoding() == &pq.RLEDictionary {
		c.dictionary = &valueDictionary{positions: map[string]int32{}}
	}
	return c
}

// skip adds an entry with no value: a NULL, or an empty list.
func (c *column) skip(repetition, definition byte) {
	c.count++
	if c.maxRepetition > 0 {
		c.repetitions = append(c.repetitions, repetition)
	}
	if c.maxDefinition > 0 {
		c.definitions = append(c.definitions, definition)
	}
}

func (c *column) addBytes(content []byte, repetition byte) {
	c.skip(repetition, c.maxDefinition)
	if c.indexed() {
		c.indexes = append(c.indexes, c.dictionary.indexOf(content))
	} else {
		c.plain.addBytes(content)
	}
}

func (c *column) addInt64(n int64) {
	c.skip(0, c.maxDefinition)
	c.plain.data = binary.LittleEndian.AppendUint64(c.plain.data, uint64(n))
	c.plain.count++
}

// add takes a value of any kind.
func (c *column) add(value pq.Value, repetition byte) {
	switch v := &c.plain; c.kind {
	case pq.ByteArray:
		c.addBytes(value.ByteArray(), repetition)
		return
	case pq.Boolean:
		if v.count%8 == 0 {
			v.data = append(v.data, 0)
		}
		v.data[v.count/8] |= value.Byte() << (v.count % 8)
	default:
		v.data = value.AppendBytes(v.data)
	}
	c.plain.count++
	c.skip(repetition, c.maxDefinition)
}

func (c *column) indexed() bool { return c.dictionary != nil && !c.dictionary.closed }

// full reports whether the open page should end.
func (c *column) full(pageSize int) bool {
	return c.count+4*(len(c.indexes)+len(c.plain.offsets))+len(c.plain.data) >= pageSize ||
		c.indexed() && len(c.dictionary.data) > maxDictionary
}

// endPage encodes the open page as one of version 1, and passes it on.
func (c *column) endPage(to *compressor) error {
	if c.count == 0 {
		return nil
	}
	header := format.DataPageHeader{
		NumValues:               int32(c.count),
		Encoding:                format.Plain,
		RepetitionLevelEncoding: format.RLE,
		DefinitionLevelEncoding: format.RLE,
	}
	header.Statistics.NullCount = int64(c.count - c.plain.count - len(c.indexes))
	body := to.buffer()
	errs := [3]error{}
	body, errs[0] = appendLevels(body, &to.scratch, c.repetitions, c.maxRepetition)
	body, errs[1] = appendLevels(body, &to.scratch, c.definitions, c.maxDefinition)
	if len(c.indexes) > 0 {
		header.Encoding = format.RLEDictionary
		to.scratch, errs[2] = pq.RLEDictionary.EncodeInt32(to.scratch, c.indexes)
		body = append(body, to.scratch...)
		c.dictionary.closed = len(c.dictionary.data) > maxDictionary
	} else {
		body = c.appendPlain(body, &c.plain)
	}
	p := &page{header: format.PageHeader{Type: format.DataPage}}
	p.header.DataPageHeader.V = header
	p.header.DataPageHeader.Valid = true
	c.pages = append(c.pages, p)
	c.count = 0
	c.repetitions = c.repetitions[:0]
	c.definitions = c.definitions[:0]
	c.indexes = c.indexes[:0]
	c.plain.reset()
	c.plain.data = reusable(c.plain.data)
	to.compress(p, body)
	return errors.Join(errs[:]...)
}

// endChunk ends the open page, and puts the dictionary's first.
func (c *column) endChunk(to *compressor) error {
	err := c.endPage(to)
	if d := c.dictionary; d != nil && d.count > 0 {
		p := &page{header: format.PageHeader{Type: format.DictionaryPage}}
		p.header.DictionaryPageHeader.V = format.DictionaryPageHeader{NumValues: int32(d.count), Encoding: format.Plain}
		p.header.DictionaryPageHeader.Valid = true
		c.pages = slices.Insert(c.pages, 0, p)
		to.compress(p, c.appendPlain(to.buffer(), &d.values))
		*d = valueDictionary{positions: map[string]int32{}}
	}
	return err
}

func appendLevels(body []byte, scratch *[]byte, levels []byte, highest byte) (_ []byte, err error) {
	if highest == 0 {
		return body, nil
	}
	*scratch, err = (&rle.Encoding{BitWidth: bits.Len8(highest)}).EncodeLevels(*scratch, levels)
	return append(binary.LittleEndian.AppendUint32(body, uint32(len(*scratch))), *scratch...), err
}

// appendPlain also takes the values into the bounds and the bloom filter.
func (c *column) appendPlain(body []byte, v *values) []byte {
	if v.count == 0 {
		return body
	}
	if c.bounded {
		c.widenBounds(v)
	}
	if c.kind != pq.ByteArray {
		for i, size := 0, len(v.data)/v.count; c.filtered && i < v.count; i++ {
			c.hashes = append(c.hashes, bloom.XXH64{}.Sum64(v.data[i*size:][:size]))
		}
		return append(body, v.data...)
	}
	body = slices.Grow(body, len(v.data)+4*v.count)
	for i, end := range v.offsets[1:] {
		content := v.data[v.offsets[i]:end]
		body = append(binary.LittleEndian.AppendUint32(body, uint32(len(content))), content...)
		if c.filtered {
			c.hashes = append(c.hashes, bloom.XXH64{}.Sum64(content))
		}
	}
	return body
}

func (c *column) widenBounds(v *values) {
	// One byte too many is enough to have a bound left out.
	keep := func(value pq.Value) pq.Value {
		if c.kind == pq.ByteArray {
			value = pq.ByteArrayValue(value.ByteArray()[:min(len(value.ByteArray()), maxBoundBytes+1)])
		}
		return value.Clone()
	}
	t := c.leaf.Node.Type()
	lower, upper, _ := t.NewPage(0, v.count, t.NewValues(v.data, v.offsets)).Bounds()
	if c.lower.IsNull() || t.Compare(lower, c.lower) < 0 {
		c.lower = keep(lower)
	}
	if c.upper.IsNull() || t.Compare(upper, c.upper) > 0 {
		c.upper = keep(upper)
	}
}

// valueDictionary numbers a column's different values.
type valueDictionary struct {
	values
	positions map[string]int32
	// followers has the index that last came after each. Runs and a map's keys then need no look-up.
	followers []int32
	last      int32
	closed    bool
}

func (d *valueDictionary) indexOf(content []byte) int32 {
	if d.count > 0 {
		if guess := d.followers[d.last]; bytes.Equal(content, d.data[d.offsets[guess]:d.offsets[guess+1]]) {
			d.last = guess
			return guess
		}
	}
	index, found := d.positions[string(content)]
	if !found {
		index = int32(d.count)
		d.followers = append(d.followers, index)
		if len(content) <= maxDictionary {
			d.positions[string(content)] = index
		}
		d.addBytes(content)
	}
	d.followers[d.last] = index
	d.last = index
	return index
}
