package undo

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/filter/moment"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/tables/history"
)

// transactionFilter passes over the files and row groups that cannot have the transaction.
// With headersOnly, the changes are read without their rows' values.
func (u *undoer) transactionFilter(headersOnly bool) history.Filter {
	return history.Filter{
		HeadersOnly: headersOnly,
		File: func(file manifests.File) bool {
			return file.MinTxID <= u.ID && u.ID <= file.MaxTxID
		},
		Group: func(_ manifests.File, lookup *parquet.Lookup, group int) (bool, error) {
			return lookup.HasTransaction(group, u.ID), nil
		},
	}
}

// inTransaction reports whether a change belongs to the transaction that is being reversed.
func (u *undoer) inTransaction(c *change.Change) bool {
	return c.TxID == u.ID && (u.LSN == 0 || c.LSN == u.LSN)
}

// findTransaction returns the ids of the tables that the transaction changed.
// It fills in the transaction's LSN, time and seqs, and lists its truncates as irreversible.
func (u *undoer) findTransaction(ctx context.Context) ([]int64, error) {
	var tables []int64
	// commits has the time of each commit with the transaction's id, by LSN.
	commits := map[int64]time.Time{}
	for _, table := range slices.Sorted(maps.Keys(u.view.Tables)) {
		changed := false
		err := u.view.Lookup(ctx, table, u.transactionFilter(true), func(c *change.Change) error {
			if u.inTransaction(c) {
				changed = true
				commits[c.LSN] = time.UnixMicro(c.CommitTime).UTC()
				u.record(c)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		if changed {
			tables = append(tables, table)
		}
	}

	if err := u.chooseCommit(commits); err != nil {
		return nil, err
	}
	if u.lastSeq > u.view.Head.CompleteSeq {
		return nil, problem.Newf(
			"try again once the streamer has caught up",
			"transaction %d is only partly archived", u.ID,
		)
	}
	return tables, nil
}

// record widens the transaction's range of seqs to include a change, and lists the change if it is a truncate.
func (u *undoer) record(c *change.Change) {
	if u.firstSeq == 0 || c.Seq < u.firstSeq {
		u.firstSeq = c.Seq
	}
	u.lastSeq = max(u.lastSeq, c.Seq)
	if c.Op == change.Truncate {
		everyRow := Row{Table: c.Table.Name, Key: "true", Reason: "the table was truncated", Skipped: true}
		u.result.Irreversible = append(u.result.Irreversible, everyRow)
	}
}

// chooseCommit takes the transaction's LSN and time from its one commit. It fails if there is none, or several.
func (u *undoer) chooseCommit(commits map[int64]time.Time) error {
	lsns := slices.Sorted(maps.Keys(commits))
	if len(lsns) == 0 {
		return problem.Newf(
			"`waltrail transactions` lists them; a new one takes a few seconds to be archived",
			"the archive has no row changes of transaction %d", u.ID,
		)
	}
	if len(lsns) > 1 {
		var choices []string
		for _, lsn := range lsns {
			committed := commits[lsn].Format(time.RFC3339Nano)
			choices = append(choices, fmt.Sprintf("--tx %d@%s (%s)", u.ID, moment.FormatLSN(lsn), committed))
		}
		return problem.Newf(
			"choose "+strings.Join(choices, " or "),
			"transaction %d is ambiguous: a restored or new server has used its id again", u.ID,
		)
	}

	u.LSN = lsns[0]
	u.result.LSN = u.LSN
	u.result.Time = commits[u.LSN]
	return nil
}
