package undo

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/cli/internal/viewtest"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mask"
	"github.com/waltrail/waltrail/internal/testenv/storetest"
	"github.com/waltrail/waltrail/parquet/batchtest"
	"github.com/waltrail/waltrail/tables/rowhistory"
)

// shop is an archive with one table, t(id, a, b). Its transaction 1 has inserted the row (1, a0, b0).
// The tests undo transaction 2.
type shop struct {
	*batchtest.Archive
	table *change.Table
}

func newShop(t *testing.T) shop {
	archive := batchtest.New(t, storetest.NewMemory())
	s := shop{Archive: archive, table: archive.Create(batchtest.Table(1, "t", "a", "b"))}
	s.Commit(s.insert("1", "a0", "b0"))
	return s
}

func (s shop) insert(values ...string) change.Change {
	return batchtest.Insert(s.table, batchtest.Row(values...))
}

func (s shop) update(values ...string) change.Change {
	return batchtest.Update(s.table, nil, batchtest.Row(values...))
}

func (s shop) delete(id string) change.Change {
	return batchtest.Delete(s.table, batchtest.Row(id, batchtest.Unsent, batchtest.Unsent))
}

// statementsOf returns a script's row statements, also those that are commented out.
func statementsOf(result Result) []string {
	var statements []string
	for line := range strings.Lines(result.SQL) {
		if sql, isStatement := strings.CutSuffix(line, " RETURNING 1 INTO STRICT one;\n"); isStatement {
			statements = append(statements, sql)
		}
	}
	return statements
}

const (
	resetA    = `UPDATE ONLY "public"."t" SET "a" = 'a0' WHERE "id" = '1' AND format('%s', "a") COLLATE "C" = 'a1'`
	reinsert  = `INSERT INTO "public"."t" ("id", "a", "b") OVERRIDING SYSTEM VALUE VALUES ('1', 'a0', 'b0')`
	deleteTwo = `DELETE FROM ONLY "public"."t" WHERE "id" = '2' AND num_nulls("a") = 1 AND num_nulls("b") = 1`
)

func TestWhatHappenedSinceDecidesWhatIsReversed(t *testing.T) {
	for name, test := range map[string]struct {
		play       func(s shop)
		want       []string
		wantReason string
	}{
		"changes are reversed last first": {
			play: func(s shop) {
				s.Commit(s.insert("2", batchtest.Null, batchtest.Null), s.update("1", "a1", batchtest.Unsent))
			},
			want: []string{resetA, deleteTwo},
		},
		"a deleted row gets its values from history": {
			play: func(s shop) { s.Commit(s.delete("1")) },
			want: []string{reinsert},
		},
		"an update that changed nothing has no statement": {
			play: func(s shop) { s.Commit(s.update("1", "a0", "b0")) },
		},
		"edited since in another column": {
			play: func(s shop) {
				s.Commit(s.update("1", "a1", "b0"))
				s.Commit(s.update("1", "a1", "b1"))
			},
			want:       []string{resetA},
			wantReason: "changed in other columns, last by transaction 3",
		},
		"edited since in the same column": {
			play: func(s shop) {
				s.Commit(s.update("1", "a1", "b0"))
				s.Commit(s.update("1", "a2", "b0"))
			},
			want:       []string{"-- " + resetA},
			wantReason: "changed again, last by transaction 3",
		},
		"an inserted row was edited since": {
			play: func(s shop) {
				s.Commit(s.insert("2", batchtest.Null, batchtest.Null))
				s.Commit(s.update("2", "a1", batchtest.Null))
			},
			want:       []string{"-- " + deleteTwo},
			wantReason: "changed again, last by transaction 3",
		},
		"deleted since": {
			play: func(s shop) {
				s.Commit(s.update("1", "a1", "b0"))
				s.Commit(s.delete("1"))
			},
			want:       []string{"-- " + resetA},
			wantReason: "deleted by transaction 3",
		},
		"missing from a later copy": {
			play: func(s shop) {
				s.Commit(s.update("1", "a1", "b0"))
				s.Copy(s.table)
			},
			want:       []string{"-- " + resetA},
			wantReason: "deleted outside the stream",
		},
		"its key is in use again": {
			play: func(s shop) {
				s.Commit(s.delete("1"))
				s.Commit(s.insert("1", "other", "row"))
			},
			want:       []string{"-- " + reinsert},
			wantReason: "its key now has a row that was written by transaction 3",
		},
		"its table was rewritten since": {
			play: func(s shop) {
				s.Commit(s.delete("1"))
				s.Alter(*s.table, change.Marker{What: "rewrite", Stale: "rewritten"})
			},
			want:       []string{"-- " + reinsert},
			wantReason: "its table has been rewritten or copied since, perhaps with converted values",
		},
		"the script has today's names": {
			play: func(s shop) {
				s.Commit(s.delete("1"))
				s.Alter(batchtest.Table(1, "renamed", "x", "b"), change.Marker{What: "rename"})
			},
			want: []string{`INSERT INTO "public"."renamed" ("id", "x", "b") OVERRIDING SYSTEM VALUE VALUES ('1', 'a0', 'b0')`},
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t)
			test.play(s)
			view := viewtest.Open(t, s.Archive)
			result, err := Write(t.Context(), view, Options{Transactions: ids(2), Force: true})
			require.NoError(t, err)
			_, err = Write(t.Context(), view, Options{Transactions: ids(2)})
			if len(test.want) > result.Reversed {
				require.ErrorContains(t, err, test.wantReason)
			} else {
				require.NoError(t, err)
			}
			require.Equal(t, test.want, statementsOf(result))

			if test.wantReason == "" {
				require.Empty(t, result.EditedSince)
				require.Equal(t, len(test.want), result.Reversed)
				return
			}
			require.Len(t, result.EditedSince, 1)
			require.Equal(t, test.wantReason, result.EditedSince[0].Reason)
			require.Equal(t, result.Reversed == 0, result.EditedSince[0].Skipped)
			require.Contains(t, result.SQL, test.wantReason)
		})
	}
}

func TestAnIrreversibleChangeNeedsForce(t *testing.T) {
	hashed := batchtest.Table(2, "users", "email")
	hashed.Columns[1].Mask = change.Hash
	s := newShop(t)
	users := s.Create(hashed)
	s.Commit(s.delete("1"), batchtest.Delete(users, batchtest.Row("5", "c0ffee")))
	keys, err := mask.NewKeyring("", "")
	require.NoError(t, err)

	view := viewtest.Open(t, s.Archive)

	_, err = Write(t.Context(), view, Options{Transactions: ids(2), Keys: keys})
	require.ErrorContains(t, err, `1 changes cannot be reversed, the first in public.users: a rule hides column "email"`)

	result, err := Write(t.Context(), view, Options{Transactions: ids(2), Keys: keys, Force: true})
	require.NoError(t, err)
	require.Equal(t, []string{reinsert}, statementsOf(result))
	require.Equal(t, `"id" = '5'`, result.Irreversible[0].Key)
	require.NotContains(t, result.SQL, "c0ffee", "a hash must never be written back as a value")
}

func TestRefusals(t *testing.T) {
	for want, play := range map[string]func(s shop){
		"no row changes of transaction 2": func(shop) {},
		"the table was truncated":         func(s shop) { s.Commit(batchtest.Truncate(s.table)) },
		`lacks the old value of "a"`:      func(s shop) { s.Commit(s.update("9", "a1", batchtest.Unsent)) },
		"choose --tx 2@": func(s shop) {
			s.Commit(s.insert("2", "a", "b"))
			s.Now = s.Now.Add(time.Minute)
			reused := s.insert("3", "a", "b")
			reused.TxID = 2
			s.Append(reused)
			s.Commit()
		},
	} {
		s := newShop(t)
		play(s)
		_, err := Write(t.Context(), viewtest.Open(t, s.Archive), Options{Transactions: ids(2)})
		require.ErrorContains(t, err, want)
	}
}

func TestAMoveBetweenPartitionsIsNotReversedByHalf(t *testing.T) {
	root := &change.Root{ID: 1}
	changed := func(op change.Op, partition, seq int64) *trackedRow {
		c := &change.Change{Op: op, Seq: seq, TxID: 2, Table: &change.Table{ID: partition, Root: root}}
		return &trackedRow{entries: []rowhistory.Entry{{Change: c}}}
	}
	left := changed(change.Delete, 2, 10)
	arrived := changed(change.Insert, 3, 11)
	unrelated := changed(change.Insert, 3, 12)
	arrived.skip("changed again")

	skipPartialMoves([]*trackedRow{left, arrived, unrelated})
	require.True(t, left.verdict.Skipped)
	require.Equal(t, "changed again", arrived.verdict.Reason)
	require.False(t, unrelated.verdict.Skipped)
}

func TestTheScriptIsOneTransactionOfBoundedBlocks(t *testing.T) {
	u := &undoer{
		result:         Result{Transactions: ids(4711)},
		statements:     slices.Repeat([]statement{{sql: "DELETE"}}, 2001),
		writtenColumns: map[tableColumn]bool{{table: change.Name{Schema: "public", Name: "t"}, column: "a"}: true},
	}
	script := u.script()

	require.Equal(t, 3, strings.Count(script, "DECLARE one int;"))
	require.Len(t, statementsOf(Result{SQL: script}), 2001)
	require.Contains(t, script, `'{"undoes": 4711}'`)
	require.Contains(t, script, `VALUES ('"public"."t"', 'a')`)
	require.Equal(t, 1, strings.Count(script, "\nBEGIN;\n"))
	require.True(t, strings.HasSuffix(script, "\nCOMMIT;\n"))
}
