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
	"github.com/waltrail/waltrail/tables/succession"
)

// History is stored by table, and a transaction may span many tables. So Transactions reads all tables over one range
// of seqs, sums the changes up by commit, and goes on with the range before that until it has found enough.
// The ranges start short, which keeps the usual search for the newest few quick. They double up to a limit, which
// bounds the memory.
const (
	firstRangeLength = 1 << 16
	maxRangeLength   = 1 << 19
)

// Search says which transactions are listed. A zero field allows any.
type Search struct {
	// Tables chooses the tables whose changes are counted.
	Tables tablefilter.Patterns
	// From and To bound the commit time, and are both included.
	From time.Time
	To   time.Time
	// Actor is an actor that the application claimed, or a database user or role, in any letter case.
	Actor string
	// MinRows is the fewest changes that a transaction must have.
	MinRows int64
	// Limit is the most transactions to return.
	Limit int
}

// Transaction sums up one commit.
type Transaction struct {
	ID   int64     `json:"tx_id"`
	LSN  int64     `json:"lsn"`
	Time time.Time `json:"time"`
	Rows int64     `json:"rows"`
	// Who is that of the first change, or of the first change by the actor that was asked for.
	Who
	Tables []TableChanges `json:"tables"`

	firstSeq int64
	// whoSeq is the seq of the change that Who comes from. It is 0 while no change is by the actor.
	whoSeq int64
}

// TableChanges counts a transaction's changes in one table.
type TableChanges struct {
	change.Name
	Inserts   int64 `json:"inserts,omitempty"`
	Updates   int64 `json:"updates,omitempty"`
	Deletes   int64 `json:"deletes,omitempty"`
	Truncates int64 `json:"truncates,omitempty"`
}

// commitKey identifies a transaction. Its id alone would not, since a restored or new server uses ids again.
type commitKey struct {
	id  int64
	lsn int64
}

// Transactions returns the newest transactions that match, newest first.
func Transactions(ctx context.Context, view *history.View, search Search) ([]*Transaction, error) {
	tables, err := view.TablesMatching(search.Tables)
	if err != nil {
		return nil, err
	}
	return newScanner(view, search, tables).scan(ctx, firstRangeLength)
}

// scanner reads history backwards for one Search.
type scanner struct {
	Search
	view  *history.View
	lines *succession.Lines
	// wanted has, for each table whose history is read, the lines of the chosen tables that it is in.
	wanted map[int64][]succession.Line
	// pending has the transactions whose changes are still being counted.
	pending map[commitKey]*Transaction
}

func newScanner(view *history.View, search Search, tables []*manifests.Table) *scanner {
	s := &scanner{
		Search:  search,
		view:    view,
		lines:   succession.Read(view.Catalog),
		wanted:  map[int64][]succession.Line{},
		pending: map[commitKey]*Transaction{},
	}
	for _, table := range tables {
		line := s.lines.Of(table.ID)
		for _, id := range line.Tables() {
			s.wanted[id] = append(s.wanted[id], line)
		}
	}
	return s
}

// countsUnder returns the chosen table to whose past a change belongs, or 0. Of several, it prefers the heir.
func (s *scanner) countsUnder(table int64, c *change.Change) int64 {
	heir, _ := s.lines.Heir(table, c.Seq)
	var found int64
	for _, line := range s.wanted[table] {
		if line.Covers(table, c.Seq) && !line.IsRefill(table, c) && (found == 0 || line.Head() == heir) {
			found = line.Head()
		}
	}
	return found
}

// scan reads one range after another, of which the first has rangeLength seqs.
func (s *scanner) scan(ctx context.Context, rangeLength int64) ([]*Transaction, error) {
	found := []*Transaction{}
	last := s.view.Head.CompleteSeq
	for last > 0 {
		first := max(1, last-rangeLength+1)
		nextLast, err := s.readRange(ctx, first, last)
		if err != nil {
			return nil, err
		}

		for _, t := range s.takeComplete(nextLast > 0) {
			if s.matches(t) {
				found = append(found, t)
			}
		}
		if s.Limit > 0 && len(found) >= s.Limit {
			return found[:s.Limit], nil
		}

		last = nextLast
		rangeLength = min(2*rangeLength, maxRangeLength)
	}
	return found, nil
}

// readRange counts the changes from seq first to seq last. It returns the highest seq before first that a file of
// interest may have, so that the next range skips what lies between. That is 0 if there is no such file.
func (s *scanner) readRange(ctx context.Context, first, last int64) (nextLast int64, err error) {
	inRange := history.Filter{
		HeadersOnly: true,
		File: func(file manifests.File) bool {
			if !s.mayMatchIn(file) {
				return false
			}
			if file.FirstSeq < first {
				nextLast = max(nextLast, min(file.LastSeq, first-1))
			}
			return file.FirstSeq <= last && file.LastSeq >= first
		},
		Group: func(_ manifests.File, lookup *parquet.Lookup, group int) (bool, error) {
			return lookup.HasSeqs(group, first, last), nil
		},
	}
	for _, table := range slices.Sorted(maps.Keys(s.wanted)) {
		err := s.view.Lookup(ctx, table, inRange, func(c *change.Change) error {
			// Copied rows belong to no transaction.
			if c.TxID == 0 || c.Seq < first || c.Seq > last {
				return nil
			}
			if head := s.countsUnder(table, c); head != 0 {
				s.count(s.view.Tables[head].Source, c)
			}
			return nil
		})
		if err != nil {
			return 0, err
		}
	}
	return nextLast, nil
}

// takeComplete removes and returns the pending transactions, newest first.
// If more ranges follow, the oldest one stays pending, since it may have begun in the next.
func (s *scanner) takeComplete(moreRanges bool) []*Transaction {
	newestFirst := func(a, b *Transaction) int { return cmp.Compare(b.firstSeq, a.firstSeq) }
	transactions := slices.SortedFunc(maps.Values(s.pending), newestFirst)
	clear(s.pending)
	if !moreRanges || len(transactions) == 0 {
		return transactions
	}
	oldest := transactions[len(transactions)-1]
	s.pending[commitKey{id: oldest.ID, lsn: oldest.LSN}] = oldest
	return transactions[:len(transactions)-1]
}

// count adds a change to its transaction.
func (s *scanner) count(table change.Name, c *change.Change) {
	key := commitKey{id: c.TxID, lsn: c.LSN}
	t := s.pending[key]
	if t == nil {
		t = &Transaction{ID: c.TxID, LSN: c.LSN, Time: time.UnixMicro(c.CommitTime).UTC(), firstSeq: c.Seq}
		s.pending[key] = t
	}
	t.Rows++
	t.firstSeq = min(t.firstSeq, c.Seq)

	earliestSoFar := t.whoSeq == 0 || c.Seq < t.whoSeq
	if earliestSoFar && s.isByActor(c) {
		t.Who = whoOf(c)
		t.whoSeq = c.Seq
		// The partition is a fact about one change, and not about its transaction.
		delete(t.Source, change.PartitionKey)
	}

	counts := t.changesIn(table)
	switch c.Op {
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

// changesIn returns the transaction's counts for a table, and adds them if they are missing.
func (t *Transaction) changesIn(table change.Name) *TableChanges {
	for i := range t.Tables {
		if t.Tables[i].Name == table {
			return &t.Tables[i]
		}
	}
	t.Tables = append(t.Tables, TableChanges{Name: table})
	return &t.Tables[len(t.Tables)-1]
}

// overlaps reports whether the period from first to last has a moment in common with the search's.
func (s Search) overlaps(first, last time.Time) bool {
	return !last.Before(s.From) && (s.To.IsZero() || !first.After(s.To))
}

// mayMatchIn reports whether a file may have changes of a matching transaction.
func (s Search) mayMatchIn(file manifests.File) bool {
	hasTransactions := file.MaxTxID != 0
	return hasTransactions && s.overlaps(time.UnixMicro(file.MinTime), time.UnixMicro(file.MaxTime))
}

// matches reports whether a transaction, with all of its changes counted, is to be listed.
func (s Search) matches(t *Transaction) bool {
	byActor := t.whoSeq != 0
	return byActor && t.Rows >= s.MinRows && s.overlaps(t.Time, t.Time)
}

func (s Search) isByActor(c *change.Change) bool {
	return s.Actor == "" ||
		strings.EqualFold(s.Actor, change.Lookup(c.Context, change.ActorKey)) ||
		strings.EqualFold(s.Actor, change.Lookup(c.Source, change.UserKey)) ||
		strings.EqualFold(s.Actor, change.Lookup(c.Source, change.RoleKey))
}
