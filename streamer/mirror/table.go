package mirror

// After a table's prefix, a key of the database is one of two kinds:
//
//	rowTag, the row's key                       -> count, seq, the row's digests, its values
//	indexTag, a digest, entryTag, the row's key -> nothing
//
// A digest is the hash of an index's number and a value.

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/waltrail/waltrail/internal/change"
)

const (
	rowTag   = 0
	indexTag = 1
	entryTag = 0

	digestSize = 16
	// longKey is the size from which a row's key is hashed. Shorter ones keep the rows of a copy in order.
	longKey = 48
	// pageRows is how many rows Each looks up at once.
	pageRows = 512
)

// Table is the mirror of one table.
type Table struct {
	store   *Store
	prefix  []byte
	indexes []Index
	// keyPositions has the columns that identify a row. Unless the table is keyed, those are all.
	keyPositions []int
	keyed        bool
}

// Row is Count equal rows.
type Row struct {
	Key    string
	Values change.Row
	Count  int64
	// Seq is that of the change that wrote them.
	Seq int64

	// digests has one for each index in which the row has a value.
	digests []byte
}

// Key returns what identifies a row in the table.
func (t *Table) Key(values change.Row) string {
	var key []byte
	for _, position := range t.keyPositions {
		key = change.AppendRow(key, values[position:position+1])
	}
	if len(key) < longKey {
		return string(key)
	}
	// No short key starts with a zero.
	hash := sha256.Sum256(key)
	return "\x00" + string(hash[:])
}

// Apply carries out a change. A new row replaces any with its key, and an old one need not be there.
func (t *Table) Apply(c *change.Change) error {
	if c.Op == change.Truncate {
		return t.Clear()
	}
	isAbsent := func(v change.Value) bool { return v.Presence == change.Absent }
	if slices.ContainsFunc(c.After, isAbsent) {
		return errors.New("a change has only a part of its row")
	}
	if !t.keyed && slices.EqualFunc(c.Before, c.After, change.Value.Equal) {
		return nil
	}
	// Pebble would wait for ever for a disk that is full.
	if err := t.store.Err(); err != nil {
		return err
	}

	batch := t.store.db.NewBatch()
	defer batch.Close()
	if len(c.Before) > 0 {
		if err := t.remove(batch, t.Key(c.Before)); err != nil {
			return err
		}
	}
	if len(c.After) > 0 {
		if err := t.add(batch, c.After, c.Seq); err != nil {
			return err
		}
	}
	return batch.Commit(pebble.NoSync)
}

// Has reports whether there is a row with the key of some values.
func (t *Table) Has(values change.Row) (bool, error) {
	row, err := t.Get(t.Key(values))
	return row.Count > 0, err
}

// Clear removes every row.
func (t *Table) Clear() error {
	if err := t.store.Err(); err != nil {
		return err
	}
	return t.store.db.DeleteRange(t.prefix, slices.Concat(t.prefix, []byte{indexTag + 1}), pebble.NoSync)
}

// Each visits the rows that have a value in an index. The visitor may change the table: each row is read as its turn
// comes, and left out if it no longer has the value.
func (t *Table) Each(index int, value []byte, visit func(Row) error) error {
	digest := t.digest(index, value)
	start := t.entryKey(digest, "")
	end := slices.Clone(start)
	end[len(end)-1]++

	for from := start; ; {
		entries, err := t.store.keysFrom(from, end, pageRows)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			if err := t.visitIfIndexed(string(entry[len(start):]), digest, visit); err != nil {
				return err
			}
		}
		if len(entries) < pageRows {
			return nil
		}
		from = slices.Concat(entries[pageRows-1], []byte{0})
	}
}

func (t *Table) visitIfIndexed(key string, digest []byte, visit func(Row) error) error {
	row, err := t.Get(key)
	if err != nil || !bytes.Contains(row.digests, digest) {
		return err
	}
	return visit(row)
}

func (t *Table) remove(batch *pebble.Batch, key string) error {
	row, err := t.Get(key)
	if err != nil || row.Count == 0 {
		return err
	}
	row.Count--
	if row.Count > 0 {
		return t.write(batch, row)
	}
	return errors.Join(t.unindex(batch, row), batch.Delete(t.rowKey(key), nil))
}

func (t *Table) add(batch *pebble.Batch, values change.Row, seq int64) error {
	row := Row{Key: t.Key(values), Values: values, Count: 1, Seq: seq}
	earlier, err := t.Get(row.Key)
	if err != nil {
		return err
	}
	if !t.keyed {
		row.Count += earlier.Count
	}
	if err := t.unindex(batch, earlier); err != nil {
		return err
	}

	for i, index := range t.indexes {
		value := index(values)
		if value == nil {
			continue
		}
		digest := t.digest(i, value)
		row.digests = append(row.digests, digest...)
		if err := batch.Set(t.entryKey(digest, row.Key), nil, nil); err != nil {
			return err
		}
	}
	return t.write(batch, row)
}

func (t *Table) unindex(batch *pebble.Batch, row Row) error {
	for digest := range slices.Chunk(row.digests, digestSize) {
		if err := batch.Delete(t.entryKey(digest, row.Key), nil); err != nil {
			return err
		}
	}
	return nil
}

func (t *Table) write(batch *pebble.Batch, row Row) error {
	encoded := binary.AppendUvarint(nil, uint64(row.Count))
	encoded = binary.AppendUvarint(encoded, uint64(row.Seq))
	encoded = binary.AppendUvarint(encoded, uint64(len(row.digests)))
	encoded = append(encoded, row.digests...)
	encoded = change.AppendRow(encoded, row.Values)
	return batch.Set(t.rowKey(row.Key), encoded, nil)
}

// Get returns the row with a key. Its Count is 0 if there is none.
func (t *Table) Get(key string) (Row, error) {
	encoded, err := t.store.get(t.rowKey(key))
	if encoded == nil {
		return Row{}, err
	}
	number := func() int64 {
		n, size := binary.Uvarint(encoded)
		encoded = encoded[size:]
		return int64(n)
	}

	row := Row{Key: key}
	row.Count = number()
	row.Seq = number()
	size := number()
	row.digests = encoded[:size]
	row.Values, _ = change.ReadRow(encoded[size:], nil)
	return row, err
}

func (t *Table) rowKey(key string) []byte {
	return slices.Concat(t.prefix, []byte{rowTag}, []byte(key))
}

func (t *Table) entryKey(digest []byte, key string) []byte {
	return slices.Concat(t.prefix, []byte{indexTag}, digest, []byte{entryTag}, []byte(key))
}

func (t *Table) digest(index int, value []byte) []byte {
	input := binary.AppendUvarint([]byte(t.store.salt), uint64(index))
	hash := sha256.Sum256(append(input, value...))
	return hash[:digestSize]
}
