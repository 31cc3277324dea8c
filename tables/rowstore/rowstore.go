// Package rowstore works out a table's rows on disk, so that its size is not bounded by memory.
package rowstore

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/tables/history"
	"github.com/waltrail/waltrail/tables/state"
)

const writeBytes = 4 << 20

// Store is a temporary folder of rows. A key is a shelf's number and a row's key; a value is a count and the row.
type Store struct {
	// OnDelete, if set, is given the last version of each deleted row, and OnTruncate is told when those no longer count.
	OnDelete   func(last state.Row, at int64) error
	OnTruncate func() error
	// OnMisfit, if set, is told of changes that do not fit, which are otherwise state.ErrInconsistent.
	OnMisfit func(*state.Part)

	view    *history.View
	remove  func()
	db      *pebble.DB
	batch   *pebble.Batch
	shelves uint64
}

// shelf holds one part's rows, under the keys of a description.
type shelf struct {
	prefix  []byte
	keyedAs *change.Table
	// lenient shelves are of parts whose changes are known to be incomplete.
	lenient bool
	misfits int
	empty   bool
}

type silent struct{ pebble.Logger }

func (silent) Infof(string, ...any) {}

// Open returns an empty store for the tables of a view.
func Open(view *history.View) (*Store, error) {
	folder, remove, err := store.NewScratchFolder()
	if err != nil {
		return nil, err
	}
	options := &pebble.Options{
		DisableWAL:   true,
		MemTableSize: 32 << 20,
		CacheSize:    128 << 20,
		Logger:       silent{pebble.DefaultLogger},
	}
	options.Levels[0].FilterPolicy = bloom.FilterPolicy(10)
	db, err := pebble.Open(folder, options)
	if err != nil {
		remove()
		return nil, err
	}
	return &Store{view: view, remove: remove, db: db, batch: db.NewBatch()}, nil
}

// Close removes the folder.
func (s *Store) Close() {
	_ = s.db.Close()
	s.remove()
}

// Rows visits a table's rows at a cut, with the table's columns. Generated values that were not sent are absent.
func (s *Store) Rows(ctx context.Context, table state.Table, cut state.Cut, visit func(change.Row) error) error {
	readers := map[*state.Part]*state.Reader{}
	for _, part := range table.Parts {
		readers[part] = state.NewReader(s.view.Descriptions.Describe, table.Table, part.Table)
	}
	return s.PartRows(
		ctx,
		table,
		cut,
		func(part *state.Part, row state.Row) error { return visit(readers[part].Read(row)) },
	)
}

// PartRows is Rows for the rows as they were written, part by part.
func (s *Store) PartRows(
	ctx context.Context,
	table state.Table,
	cut state.Cut,
	visit func(*state.Part, state.Row) error,
) error {
	if len(table.Parts) == 1 && table.Parts[0].Apply == change.Cells {
		return s.cellRows(ctx, table, cut, visit)
	}
	shelves := map[*state.Part]*shelf{}
	folder := state.Folder{Open: func(*state.Part) *state.Window {
		w := state.NewWindow(s.view.Descriptions.Describe)
		w.KeepDeleted = s.OnDelete != nil
		return w
	}}
	folder.Close = func(part *state.Part, w *state.Window) error {
		if shelves[part] == nil {
			shelves[part] = s.newShelf(w.Table, false)
		}
		sh := shelves[part]
		sh.lenient = part.Lenient(w) || s.OnMisfit != nil
		sh.misfits = w.Misfits
		if err := s.apply(sh, w); err != nil {
			return fmt.Errorf("table %s: %w", part.Name, err)
		}
		if sh.misfits > 0 && !part.Lenient(w) {
			s.OnMisfit(part)
		}
		return nil
	}
	err := state.Replay(ctx, s.view, table, cut, map[int64]*state.Cursor{}, folder.Fold)
	if err == nil {
		err = folder.Flush()
	}
	for _, part := range table.Parts {
		if sh := shelves[part]; sh != nil && err == nil {
			reader := state.NewReader(s.view.Descriptions.Describe, part.Table, part.Table)
			err = s.drain(sh, func(row state.Row, count int64) (err error) {
				if part.Remnant(func() change.Row { return reader.Read(row) }) {
					return nil
				}
				for ; count > 0 && err == nil; count-- {
					err = visit(part, row)
				}
				return err
			})
		}
	}
	return err
}

func (s *Store) newShelf(keyedAs *change.Table, lenient bool) *shelf {
	s.shelves++
	return &shelf{
		prefix:  binary.BigEndian.AppendUint64(nil, s.shelves),
		keyedAs: keyedAs,
		lenient: lenient,
		empty:   true,
	}
}

func (sh *shelf) end() []byte {
	return binary.BigEndian.AppendUint64(nil, binary.BigEndian.Uint64(sh.prefix)+1)
}

func (sh *shelf) key(key state.Key) []byte { return append(slices.Clip(sh.prefix), key...) }

func (sh *shelf) misfit() error {
	sh.misfits++
	if sh.lenient {
		return nil
	}
	return state.ErrInconsistent
}

// drain visits a shelf's rows, and then drops them.
func (s *Store) drain(sh *shelf, visit func(row state.Row, count int64) error) error {
	rows, err := s.db.NewIter(&pebble.IterOptions{LowerBound: sh.prefix, UpperBound: sh.end()})
	if err != nil {
		return err
	}
	for rows.First(); rows.Valid() && err == nil; rows.Next() {
		count, size := binary.Uvarint(rows.Value())
		err = visit(rows.Value()[size:], int64(count))
	}
	return errors.Join(err, rows.Close(), s.drop(sh))
}

func (s *Store) drop(sh *shelf) error { return s.db.DeleteRange(sh.prefix, sh.end(), pebble.NoSync) }

func (s *Store) apply(sh *shelf, w *state.Window) error {
	if w.Misfits > 0 && !sh.lenient {
		return state.ErrInconsistent
	}
	if w.Clear && s.OnTruncate != nil {
		if err := s.OnTruncate(); err != nil {
			return err
		}
	}
	if w.Clear {
		if err := s.drop(sh); err != nil {
			return err
		}
		sh.prefix = s.newShelf(w.Table, false).prefix
		sh.keyedAs = w.Table
		sh.empty = true
	}
	if !state.SameKeys(sh.keyedAs, w.Table) {
		if err := s.rekey(sh, w.Table); err != nil {
			return err
		}
	}
	return s.merge(sh, w)
}

// rekey moves a shelf's rows under the keys of another description.
func (s *Store) rekey(sh *shelf, description *change.Table) error {
	describe := s.view.Descriptions.Describe
	moved := s.newShelf(description, sh.lenient)
	w := state.NewWindow(describe)
	reader := state.NewReader(describe, description, description)
	keyer := state.NewKeyer(description)
	w.Table = description
	err := s.drain(sh, func(row state.Row, count int64) error {
		key, ok := keyer.Key(reader.Read(row))
		if !ok {
			return sh.misfit()
		}
		if added := w.Added[key]; added != nil {
			count += added.Count
		}
		w.Added[key] = &state.Addition{Row: slices.Clone(row), Count: count}
		if w.Size += len(row) + len(key); w.Size < writeBytes {
			return nil
		}
		err := s.merge(moved, w)
		w.Added = map[state.Key]*state.Addition{}
		w.Size = 0
		return err
	})
	if err == nil {
		err = s.merge(moved, w)
	}
	moved.misfits += sh.misfits
	*sh = *moved
	return err
}

// merge reads the rows from before the window from a snapshot, so that what they bequeath need not fit in memory.
func (s *Store) merge(sh *shelf, w *state.Window) error {
	before := s.db.NewSnapshot()
	defer before.Close()
	get := func(key state.Key) (state.Row, int64, error) {
		if sh.empty {
			return nil, 0, nil
		}
		value, closer, err := before.Get(sh.key(key))
		if errors.Is(err, pebble.ErrNotFound) {
			return nil, 0, nil
		} else if err != nil {
			return nil, 0, err
		}
		count, size := binary.Uvarint(value)
		return slices.Clone(value[size:]), int64(count), closer.Close()
	}
	reader := state.NewReader(s.view.Descriptions.Describe, w.Table, w.Table)
	values := change.Row(nil)
	complete := func(added *state.Addition) (state.Row, error) {
		if added.Inherits == "" {
			return added.Row, nil
		}
		earlier, _, err := get(added.Inherits)
		if earlier == nil {
			return added.Row, err
		}
		values = append(values[:0], reader.Read(added.Row)...)
		state.Inherit(w.Table, values, reader.Read(earlier))
		return state.NewRow(w.Table, values), err
	}
	for _, deleted := range w.Deleted {
		last, err := complete(&deleted.Addition)
		if err = errors.Join(err, s.OnDelete(last, deleted.Time)); err != nil {
			return err
		}
	}

	keys := slices.AppendSeq(slices.Collect(maps.Keys(w.Removed)), maps.Keys(w.Added))
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		row, count, err := get(key)
		if count -= w.Removed[key]; err == nil && count < 0 {
			count = 0
			err = sh.misfit()
		}
		if added := w.Added[key]; added != nil && err == nil {
			row, err = complete(added)
			count += added.Count
			if err == nil && count > 1 && w.Table.Apply == change.Keyed {
				count = 1
				err = sh.misfit()
			}
		}
		if err == nil {
			err = s.put(sh.key(key), row, count)
		}
		if err != nil {
			return err
		}
	}
	sh.empty = false
	return s.commit()
}

func (s *Store) put(key []byte, row state.Row, count int64) (err error) {
	if count == 0 {
		err = s.batch.Delete(key, nil)
	} else {
		err = s.batch.Set(key, append(binary.AppendUvarint(nil, uint64(count)), row...), nil)
	}
	if err != nil || s.batch.Len() < writeBytes {
		return err
	}
	return s.commit()
}

func (s *Store) commit() error {
	err := errors.Join(s.batch.Commit(pebble.NoSync), s.batch.Close())
	s.batch = s.db.NewBatch()
	return err
}
