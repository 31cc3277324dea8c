package timeline

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/filter/tablefilter"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/tables/history"
)

// Search says which transactions are listed. A zero field allows any.
type Search struct {
	// Only the changes in Tables are counted.
	Tables   tablefilter.Patterns
	From, To time.Time
	// Actor is a claimed actor, or a database user or role, in any letter case.
	Actor   string
	MinRows int64
	Limit   int
}

// Transaction sums up one commit. Its Who is that of its first change, or of its first by the actor asked for.
type Transaction struct {
	ID   int64     `json:"tx_id"`
	LSN  int64     `json:"lsn"`
	Time time.Time `json:"time"`
	Rows int64     `json:"rows"`
	Who
	Tables []TableChanges `json:"tables"`

	firstSeq, whoSeq int64
}

// TableChanges counts a transaction's changes in one table.
type TableChanges struct {
	change.Name
	Inserts   int64 `json:"inserts,omitempty"`
	Updates   int64 `json:"updates,omitempty"`
	Deletes   int64 `json:"deletes,omitempty"`
	Truncates int64 `json:"truncates,omitempty"`
}

// History is read backwards, in spans of seqs that grow up to widestSpan, which bounds the memory.
const firstSpan, widestSpan = 1 << 16, 1 << 19

type commit struct{ id, lsn int64 }

// Transactions returns the newest that match, newest first.
func Transactions(ctx context.Context, view *history.View, search Search) ([]*Transaction, error) {
	tables, err := view.TablesMatching(search.Tables)
	found := []*Transaction{}
	open := map[commit]*Transaction{}
	for last, span := view.Head.CompleteSeq, int64(firstSpan); err == nil && last > 0 && (search.Limit == 0 || len(found) < search.Limit); span = min(2*span, widestSpan) {
		first := max(1, last-span+1)
		next := int64(0)
		sieve := history.Sieve{
			Headers: true,
			File: func(f manifests.File) bool {
				if search.mayHave(f) && f.FirstSeq < first {
					next = max(next, min(f.LastSeq, first-1))
				}
				return search.mayHave(f) && f.FirstSeq <= last && f.LastSeq >= first
			},
			Group: func(_ manifests.File, l *parquet.Lookup, group int) (bool, error) {
				return l.HasSeqs(group, first, last), nil
			},
		}
		for i := 0; err == nil && i < len(tables); i++ {
			err = view.Lookup(ctx, tables[i].ID, sieve, func(c *change.Change) error {
				if c.TxID != 0 && first <= c.Seq && c.Seq <= last {
					search.count(open, tables[i].Source, c)
				}
				return nil
			})
		}
		closed := slices.SortedFunc(
			maps.Values(open),
			func(a, b *Transaction) int { return cmp.Compare(b.firstSeq, a.firstSeq) },
		)
		// The oldest may go on in the next span.
		clear(open)
		if next > 0 && len(closed) > 0 {
			oldest := closed[len(closed)-1]
			closed = closed[:len(closed)-1]
			open[commit{oldest.ID, oldest.LSN}] = oldest
		}
		found = append(found, slices.DeleteFunc(closed, func(t *Transaction) bool { return !search.takes(t) })...)
		last = next
	}
	if search.Limit > 0 {
		found = found[:min(len(found), search.Limit)]
	}
	return found, err
}

func (s Search) overlaps(first, last time.Time) bool {
	return !last.Before(s.From) && (s.To.IsZero() || !first.After(s.To))
}

func (s Search) mayHave(f manifests.File) bool {
	return f.MaxTxID != 0 && s.overlaps(time.UnixMicro(f.MinTime), time.UnixMicro(f.MaxTime))
}

func (s Search) takes(t *Transaction) bool {
	return t.whoSeq != 0 && t.Rows >= s.MinRows && s.overlaps(t.Time, t.Time)
}

func (s Search) isActor(c *change.Change) bool {
	names := []string{
		change.Lookup(c.Context, change.ActorKey),
		change.Lookup(c.Source, change.UserKey),
		change.Lookup(c.Source, change.RoleKey),
	}
	return s.Actor == "" ||
		slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, s.Actor) })
}

func (s Search) count(open map[commit]*Transaction, table change.Name, c *change.Change) {
	t := open[commit{c.TxID, c.LSN}]
	if t == nil {
		t = &Transaction{ID: c.TxID, LSN: c.LSN, Time: time.UnixMicro(c.CommitTime).UTC(), firstSeq: c.Seq}
		open[commit{c.TxID, c.LSN}] = t
	}
	t.Rows++
	t.firstSeq = min(t.firstSeq, c.Seq)
	if (t.whoSeq == 0 || c.Seq < t.whoSeq) && s.isActor(c) {
		t.Who = whoOf(c)
		t.whoSeq = c.Seq
		delete(t.Source, change.PartitionKey)
	}
	i := slices.IndexFunc(t.Tables, func(t TableChanges) bool { return t.Name == table })
	if i < 0 {
		i = len(t.Tables)
		t.Tables = append(t.Tables, TableChanges{Name: table})
	}
	switch counts := &t.Tables[i]; c.Op {
	case change.Insert:
		counts.Inserts++
	case change.Update:
		counts.Updates++
	case change.Delete:
		counts.Deletes++
	default:
		counts.Truncates++
	}
}
