package rowstore

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/cockroachdb/pebble/v2"
)

// Tally pairs up the rows of up to three sides, from 0, by key.
type Tally struct {
	store *Store
	shelf *shelf
	added uint64
	key   []byte
}

// Match is what the sides have under a key.
type Match struct {
	Key  []byte
	Rows [3]int64
	// Digests has one of each side's.
	Digests [3][]byte
	// Alike means that all of those rows have one digest.
	Alike bool
}

// NewTally returns an empty tally.
func (s *Store) NewTally() *Tally { return &Tally{store: s, shelf: s.newShelf(nil, false)} }

// Add counts a row. No key may be the start of another.
func (t *Tally) Add(side byte, key, digest []byte) error {
	t.added++
	t.key = binary.BigEndian.AppendUint64(append(append(append(t.key[:0], t.shelf.prefix...), key...), side), t.added)
	return t.store.put(t.key, digest, 1)
}

// Drain visits each key, and then drops them.
func (t *Tally) Drain(visit func(Match) error) error {
	if err := t.store.commit(); err != nil {
		return err
	}
	entries, err := t.store.db.NewIter(&pebble.IterOptions{LowerBound: t.shelf.prefix, UpperBound: t.shelf.end()})
	if err != nil {
		return err
	}
	keyOf := func() []byte { return entries.Key()[len(t.shelf.prefix) : len(entries.Key())-9] }
	for entries.First(); entries.Valid() && err == nil; {
		match := Match{Key: slices.Clone(keyOf()), Alike: true}
		digest := slices.Clone(entries.Value())
		for ; entries.Valid() && bytes.Equal(keyOf(), match.Key); entries.Next() {
			side := entries.Key()[len(entries.Key())-9]
			match.Rows[side]++
			if match.Rows[side] == 1 {
				// A value starts with its count, which is 1.
				match.Digests[side] = slices.Clone(entries.Value()[1:])
			}
			match.Alike = match.Alike && bytes.Equal(entries.Value(), digest)
		}
		err = visit(match)
	}
	return errors.Join(err, entries.Close(), t.store.drop(t.shelf))
}
