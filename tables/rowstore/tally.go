package rowstore

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/cockroachdb/pebble/v2"
)

// maxSides is how many sets of rows a Tally can compare.
const maxSides = 3

// Tally compares up to three sets of rows by key, on disk. The sets are called sides, and numbered from 0.
//
// Each row is an entry whose key is the row's key, its side and a serial number, so the rows of one key sort together.
type Tally struct {
	store    *Store
	keyspace keyspace
	serial   uint64
	// entryKey is reused for each row.
	entryKey []byte
}

// tallySuffixBytes is the size of the side and the serial number at the end of an entry's key.
const tallySuffixBytes = 1 + 8

// Match is what the sides have under one key.
type Match struct {
	Key []byte
	// Rows counts each side's rows.
	Rows [maxSides]int64
	// Digests has the digest of each side's first row.
	Digests [maxSides][]byte
	// SameDigest means that all rows, of all sides, have the same digest.
	SameDigest bool
}

// NewTally returns an empty tally.
func (s *Store) NewTally() *Tally {
	return &Tally{store: s, keyspace: s.newKeyspace()}
}

// Add counts a row. Its digest is whatever the caller compares rows by. No key may be a prefix of another.
func (t *Tally) Add(side byte, key, digest []byte) error {
	t.serial++
	t.entryKey = append(t.entryKey[:0], t.keyspace...)
	t.entryKey = append(t.entryKey, key...)
	t.entryKey = append(t.entryKey, side)
	t.entryKey = binary.BigEndian.AppendUint64(t.entryKey, t.serial)
	return t.store.put(t.entryKey, digest, 1)
}

// Drain visits the keys in order, and leaves the tally empty.
func (t *Tally) Drain(visit func(Match) error) error {
	if err := t.store.commit(); err != nil {
		return err
	}
	return t.store.consume(t.keyspace, func(entries *pebble.Iterator) error {
		for entries.Valid() {
			if err := visit(t.nextMatch(entries)); err != nil {
				return err
			}
		}
		return nil
	})
}

// nextMatch reads all entries with the key of the present one.
func (t *Tally) nextMatch(entries *pebble.Iterator) Match {
	firstKey, _ := t.splitKey(entries.Key())
	firstValue := slices.Clone(entries.Value())
	match := Match{Key: slices.Clone(firstKey), SameDigest: true}

	for ; entries.Valid(); entries.Next() {
		key, side := t.splitKey(entries.Key())
		if !bytes.Equal(key, match.Key) {
			break
		}
		match.Rows[side]++
		if match.Rows[side] == 1 {
			digest, _ := splitValue(entries.Value())
			match.Digests[side] = slices.Clone(digest)
		}
		if !bytes.Equal(entries.Value(), firstValue) {
			match.SameDigest = false
		}
	}
	return match
}

func (t *Tally) splitKey(entryKey []byte) (key []byte, side byte) {
	suffix := len(entryKey) - tallySuffixBytes
	return entryKey[len(t.keyspace):suffix], entryKey[suffix]
}
