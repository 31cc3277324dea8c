package rowstore

import (
	"encoding/binary"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
)

// Sorter puts changes in order of seq, on disk.
type Sorter struct {
	store    *Store
	keyspace keyspace
	// encoded is reused for each change.
	encoded []byte
}

// NewSorter returns an empty sorter.
func (s *Store) NewSorter() *Sorter {
	return &Sorter{store: s, keyspace: s.newKeyspace()}
}

// Add stores a copy of a change.
func (s *Sorter) Add(c *change.Change) error {
	key := binary.BigEndian.AppendUint64(slices.Clip(s.keyspace), uint64(c.Seq))
	s.encoded = change.AppendChange(s.encoded[:0], c)
	return s.store.put(key, s.encoded, 1)
}

// Drain visits the changes in order, and leaves the sorter empty.
func (s *Sorter) Drain(visit func(*change.Change) error) error {
	if err := s.store.commit(); err != nil {
		return err
	}
	var c change.Change
	return s.store.drain(s.keyspace, func(encoded []byte, _ int64) error {
		change.ReadChange(encoded, s.store.view.TableSchemas.TableSchema, &c)
		return visit(&c)
	})
}
