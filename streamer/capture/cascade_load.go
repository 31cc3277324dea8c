package capture

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/streamer/mirror"
)

// Cascades is what a source whose log lacks the effects of foreign keys needs to work them out.
type Cascades struct {
	// Weigher says how the source compares a child's column with its parent's. It returns nil if values are equal
	// just when their texts are, and an error if it cannot tell.
	Weigher func(ctx context.Context, parent, child *change.Column) (Weigher, error)
	// Copies reports whether a cascading update gives the child's column the very text of its parent's.
	Copies func(parent, child *change.Column) bool
}

// Weigher returns bytes that are equal for the texts that the source takes to be equal.
type Weigher func(ctx context.Context, text []byte) ([]byte, error)

// HistoryOpener reads an archive up to its newest batch.
type HistoryOpener func(context.Context, store.Store) (History, error)

// History is an archive's changes.
type History interface {
	// Replay visits the changes that make up a table's rows, in the order in which they apply, with the columns of
	// its newest schema. A copied row has the seq of the last change that it is sure to reflect. It fails if the table
	// is stale, unless lastChunk is the id of the newest chunk of a copy that lacks only its end.
	// Whole means that no erasure has removed rows which the source still has.
	Replay(ctx context.Context, table *change.Table, lastChunk int64, visit func(*change.Change) error) (bool, error)
	Close()
}

// loadTries allows for a compactor that deletes files while they are read, and for a store's passing failures.
const loadTries = 3

// mirrorOf returns the mirror of a table that is not stale, and loads it if there is none.
func (w *walk) mirrorOf(ctx context.Context, t *Table) (*tableMirror, error) {
	if !t.current {
		// This session's rules may differ from those that the rows were archived under.
		if err := w.record(t, change.Marker{}); err != nil {
			return nil, err
		}
	}
	if t.mirror != nil && slices.EqualFunc(t.mirror.keys, t.Layout.ForeignKeys, ForeignKey.actsLike) {
		return t.mirror, nil
	}
	err := w.loadMirror(ctx, t, 0)
	return t.mirror, err
}

// loadMirror gives a table a new mirror. LastChunk is as in History.
func (w *walk) loadMirror(ctx context.Context, t *Table, lastChunk int64) (err error) {
	if err := w.openMirrors(); err != nil {
		return err
	}
	began := time.Now()
	for range loadTries {
		if err = w.tryLoad(ctx, t, lastChunk); err == nil {
			w.Logger.Info("read a table's rows from the archive, to follow cascades",
				"table", t.Layout.Name.String(), "took", time.Since(began).Round(time.Millisecond))
			return nil
		}
		t.dropMirror()
		w.closeHistory()
	}
	return fmt.Errorf("read its rows from the archive: %w", err)
}

// tryLoad reads a table's rows, from the history that the walk has open if that has them all.
func (w *walk) tryLoad(ctx context.Context, t *Table, lastChunk int64) error {
	if w.history == nil || t.lastSeq > w.historySeq {
		w.closeHistory()
		if err := w.loop.Flush(); err != nil {
			return err
		}
		history, err := w.OpenHistory(ctx, w.archive)
		if err != nil {
			return err
		}
		w.history = history
		w.historySeq = w.log.Seq()
	}

	t.dropMirror()
	t.mirror = w.newMirror(ctx, t)
	whole, err := w.history.Replay(ctx, t.TableSchema, lastChunk, func(c *change.Change) error {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		return t.mirror.Apply(c)
	})
	t.mirror.whole = whole && len(t.TableSchema.Filter) == 0
	return err
}

// close ends a walk. If the mirrors' disk has failed, the next one starts afresh.
func (w *walk) close() {
	w.closeHistory()
	if w.mirrors != nil && w.mirrors.Err() != nil {
		w.closeMirrors()
	}
}

func (w *walk) closeHistory() {
	if w.history != nil {
		w.history.Close()
		w.history = nil
	}
}

// updateMirror applies an appended change to the table's mirror, if it has one. A mirror that fails is dropped.
func (t *Table) updateMirror(c *change.Change) error {
	if t.mirror == nil {
		return nil
	}
	err := t.mirror.Apply(c)
	if err != nil {
		t.dropMirror()
	}
	return err
}

func (t *Table) dropMirror() {
	if t.mirror != nil {
		_ = t.mirror.Clear() // it only frees the disk
		t.mirror = nil
	}
}

func (s *Session) openMirrors() (err error) {
	if s.mirrors == nil {
		s.mirrors, err = mirror.Open()
	}
	return err
}

func (s *Session) closeMirrors() {
	for _, t := range s.tables {
		t.cache = nil
		t.mirror = nil
	}
	if s.mirrors != nil {
		s.mirrors.Close()
		s.mirrors = nil
	}
}
