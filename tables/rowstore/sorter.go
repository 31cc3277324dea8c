package rowstore

import (
	"encoding/binary"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/tables/state"
)

// Sorter puts changes in order of seq.
type Sorter struct {
	store   *Store
	shelf   *shelf
	encoded []byte
}

// NewSorter returns an empty sorter.
func (s *Store) NewSorter() *Sorter { return &Sorter{store: s, shelf: s.newShelf(nil, false)} }

// Add takes a change.
func (s *Sorter) Add(c *change.Change) error {
	s.encoded = change.AppendChange(s.encoded[:0], c)
	return s.store.put(binary.BigEndian.AppendUint64(slices.Clip(s.shelf.prefix), uint64(c.Seq)), s.encoded, 1)
}

// Drain visits the changes, and then drops them.
func (s *Sorter) Drain(visit func(*change.Change) error) error {
	if err := s.store.commit(); err != nil {
		return err
	}
	var c change.Change
	return s.store.drain(s.shelf, func(encoded state.Row, _ int64) error {
		change.ReadChange(encoded, s.store.view.Descriptions.Describe, &c)
		return visit(&c)
	})
}
