package capture

// When one DELETE names both a parent and its child, MySQL may log the delete of a row that the cascade has just
// removed. It does so even if it logs the cascade too.

import (
	"context"
	"errors"
	"hash/maphash"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
)

// maxRecentDeletes bounds the deletes of one table that are remembered. A repeat follows closely.
const maxRecentDeletes = 1 << 16

var deleteSeed = maphash.MakeSeed()

// recentDeletes has the hashes of the rows of one table that a transaction has deleted.
type recentDeletes struct {
	lsn    int64
	hashes map[uint64]bool
}

// add remembers a row, and reports whether it may have been there already.
func (r *recentDeletes) add(lsn int64, row change.Row) bool {
	if r.hashes == nil || r.lsn != lsn || len(r.hashes) >= maxRecentDeletes {
		*r = recentDeletes{lsn: lsn, hashes: map[uint64]bool{}}
	}
	hash := maphash.Bytes(deleteSeed, change.AppendRow(nil, row))
	seen := r.hashes[hash]
	r.hashes[hash] = true
	return seen
}

// RepeatsCascade reports whether a logged delete is of a row that a cascade has deleted already. Logged says whether
// the log has the cascades. It may cut batches, as Cascade does.
func (s *Session) RepeatsCascade(ctx context.Context, t *Table, before change.Row, logged bool) (bool, error) {
	if t.Stale || !slices.ContainsFunc(t.Layout.ForeignKeys, func(k ForeignKey) bool { return k.OnDelete != "" }) {
		return false, nil
	}
	mayRepeat := s.resumed || t.cascadedIn == s.tx.LSN || logged && t.deletes.add(s.tx.LSN, before)
	if !mayRepeat {
		return false, nil
	}

	w := walk{Session: s}
	defer w.close()
	missing, err := w.isMissing(ctx, t, before)
	if ctx.Err() != nil {
		return false, s.stopCascade()
	}
	if err != nil {
		s.Invalidate(t.Layout.Name, "the log may have deleted a row twice: "+err.Error())
	}
	return missing, nil
}

// isMissing reports whether the archive lacks a row that the rules would let in.
func (w *walk) isMissing(ctx context.Context, t *Table, row change.Row) (bool, error) {
	rows, err := w.mirrorOf(ctx, t)
	if err != nil {
		return false, err
	}
	archived := t.arrange(nil, row)
	if !t.guard.FilterRow(archived) {
		return false, nil
	}
	found, err := rows.Has(archived)
	if err != nil || found {
		return false, err
	}

	setsNull := func(k ForeignKey) bool { return k.OnDelete == change.SetNull }
	if len(t.Layout.Key) == 0 && slices.ContainsFunc(t.Layout.ForeignKeys, setsNull) {
		return false, errors.New("the row has no key, and a cascade may have changed it")
	}
	return true, nil
}
