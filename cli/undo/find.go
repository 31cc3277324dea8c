package undo

import (
	"cmp"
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

// commit is a transaction as the archive has it.
type commit struct {
	Transaction
	time time.Time
	// firstSeq and lastSeq are those of its first and last row change.
	firstSeq int64
	lastSeq  int64
}

// transactionFilter passes over the files and row groups that cannot have any of the transactions.
// With headersOnly, the changes are read without their rows' values.
func (u *undoer) transactionFilter(headersOnly bool) history.Filter {
	return history.Filter{
		HeadersOnly: headersOnly,
		File: func(file manifests.File) bool {
			inFile := func(tx Transaction) bool { return file.MinTxID <= tx.ID && tx.ID <= file.MaxTxID }
			return slices.ContainsFunc(u.Transactions, inFile)
		},
		Group: func(_ manifests.File, lookup *parquet.Lookup, group int) (bool, error) {
			inGroup := func(tx Transaction) bool { return lookup.HasTransaction(group, tx.ID) }
			return slices.ContainsFunc(u.Transactions, inGroup), nil
		},
	}
}

// inTransaction reports whether a change belongs to one of the transactions that are being reversed.
func (u *undoer) inTransaction(c *change.Change) bool {
	lsns := u.wanted[c.TxID]
	return slices.Contains(lsns, 0) || slices.Contains(lsns, c.LSN)
}

// findTransactions returns the ids of the tables that the transactions changed, or of their successors.
// It fills in their commits, and lists their truncates as irreversible.
func (u *undoer) findTransactions(ctx context.Context) ([]int64, error) {
	tables := map[int64]bool{}
	found := map[Transaction]*commit{}
	for _, table := range slices.Sorted(maps.Keys(u.view.Tables)) {
		err := u.view.Lookup(ctx, table, u.transactionFilter(true), func(c *change.Change) error {
			if u.inTransaction(c) && u.heirOf(c) != 0 {
				tables[u.heirOf(c)] = true
				u.record(found, c)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}

	oldestFirst := func(a, b *commit) int { return cmp.Compare(a.firstSeq, b.firstSeq) }
	u.commits = slices.SortedFunc(maps.Values(found), oldestFirst)
	for _, tx := range u.Transactions {
		if err := u.checkFound(tx); err != nil {
			return nil, err
		}
	}
	for _, c := range u.commits {
		u.result.Transactions = append(u.result.Transactions, c.Transaction)
		u.result.Transaction = c.Transaction
		u.result.Time = c.time
	}
	return slices.Sorted(maps.Keys(tables)), nil
}

// record widens the range of seqs of a change's commit to include it, and lists the change if it is a truncate.
func (u *undoer) record(found map[Transaction]*commit, c *change.Change) {
	tx := Transaction{ID: c.TxID, LSN: c.LSN}
	known := found[tx]
	if known == nil {
		known = &commit{Transaction: tx, time: time.UnixMicro(c.CommitTime).UTC(), firstSeq: c.Seq}
		found[tx] = known
	}
	known.firstSeq = min(known.firstSeq, c.Seq)
	known.lastSeq = max(known.lastSeq, c.Seq)
	if c.Op == change.Truncate {
		everyRow := Row{Table: c.Table.Name, Key: "true", Reason: "the table was truncated", Skipped: true}
		u.result.Irreversible = append(u.result.Irreversible, everyRow)
	}
}

// checkFound fails unless exactly one commit matches a transaction, and the archive has all of it.
func (u *undoer) checkFound(tx Transaction) error {
	var matches []*commit
	for _, c := range u.commits {
		if c.ID == tx.ID && (tx.LSN == 0 || c.LSN == tx.LSN) {
			matches = append(matches, c)
		}
	}
	switch {
	case len(matches) == 0:
		return problem.Newf(
			"`waltrail transactions` lists them; a new one takes a few seconds to be archived",
			"the archive has no row changes of transaction %d", tx.ID,
		)
	case len(matches) > 1:
		var choices []string
		for _, c := range matches {
			committed := c.time.Format(time.RFC3339Nano)
			choices = append(choices, fmt.Sprintf("--tx %d@%s (%s)", c.ID, moment.FormatLSN(c.LSN), committed))
		}
		return problem.Newf(
			"choose "+strings.Join(choices, " or "),
			"transaction %d is ambiguous: a restored or new server has used its id again", tx.ID,
		)
	case matches[0].lastSeq > u.view.Head.CompleteSeq:
		return problem.Newf(
			"try again once the streamer has caught up",
			"transaction %d is only partly archived", tx.ID,
		)
	}
	return nil
}
