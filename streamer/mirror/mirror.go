// Package mirror keeps a table's archived rows on disk, and finds them by the value of a foreign key. Package capture
// works out with it what a cascade or a partial update has done.
//
// Its main type, Table, lives in a Store, a temporary Pebble database.
//
// A mirror is only a cache of the archive. It has the rows as the archive has them, so no masked value gets into it.
package mirror

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/store"
)

// Store is a temporary database of mirrors.
type Store struct {
	db           *pebble.DB
	removeFolder func()
	// salt is in every digest, so that a value which a rule hides cannot be guessed from the disk.
	salt string
	// tables counts the mirrors that were made.
	tables uint64
	// failure is that of a write in the background, as to a full disk.
	failure atomic.Pointer[error]
}

// quietLogger drops Pebble's progress messages, and passes its errors on.
type quietLogger struct{ pebble.Logger }

func (quietLogger) Infof(string, ...any) {}

// Open returns an empty store.
func Open() (*Store, error) {
	folder, removeFolder, err := store.NewScratchFolder()
	if err != nil {
		return nil, err
	}
	s := &Store{removeFolder: removeFolder, salt: rand.Text()}
	options := &pebble.Options{
		EventListener: &pebble.EventListener{BackgroundError: func(err error) { s.failure.Store(&err) }},
		DisableWAL:    true,
		MemTableSize:  8 << 20,
		CacheSize:     24 << 20,
		Logger:        quietLogger{Logger: pebble.DefaultLogger},
	}
	options.Levels[0].FilterPolicy = bloom.FilterPolicy(10)
	s.db, err = pebble.Open(folder, options)
	if err != nil {
		removeFolder()
		return nil, err
	}
	return s, nil
}

// Err says why the store takes no more writes, or is nil.
func (s *Store) Err() error {
	if failure := s.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// Close deletes the database.
func (s *Store) Close() {
	_ = s.db.Close()
	s.removeFolder()
}

// Index returns the value by which a row is found, or nil if there is none.
type Index func(change.Row) []byte

// NewTable returns an empty mirror for rows of one table schema.
func (s *Store) NewTable(schema *change.Table, indexes []Index) *Table {
	s.tables++
	t := &Table{store: s, prefix: binary.BigEndian.AppendUint64(nil, s.tables), indexes: indexes}
	for i, column := range schema.Columns {
		if !schema.HasKey() || slices.Contains(schema.Key, column.ID) {
			t.keyPositions = append(t.keyPositions, i)
		}
	}
	t.keyed = schema.HasKey()
	return t
}

// get returns a copy of a key's value, or nil if there is none.
func (s *Store) get(key []byte) ([]byte, error) {
	value, closer, err := s.db.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	value = slices.Clone(value)
	return value, closer.Close()
}

// keysFrom returns the first keys from lower up to upper, which it leaves out.
func (s *Store) keysFrom(lower, upper []byte, limit int) (keys [][]byte, err error) {
	entries, err := s.db.NewIter(&pebble.IterOptions{LowerBound: lower, UpperBound: upper})
	if err != nil {
		return nil, err
	}
	for entries.First(); entries.Valid() && len(keys) < limit; entries.Next() {
		keys = append(keys, slices.Clone(entries.Key()))
	}
	return keys, entries.Close()
}
