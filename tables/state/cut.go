// Package state says what changes mean: which rows a table held at a moment.
//
// A table's state is its last base, which is a finished copy or a marker that says it is empty,
// and then every change from the seq that the base names. A copy's later pieces, and repairs, apply at their own seq.
package state

import (
	"context"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/filter/moment"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/tables/history"
)

// Cut is a moment, and the last change that belongs to it. It never splits a transaction.
type Cut struct {
	moment.Moment
	Seq int64
}

// FindCut returns the cut just before the first transaction that committed after a moment.
func FindCut(ctx context.Context, view *history.View, at moment.Moment) (Cut, error) {
	if at.IsZero() {
		return Cut{Seq: view.Head.CompleteSeq}, nil
	}
	for _, e := range view.Events {
		if e.StartsEpoch() && e.LSN <= at.LSN && at.LSN <= e.SinceLSN && e.LSN < e.SinceLSN {
			return Cut{}, problem.Newf(
				"give a time instead",
				"%s is ambiguous: the server went back and used it twice",
				at,
			)
		}
	}
	return cutFrom(ctx, view, at, 1)
}

// CutBefore returns the cut just before the newest epoch's first transaction that committed at or after an LSN.
func CutBefore(ctx context.Context, view *history.View, lsn int64) (Cut, error) {
	first := int64(1)
	for _, e := range view.Events {
		// An epoch that starts just there is not later than that position.
		if e.StartsEpoch() && e.LSN == lsn {
			first = e.Seq + 1
		} else if e.StartsEpoch() {
			first = e.Seq
		}
	}
	return cutFrom(ctx, view, moment.Moment{LSN: lsn - 1}, first)
}

func cutFrom(ctx context.Context, view *history.View, at moment.Moment, first int64) (Cut, error) {
	cut := Cut{Moment: at, Seq: view.Head.CompleteSeq}
	for table, files := range view.Files {
		for _, file := range files {
			if file.FirstSeq > cut.Seq || file.LastSeq < first ||
				at.Compare(time.UnixMicro(file.MaxTime), file.MaxLSN) >= 0 {
				continue
			}
			err := view.Scan(
				ctx,
				table,
				max(file.FirstSeq, first),
				min(file.LastSeq, cut.Seq),
				func(c *change.Change) error {
					// Copied rows and lone messages have no place in the order of commits.
					if (c.TxID != 0 || c.Op.StartsEpoch()) && at.Compare(time.UnixMicro(c.CommitTime), c.LSN) < 0 {
						cut.Seq = c.Seq - 1
						return history.ErrStop
					}
					return nil
				},
			)
			if err != nil {
				return cut, err
			}
		}
	}
	return cut, nil
}

// mayPrecede reports whether something that was noticed only after the cut may have happened before it.
func (c Cut) mayPrecede(e manifests.Event) bool {
	return (e.SinceLSN != 0 || !e.SinceTime.IsZero()) && c.Compare(e.SinceTime, e.SinceLSN) > 0
}
