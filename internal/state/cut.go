// Package state says what changes mean: which rows a table held at a moment.
//
// A table's state is its last base, which is a finished copy or a marker that says it is empty,
// and then every change from the seq that the base names.
package state

import (
	"context"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/history"
	"github.com/waltrail/waltrail/internal/moment"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/manifests"
)

// Cut is a moment, and the last change that belongs to it. It never splits a transaction.
type Cut struct {
	moment.Moment
	Seq int64
}

// FindCut returns the cut just before the first transaction that committed after a moment.
func FindCut(ctx context.Context, view *history.View, at moment.Moment) (Cut, error) {
	cut := Cut{Moment: at, Seq: view.Head.CompleteSeq}
	if at.IsZero() {
		return cut, nil
	}
	for _, e := range view.Events {
		if e.Is(change.Gap) && e.LSN <= at.LSN && at.LSN <= e.SinceLSN && e.LSN < e.SinceLSN {
			return cut, problem.Newf("give a time instead", "%s is ambiguous: the server went back and used it twice", at)
		}
	}
	for table, files := range view.Files {
		for _, file := range files {
			if file.FirstSeq > cut.Seq || at.Compare(time.UnixMicro(file.MaxTime), file.MaxLSN) >= 0 {
				continue
			}
			err := view.Scan(ctx, table, file.FirstSeq, min(file.LastSeq, cut.Seq), func(c *change.Change) error {
				// Copied rows and lone messages have no place in the order of commits.
				if (c.TxID != 0 || c.Op == change.Gap) && at.Compare(time.UnixMicro(c.CommitTime), c.LSN) < 0 {
					cut.Seq = c.Seq - 1
					return history.ErrStop
				}
				return nil
			})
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
