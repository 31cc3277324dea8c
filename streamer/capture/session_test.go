package capture

import (
	"bytes"
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/internal/testenv/storetest"
	"github.com/waltrail/waltrail/streamer/streamertest"
)

// insert returns an action that adds a row to orders, in the open transaction.
func insert(ctx context.Context, s *Session, values ...string) func() error {
	return func() error {
		table, err := s.Describe(ctx, layoutOf(orders, "id", "note"))
		if err != nil {
			return err
		}
		return s.Row(table, change.Insert, nil, rowOf(values...))
	}
}

// transaction returns an action that wraps another in a transaction.
func transaction(s *Session, lsn int64, body func() error) func() error {
	return func() error {
		s.Begin(Transaction{LSN: lsn})
		defer s.Commit()
		return body()
	}
}

func rowsOf(changes []streamertest.Change, op change.Op) (rows []string) {
	for _, c := range changes {
		if c.Op == op {
			rows = append(rows, c.After)
		}
	}
	return rows
}

func TestASessionResumesInsideATransaction(t *testing.T) {
	archive := storetest.NewMemory()
	errBroken := errors.New("the connection broke")
	err := streamOnce(t, newSource(t, nil, ""), archive, func(ctx context.Context, s *Session, f *script) error {
		_ = s.Push(ctx, 0, func() error {
			s.Begin(Transaction{LSN: 200})
			f.position = 7
			return insert(ctx, s, "1", "a")()
		})
		return errBroken
	})
	require.ErrorIs(t, err, errBroken)
	first := streamertest.Batches(t, archive)[1]
	require.JSONEq(t, `{"place":7,"open":true,"last_table_id":1,"last_schema_id":1}`, string(first.Checkpoint))
	require.EqualValues(t, 2, first.LastSeq, "what was read before the failure is archived")
	require.Zero(t, first.CompleteSeq)

	resumedAt := 0
	err = streamOnce(t, newSource(t, nil, ""), archive, func(ctx context.Context, s *Session, f *script) error {
		resumedAt = f.position
		return s.Push(ctx, 0, transaction(s, 200, insert(ctx, s, "2", "b")))
	})
	require.NoError(t, err)
	require.Equal(t, 7, resumedAt)
	changes := streamertest.Changes(t, archive)
	require.Equal(t, "scc", streamertest.Ops(changes), "the table is known, so it gets no second marker")
	require.Equal(t, []string{"1,a", "2,b"}, rowsOf(changes, change.Insert))
	second := streamertest.Batches(t, archive)[2]
	require.EqualValues(t, 201, second.EndLSN)
	require.EqualValues(t, 3, second.CompleteSeq)
}

func fiveOrders() *fakeDatabase {
	return &fakeDatabase{
		layout: layoutOf(orders, "id", "note"),
		rows:   [][]string{{"1", "a"}, {"2", "b"}, {"3", "c"}, {"4", "d"}, {"5", "e"}},
	}
}

func TestATableIsCopiedOnceAndAgainOnRequest(t *testing.T) {
	for name, key := range map[string][]string{"with a key": {"id"}, "with none": nil} {
		t.Run(name, func(t *testing.T) {
			archive := storetest.NewMemory()
			database := fiveOrders()
			database.layout.Key = key
			for range 2 {
				require.NoError(t, streamOnce(t, newSource(t, database, ""), archive, idle))
			}
			changes := streamertest.Changes(t, archive)
			require.Equal(t, "sbrrrrre", streamertest.Ops(changes))
			require.NotEmpty(t, changes[0].Marker.Stale)
			require.Equal(t, []string{"1,a", "2,b", "3,c", "4,d", "5,e"}, rowsOf(changes, change.Copied))
			require.Equal(t, change.Marker{FromSeq: 2, Rows: 5}, changes[7].Marker)

			_, err := request.Send(t.Context(), archive, []request.Copy{{Table: 1}})
			require.NoError(t, err)
			require.NoError(t, streamOnce(t, newSource(t, database, ""), archive, idle))
			changes = streamertest.Changes(t, archive)[8:]
			require.Equal(t, "sbrrrrre", streamertest.Ops(changes))
			require.Equal(t, change.Marker{What: "copy requested", Requested: true}, changes[0].Marker)
		})
	}
}

// failAfter makes reads fail for good once they start after a key.
func failAfter(key string) func(context.Context, request.Key) error {
	return func(_ context.Context, from request.Key) error {
		if from != nil && string(from[0]) >= key {
			return problem.Newf("grant it", "permission denied")
		}
		return nil
	}
}

func TestAnInterruptedCopyGoesOnUnlessItsKeysAreHidden(t *testing.T) {
	tests := map[string]struct {
		rules     string
		storesKey bool
	}{
		"no rules":                 {storesKey: true},
		"a mask on another column": {rules: "orders: {columns: {note: redact}}", storesKey: true},
		"a mask on the key":        {rules: "orders: {columns: {id: hash}}"},
		"a row filter":             {rules: "orders: {rows: {note: [a, b, c, d, e]}}"},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			archive := storetest.NewMemory()
			database := fiveOrders()
			database.beforeRead = failAfter("2")
			err := streamOnce(t, newSource(t, database, test.rules), archive, idle)
			require.ErrorContains(t, err, "permission denied")

			storesKey := false
			for _, batch := range streamertest.Batches(t, archive) {
				state, err := batch.State()
				require.NoError(t, err)
				storesKey = storesKey || bytes.Contains(state["1"], []byte(`"after"`))
			}
			require.Equal(t, test.storesKey, storesKey)

			database.beforeRead = nil
			require.NoError(t, streamOnce(t, newSource(t, database, test.rules), archive, idle))
			changes := streamertest.Changes(t, archive)
			if !test.storesKey {
				require.Equal(t, "s"+"brr"+"brrrrre", streamertest.Ops(changes))
				return
			}
			require.Equal(t, "s"+"brre"+"brrre", streamertest.Ops(changes))
			require.Equal(t, change.Marker{FromSeq: 2, Rows: 2, More: true}, changes[4].Marker)
			require.Equal(t, change.Marker{FromSeq: 6, Rows: 3, Follows: 2}, changes[9].Marker)
		})
	}
}

func TestACopyOfAChangingTableEndsWithAnEmptyChunk(t *testing.T) {
	archive := storetest.NewMemory()
	database := fiveOrders()
	reading := make(chan struct{})
	inserted := make(chan struct{})
	database.beforeRead = func(_ context.Context, from request.Key) error {
		if from == nil {
			close(reading)
			<-inserted
		}
		return nil
	}
	err := streamOnce(t, newSource(t, database, ""), archive, func(ctx context.Context, s *Session, f *script) error {
		<-reading
		_ = s.Push(ctx, 0, func() error {
			defer close(inserted)
			return transaction(s, 200, insert(ctx, s, "6", "f"))()
		})
		return idle(ctx, s, f)
	})
	require.NoError(t, err)

	changes := streamertest.Changes(t, archive)
	require.Equal(t, "sc"+"brrrrre"+"be", streamertest.Ops(changes))
	require.Equal(t, change.Marker{FromSeq: 2, Rows: 5, More: true}, changes[8].Marker)
	require.Equal(t, change.Marker{FromSeq: 10, Follows: 3}, changes[10].Marker)
}
