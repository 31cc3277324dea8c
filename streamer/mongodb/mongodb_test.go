package mongodb

import (
	"cmp"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mongodoc"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/streamer"
)

// shop returns the database of a source that has not connected.
func shop(t *testing.T) database {
	t.Helper()
	s, err := New(streamer.SourceOptions{URL: "mongodb://127.0.0.1/shop"}, nil)
	require.NoError(t, err)
	return s.database()
}

func document(t *testing.T, extendedJSON string) bson.Raw {
	t.Helper()
	if extendedJSON == "" {
		return nil
	}
	var raw bson.Raw
	require.NoError(t, bson.UnmarshalExtJSON([]byte(extendedJSON), false, &raw))
	return raw
}

func TestLSNsSortAsClusterTimesDo(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	times := []bson.Timestamp{{T: 1, I: math.MaxInt32}, {T: 2}, {T: 2, I: 1}, {T: math.MaxUint32, I: math.MaxInt32}}
	for range 30 {
		times = append(times, bson.Timestamp{T: random.Uint32(), I: random.Uint32N(math.MaxInt32)})
	}
	for _, a := range times {
		require.Positive(t, lsnOf(a))
		require.Equal(t, a, clusterTimeOf(lsnOf(a)))
		for _, b := range times {
			require.Equal(t, a.Compare(b), cmp.Compare(lsnOf(a), lsnOf(b)))
		}
	}
}

func TestLSNOfAResumeToken(t *testing.T) {
	require.Equal(t, lsnOf(bson.Timestamp{T: 0x65a0b1c2, I: 3}), lsnOfResumeToken("8265A0B1C2000000032B0229296E04"))
	require.Zero(t, lsnOfResumeToken("8265A0B1C2"))
	require.Zero(t, lsnOfResumeToken(""))
}

func TestAPositionCountsTheEventsOfOneClusterTime(t *testing.T) {
	p := position{From: 10, Last: 7}
	p.count(12)
	p.count(12)
	require.JSONEq(t, `{"from": 12, "seen": 2, "last": 7}`, string(p.encode()))

	p.skipTo(12)
	require.Equal(t, position{From: 12, Seen: 2, Last: 7}, p, "the two events would be read again")
	p.count(13)
	require.Equal(t, position{From: 13, Seen: 1, Last: 7}, p)
	p.skipTo(20)
	require.Equal(t, position{From: 20, Last: 7}, p)
}

func TestWhichEventsConcernTheArchive(t *testing.T) {
	d := shop(t)
	for collection, want := range map[string]bool{
		"orders":                    true,
		"tmp.orders":                true,
		"":                          true, // the whole database
		"system.views":              false,
		"tmp.agg_out.1234":          false,
		"tmpAb3de.renameCollection": false,
	} {
		e := &event{Namespace: namespace{Database: "shop", Collection: collection}}
		require.Equal(t, want, d.concerns(e), collection)
	}

	foreign := namespace{Database: "other", Collection: "orders"}
	require.False(t, d.concerns(&event{Namespace: foreign}))
	require.True(t, d.concerns(&event{Namespace: foreign, To: namespace{Database: "shop", Collection: "orders"}}))
}

func TestRowsOfAChange(t *testing.T) {
	// describe spells a row as its id, and a + if it has a document.
	describe := func(row change.Row) string {
		switch {
		case row == nil:
			return ""
		case row[1].Presence == change.Present:
			return string(row[0].Text) + "+"
		}
		return string(row[0].Text)
	}
	const plain, long = `{"_id": 1, "a": 2}`, `{"_id": {"$numberLong": "1"}}`
	for name, c := range map[string]struct {
		op                            change.Op
		before, after, oldRow, newRow string
	}{
		"insert":                  {op: change.Insert, after: plain, newRow: "1+"},
		"update":                  {op: change.Update, after: plain, newRow: "1+"},
		"update with a pre-image": {op: change.Update, before: plain, after: plain, oldRow: "1+", newRow: "1+"},
		"update with no document": {op: change.Update, newRow: "1"},
		"id of another type":      {op: change.Update, after: long, oldRow: "1", newRow: "1L+"},
		"delete":                  {op: change.Delete, oldRow: "1"},
		"delete with a pre-image": {op: change.Delete, before: long, oldRow: "1L+"},
	} {
		key := document(t, `{"_id": 1}`)
		oldRow, newRow := rowsOf(mongodoc.Columns(nil), c.op, key, document(t, c.before), document(t, c.after))
		require.Equal(t, c.oldRow, describe(oldRow), name)
		require.Equal(t, c.newRow, describe(newRow), name)
	}
}

func TestIDRangeBoundsTheIndex(t *testing.T) {
	hint := bson.E{Key: "hint", Value: bson.D{{Key: "_id", Value: 1}}}
	query, err := idRange(request.Key{[]byte("42")}, request.Key{[]byte("abc")})
	require.NoError(t, err)
	require.Equal(t, bson.D{
		{Key: "min", Value: document(t, `{"_id": 42}`)}, {Key: "max", Value: document(t, `{"_id": "abc"}`)}, hint,
	}, query)

	query, err = idRange(nil, nil)
	require.NoError(t, err)
	require.Equal(t, bson.D{hint}, query)
}

func TestAReadIsNeverBehindAnEarlierVisibilityWindow(t *testing.T) {
	d := shop(t)
	lastWrite := bson.Timestamp{T: 100, I: 5}
	d.raiseVisibleLSN(lsnOf(lastWrite) + 1)
	d.raiseVisibleLSN(lsnOf(bson.Timestamp{T: 99}))
	require.Contains(t, d.readConcern(latest), bson.E{Key: "afterClusterTime", Value: lastWrite})
	require.Contains(t, d.readConcern(lsnOf(lastWrite)), bson.E{Key: "atClusterTime", Value: lastWrite})
}

func TestExplain(t *testing.T) {
	denied := explain(mongo.CommandError{Code: codeUnauthorized, Message: "not authorized to find secret"})
	require.ErrorContains(t, denied, "role `read`")
	require.NotContains(t, denied.Error(), "secret")
	require.ErrorIs(t, explain(mongo.CommandError{Code: codeSnapshotTooOld}), streamer.ErrOutdated)
	require.NoError(t, explain(nil))
}
