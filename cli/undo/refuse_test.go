package undo

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/cli/internal/viewtest"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mask"
	"github.com/waltrail/waltrail/parquet/batchtest"
)

func ids(each ...int64) []Transaction {
	var transactions []Transaction
	for _, id := range each {
		transactions = append(transactions, Transaction{ID: id})
	}
	return transactions
}

func TestSeveralTransactionsAreJudgedTogether(t *testing.T) {
	for name, test := range map[string]struct {
		// second, third and fourth are the changes of transactions 2 to 4, of which 2 and 4 are undone.
		second, third, fourth func(s shop) change.Change
		conflict              string
	}{
		"another row in between": {
			second: func(s shop) change.Change { return s.update("1", "a1", "b0") },
			third:  func(s shop) change.Change { return s.insert("2", "a", "b") },
			fourth: func(s shop) change.Change { return s.delete("1") },
		},
		"in between, the column that only the newer one changed": {
			second: func(s shop) change.Change { return s.update("1", "a1", "b0") },
			third:  func(s shop) change.Change { return s.update("1", "a1", "b1") },
			fourth: func(s shop) change.Change { return s.update("1", "a1", "b2") },
		},
		"in between, the column that the older one changed": {
			second:   func(s shop) change.Change { return s.update("1", "a1", "b0") },
			third:    func(s shop) change.Change { return s.update("1", "a2", "b0") },
			fourth:   func(s shop) change.Change { return s.update("1", "a3", "b0") },
			conflict: `"public"."t" WHERE "id" = '1' (changed again, last by transaction 3)`,
		},
		"in between, the key was taken": {
			second:   func(s shop) change.Change { return s.delete("1") },
			third:    func(s shop) change.Change { return s.insert("1", "other", "row") },
			fourth:   func(s shop) change.Change { return s.delete("1") },
			conflict: "its key now has a row that was written by transaction 3",
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t)
			s.Commit(test.second(s))
			s.Commit(test.third(s))
			s.Commit(test.fourth(s))
			result, err := Write(t.Context(), viewtest.Open(t, s.Archive), Options{Transactions: ids(4, 2, 4)})
			if test.conflict != "" {
				require.ErrorContains(t, err, test.conflict)
				return
			}
			require.NoError(t, err)
			require.Equal(t, 2, result.Reversed)
			require.Equal(t, resetA, statementsOf(result)[1])
			require.Contains(t, result.SQL, `{"undoes": "2, 4"}`)
		})
	}
}

func TestEveryTransactionMustBeFound(t *testing.T) {
	s := newShop(t)
	_, err := Write(t.Context(), viewtest.Open(t, s.Archive), Options{Transactions: ids(9, 1), Force: true})
	require.ErrorContains(t, err, "no row changes of transaction 9")
}

func TestAnUpdateThatMayHaveChangedAHiddenColumnNeedsForce(t *testing.T) {
	redacted := batchtest.Table(2, "users", "plan", "name")
	redacted.Columns[2].Mask = change.Redact
	s := newShop(t)
	users := s.Create(redacted)
	s.Commit(batchtest.Update(users, batchtest.Row("5", "free", "x"), batchtest.Row("5", "paid", "x")))
	keys, err := mask.NewKeyring("", "")
	require.NoError(t, err)

	_, err = Write(t.Context(), viewtest.Open(t, s.Archive), Options{Transactions: ids(2), Keys: keys})
	require.ErrorContains(t, err, `A rule hides "name"`)
}

func TestAnErrorNamesAFewRowsByTheirKeysOnly(t *testing.T) {
	rows := make([]Row, maxNamedRows+2)
	rows[0] = Row{Table: change.Name{Schema: "public", Name: "bag"}, Key: "secret", keyless: true}
	text := describeConflicts(rows)
	require.Contains(t, text, `a row of "public"."bag"`)
	require.Contains(t, text, "and 2 more")
	require.NotContains(t, text, "secret")
}
