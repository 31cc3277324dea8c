package erase

import (
	"context"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/functions/audit"
	"github.com/waltrail/waltrail/functions/audit/audittest"
	"github.com/waltrail/waltrail/functions/compact"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mask"
	"github.com/waltrail/waltrail/internal/config/tableconfig"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
	"github.com/waltrail/waltrail/internal/filter/tablefilter"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/internal/request/legalhold"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/internal/testenv/storetest"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet/batchtest"
)

const (
	usersID  = 7
	ordersID = 8
)

// newShop returns an archive of users(id, name) and orders(id, user_id), and the source that writes to it.
func newShop(t *testing.T) (*storetest.Memory, *batchtest.Archive, *change.Table) {
	archive := storetest.NewMemory()
	source := batchtest.New(t, archive)
	users := source.Create(batchtest.Table(usersID, "users", "name"))
	orders := source.Create(batchtest.Table(ordersID, "orders", "user_id"))
	source.Commit(
		batchtest.Insert(users, batchtest.Row("1", "ann")),                                        // seq 3
		batchtest.Insert(users, batchtest.Row("2", "bob")),                                        // 4
		batchtest.Insert(users, batchtest.Row("3", "Bob")),                                        // 5
		batchtest.Insert(orders, batchtest.Row("10", "1")),                                        // 6
		batchtest.Insert(orders, batchtest.Row("11", "2")),                                        // 7
		batchtest.Update(users, batchtest.Row("1", batchtest.Unsent), batchtest.Row("9", "anna")), // 8
		batchtest.Insert(orders, batchtest.Row("12", "9")),                                        // 9
		batchtest.Insert(orders, batchtest.Row("13", "404")),                                      // 10
		batchtest.Truncate(orders),                                                                // 11
	)
	source.Cut()
	_, err := compact.New(archive, compact.Options{}).Run(t.Context())
	require.NoError(t, err)
	return archive, source, users
}

// usersWhere returns the subjects for a condition on users, with a link from their orders.
func usersWhere(t *testing.T, condition string) Subjects {
	users, err := tablefilter.Parse([]string{"users"})
	require.NoError(t, err)
	where, err := rowfilter.Parse([]string{condition})
	require.NoError(t, err)
	settings := &tableconfig.Settings{}
	require.NoError(t, settings.Set("orders: {links: {user_id: users.id}}"))
	return Subjects{Tables: users, Where: where, Settings: settings, Keys: &mask.Keyring{}}
}

func TestSearch(t *testing.T) {
	tests := []struct {
		name      string
		condition string
		force     bool
		want      map[int64]request.ErasedTable
		wantNotes int
	}{
		{
			name:      "follows a row through a change of its key, and its children under both keys",
			condition: "name=ann",
			want: map[int64]request.ErasedTable{
				usersID:  {Rows: 1, Live: 1, Seqs: request.Seqs{{3, 3}, {8, 8}}},
				ordersID: {Rows: 2, Seqs: request.Seqs{{6, 6}, {9, 9}}},
			},
		},
		{
			name:      "finds the children of a parent that the archive does not have",
			condition: "id=404",
			want:      map[int64]request.ErasedTable{ordersID: {Rows: 1, Seqs: request.Seqs{{10, 10}}}},
			wantNotes: 1,
		},
		{
			name:      "notes another spelling when forced",
			condition: "name=bob",
			force:     true,
			want: map[int64]request.ErasedTable{
				usersID:  {Rows: 1, Live: 1, Seqs: request.Seqs{{4, 4}}},
				ordersID: {Rows: 1, Seqs: request.Seqs{{7, 7}}},
			},
			wantNotes: 1,
		},
		{name: "finds nothing", condition: "name=nobody", want: map[int64]request.ErasedTable{}},
	}
	archive, _, _ := newShop(t)
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			subjects := usersWhere(t, test.condition)
			subjects.Force = test.force
			plan, err := Search(t.Context(), archive, subjects)
			require.NoError(t, err)
			require.Equal(t, test.want, plan.request.Tables)
			require.Equal(t, []int64{2, 11}, []int64{plan.request.Batch, plan.request.Seq})
			require.Len(t, plan.Notes, test.wantNotes)
		})
	}
}

func TestSearchRefuses(t *testing.T) {
	archive, source, users := newShop(t)
	search := func(condition string) error {
		_, err := Search(t.Context(), archive, usersWhere(t, condition))
		return err
	}
	require.ErrorContains(t, search("email=x"), "email")
	require.ErrorContains(t, search("name=bob"), "only in letter case")

	require.NoError(t, legalhold.Place(t.Context(), archive, "lawsuit", []int64{ordersID}))
	require.ErrorContains(t, search("name=ann"), "legal hold lawsuit covers public.orders")

	source.Alter(*users, change.Marker{What: "rewrite", Stale: "it was rewritten", Requested: true})
	source.Cut()
	require.ErrorContains(t, search("name=ann"), "a copy of public.users is under way")
}

// sendErasure asks for ann's erasure, and returns functions that can carry it out.
func sendErasure(t *testing.T, archive store.Store) *Functions {
	plan, err := Search(t.Context(), archive, usersWhere(t, "name=ann"))
	require.NoError(t, err)
	require.NoError(t, plan.Send(t.Context(), archive))

	auditor := audit.New(archive, audit.Options{Signer: audittest.NewSigner(t)})
	return &Functions{
		Compact: compact.New(archive, compact.Options{}).Run,
		Audit: func(ctx context.Context) error {
			_, err := auditor.Run(ctx)
			return err
		},
		Load: func(context.Context) error { return nil },
	}
}

func TestFinishReturnsASealedReceipt(t *testing.T) {
	archive, _, _ := newShop(t)
	functions := sendErasure(t, archive)
	receipts, err := Finish(t.Context(), archive, functions, slog.Default())
	require.NoError(t, err)
	require.Len(t, receipts, 1)
	require.Equal(t, manifests.ErasedTable{Rows: 1, Live: 1, Changes: 2}, receipts[0].Tables[usersID])
	seal, err := manifests.ParseSeal([]byte(receipts[0].Seal))
	require.NoError(t, err)
	require.Equal(t, receipts[0].Finished, seal.Manifest)
	require.Empty(t, archive.Keys(request.Root))

	plan, err := Search(t.Context(), archive, usersWhere(t, "name=ann"))
	require.NoError(t, err)
	require.Empty(t, plan.Tables)
}

func TestFinishSaysWhatAnErasureWaitsFor(t *testing.T) {
	archive, _, _ := newShop(t)
	functions := sendErasure(t, archive)

	require.NoError(t, legalhold.Place(t.Context(), archive, "lawsuit", nil))
	_, err := Finish(t.Context(), archive, functions, slog.Default())
	require.ErrorContains(t, err, "waits for legal hold lawsuit")

	require.NoError(t, legalhold.Release(t.Context(), archive, "lawsuit"))
	functions.Audit = func(context.Context) error { return nil }
	_, err = Finish(t.Context(), archive, functions, slog.Default())
	require.ErrorContains(t, err, "still waits for audit")
}
