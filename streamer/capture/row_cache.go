package capture

// MongoDB's log has only what an update changed. Its follower applies that to the archived row, which it finds here,
// and appends an ordinary update with the whole row. So no reader knows of partial updates.

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mask"
	"github.com/waltrail/waltrail/streamer/mirror"
)

// ErrNotCached means that a table's cache lacks a row.
var ErrNotCached = errors.New("the archive's version of its row is not at hand")

// rowCache has some of a table's rows as the archive has them: those that were appended since it was made, and once it
// is loaded all. Unlike a cascade's mirror it need not be whole, so it outlasts the table's turning stale.
type rowCache struct {
	// rows is nil if the cache could not be made, or has failed.
	rows *mirror.Table
	// version is that of the table's layout.
	version string
	// loadTried means that the archive has been read into it, or could not be.
	loadTried bool
	masker    *mask.Masker
}

// cacheOf returns a table's cache, and makes an empty one if it has none.
func (s *Session) cacheOf(t *Table) *rowCache {
	if t.cache != nil && t.cache.version == t.Layout.Version {
		return t.cache
	}
	t.dropCache()
	t.cache = &rowCache{version: t.Layout.Version}
	// A row filter must see each old row of the source.
	if t.TableSchema.Apply != change.Keyed || len(t.TableSchema.Filter) > 0 {
		return t.cache
	}
	if err := s.openMirrors(); err != nil {
		s.Logger.Warn("rows cannot be kept in the temporary folder", "table", t.Layout.Name.String(), "error", err)
		return t.cache
	}
	t.cache.rows = s.mirrors.NewTable(t.TableSchema, nil)
	if mask.HasMasks(t.TableSchema) {
		t.cache.masker = s.Keys.Masker()
	}
	return t.cache
}

func (t *Table) dropCache() {
	if t.cache != nil && t.cache.rows != nil {
		_ = t.cache.rows.Clear() // it only frees the disk
	}
	t.cache = nil
}

// apply carries out a change. After an update that lacks some values, the row is not known.
func (c *rowCache) apply(next *change.Change) error {
	if !slices.ContainsFunc(next.After, isAbsent) {
		return c.rows.Apply(next)
	}
	return c.rows.Apply(&change.Change{Op: change.Delete, Before: next.After})
}

func isAbsent(value change.Value) bool { return value.Presence == change.Absent }

// updateCache applies an appended change to a table's cache, if it has one.
func (s *Session) updateCache(t *Table, c *change.Change) {
	if t.cache == nil || t.cache.rows == nil {
		return
	}
	if err := t.cache.apply(c); err != nil {
		s.Logger.Warn("rows cannot be kept in the temporary folder", "table", t.Layout.Name.String(), "error", err)
		t.cache.rows = nil
	}
}

// CanLoadCache reports whether LoadCache could add rows to a table's cache.
func (s *Session) CanLoadCache(t *Table) bool {
	cache := s.cacheOf(t)
	return cache.rows != nil && !cache.loadTried && !t.Stale
}

// LoadCache reads all of a table's rows from the archive, if CanLoadCache. If they cannot be read, the cache is empty.
// It cuts a batch, so the follower's position must not count the change at hand yet.
func (s *Session) LoadCache(ctx context.Context, t *Table) error {
	if !s.CanLoadCache(t) {
		return nil
	}
	if err := s.loop.Flush(); err != nil {
		return err
	}

	began := time.Now()
	var err error
	for range loadTries {
		if err = s.tryLoadCache(ctx, t); err == nil {
			s.Logger.Info("read a table's rows from the archive, to apply updates to them",
				"table", t.Layout.Name.String(), "took", time.Since(began).Round(time.Millisecond))
			return nil
		}
		if ctx.Err() != nil {
			return errStoppedMidway
		}
	}
	s.Logger.Warn("a table's rows cannot be read from the archive", "table", t.Layout.Name.String(), "error", err)
	t.dropCache()
	s.cacheOf(t).loadTried = true
	return nil
}

func (s *Session) tryLoadCache(ctx context.Context, t *Table) error {
	t.cache.loadTried = true
	history, err := s.OpenHistory(ctx, s.archive)
	if err != nil {
		return err
	}
	defer history.Close()
	if err := t.cache.rows.Clear(); err != nil {
		return err
	}
	_, err = history.Replay(ctx, t.TableSchema, 0, func(c *change.Change) error {
		return cmp.Or(ctx.Err(), t.cache.apply(c))
	})
	return err
}

// Interrupt returns the error with which an action ends the session because the source has failed it, or because ctx
// has ended. What was appended before is stored, so the follower's position must not count the change at hand yet.
func (s *Session) Interrupt(ctx context.Context, cause error) error {
	if ctx.Err() != nil {
		cause = errStoppedMidway
	}
	return cmp.Or(s.loop.Flush(), cause)
}

// CachedRow is a row as the archive has it.
type CachedRow struct {
	// Values has the columns of the table's layout. Encrypted ones are decrypted, and those that are left out absent.
	Values change.Row
	// Masks has the rule of each of those columns.
	Masks []change.Mask
	// Seq is that of the change that wrote it.
	Seq int64

	stored change.Row
}

// Cached returns the archived row that has the key of a source's row, or ErrNotCached. From the first call on, the
// table's cache keeps each row that is appended.
func (s *Session) Cached(t *Table, key change.Row) (CachedRow, error) {
	cache := s.cacheOf(t)
	if cache.rows == nil {
		return CachedRow{}, ErrNotCached
	}
	masked := t.arrange(nil, key)
	t.guard.FilterRow(masked)
	found, err := cache.rows.Get(cache.rows.Key(masked))
	if err != nil || found.Count == 0 {
		return CachedRow{}, cmp.Or(err, ErrNotCached)
	}
	revealed := slices.Clone(found.Values)
	if err := cache.masker.Reveal(t.TableSchema, revealed); err != nil {
		return CachedRow{}, err
	}

	row := CachedRow{Seq: found.Seq, stored: found.Values}
	for _, position := range t.positions {
		value := change.Value{}
		rule := change.Drop
		if position >= 0 {
			value = revealed[position]
			rule = t.TableSchema.Columns[position].Mask
		}
		row.Values = append(row.Values, value)
		row.Masks = append(row.Masks, rule)
	}
	return row, nil
}

// Amend is Row for an update of a cached row. Each value that is absent from after stays as the archive has it.
func (s *Session) Amend(t *Table, cached CachedRow, before, after change.Row) {
	c := s.admit(t, change.Update, before, after, nil)
	if c == nil {
		return
	}
	for i, value := range c.After {
		if isAbsent(value) {
			c.After[i] = cached.stored[i]
		}
	}
	_ = s.appendRow(t, c) // as in Row
}
