package mongodoc

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/waltrail/waltrail/internal/change"
)

type rules map[string]change.Mask

// updateOf returns an update of a document with the _id 1, and the row that the archive has of that document.
func updateOf(document, description bson.Raw, fields rules) (Update, change.Row) {
	u := Update{
		Columns:     Columns(slices.Sorted(maps.Keys(fields))),
		ID:          bsoncore.Value{Type: bsoncore.TypeInt32, Data: bsoncore.AppendInt32(nil, 1)},
		Description: description,
	}
	archived := Row(u.Columns, u.ID, document)
	for i, column := range u.Columns {
		u.Masks = append(u.Masks, fields[column.Name])
		if u.hides(i) && archived[i].Presence == change.Present {
			archived[i].Text = []byte("masked")
		}
	}
	return u, archived
}

func described(t testing.TB, delta string) bson.Raw {
	return relaxed(t, `{"$v": 2, "diff": `+delta+`}`)
}

func relaxed(t testing.TB, text string) (document bson.Raw) {
	require.NoError(t, bson.UnmarshalExtJSON([]byte(text), false, &document))
	return document
}

func TestAnUpdateGivesTheServersBytes(t *testing.T) {
	for name, c := range map[string]struct{ before, delta, after string }{
		"in place": {`{"a": 1, "b": 2}`, `{"u": {"a": {"$numberLong": "1"}}}`, `{"a": {"$numberLong": "1"}, "b": 2}`},
		"moved":    {`{"a": 1, "b": 2}`, `{"i": {"z": 0, "a": 3}}`, `{"b": 2, "z": 0, "a": 3}`},
		"deleted":  {`{"a": 1, "b": 2}`, `{"d": {"a": false}}`, `{"b": 2}`},
		"dots":     {`{"a.b": 1, "a": {"b": 1}}`, `{"u": {"a.b": 2}}`, `{"a.b": 2, "a": {"b": 1}}`},
		"digits":   {`{"a": {"x": 1}}`, `{"sa": {"i": {"3": 2}}}`, `{"a": {"x": 1, "3": 2}}`},
		"no name":  {`{"": {"a": 1}}`, `{"s": {"u": {"a": 2}}}`, `{"": {"a": 2}}`},
		"padded":   {`{"a": [1]}`, `{"sa": {"a": true, "u3": 2}}`, `{"a": [1, null, null, 2]}`},
		"cut":      {`{"a": [{}, 2, 3]}`, `{"sa": {"a": true, "l": 1, "s0": {"i": {"x": 1}}}}`, `{"a": [{"x": 1}]}`},
		"base64":   {`{"a": {"$waltrail": "k"}, "k": 1}`, `{"u": {"k": 2}}`, `{"a": {"$waltrail": "k"}, "k": 2}`},
	} {
		for _, fields := range []rules{nil, {"a": "", "a.x": change.Encrypt, "k": ""}} {
			u, archived := updateOf(relaxed(t, c.before), described(t, c.delta), fields)
			row, err := u.Apply(archived)
			require.NoError(t, err, name)
			require.Equal(t, Row(u.Columns, u.ID, relaxed(t, c.after)), row, name)
		}
	}
}

func TestAnUpdateThatDoesNotFitIsRefused(t *testing.T) {
	document := relaxed(t, `{"n": 1, "list": [1], "twice": 1, "twice": 2}`)
	for _, delta := range []string{
		`{"u": {"missing": 1}}`, `{"smissing": {"i": {"a": 1}}}`, `{"sn": {"i": {"a": 1}}}`, `{"u": {"twice": 3}}`,
		`{"slist": {"i": {"a": 1}}}`, `{"slist": {"a": true, "s1": {}}}`, `{"slist": {"a": true, "u999999999": 1}}`,
		`{"slist": {"a": true, "l": -1}}`, `{"b": {"n": {}}}`, `{"u": {"_id": {"$numberLong": "1"}}}`, `1`,
	} {
		u, archived := updateOf(document, described(t, delta), nil)
		_, err := u.Apply(archived)
		require.Error(t, err, delta)
	}
	u, archived := updateOf(document, nil, nil)
	_, err := u.Apply(archived)
	require.ErrorIs(t, err, errUnknownDelta)
}

func TestAnUpdateOfHiddenFields(t *testing.T) {
	const (
		same    = "(as archived)"
		null    = "(null)"
		refused = "(refused)"
		beside  = `{"u": {"n": 2}}`
		at      = `{"sp": {"u": {"id": "new"}}}`
		above   = `{"u": {"p": {"ID": "new"}}}`
		below   = `{"sp": {"sid": {"u": {"x": "new"}}}}`
		removed = `{"d": {"p": false}}`
		pushed  = `{"scards": {"a": true, "u2": {"no": "new"}}}`
		renamed = `{"scards": {"a": true, "s1": {"i": {"label": "x"}}}}`
	)
	document := relaxed(t, `{"n": 1, "p": {"id": {"x": "old"}}, "cards": [{"no": "old"}, {"no": "old"}]}`)
	for _, c := range []struct {
		fields              rules
		delta, column, want string
	}{
		{rules{"p.id": change.Hash}, beside, "p.id", same},
		{rules{"p.id": change.Hash}, at, "p.id", "new"},
		{rules{"p.id": change.Hash}, above, "p.id", "new"},
		{rules{"p.id": change.Hash}, removed, "p.id", null},
		{rules{"p.id": change.Hash}, below, "p.id", refused},
		{rules{"p.id": change.Redact}, below, "p.id", ""},
		{rules{"p.id": change.Drop}, below, "p.id", same},
		{rules{"p.id": change.Encrypt}, below, "p.id", `{"x":"new"}`},
		{rules{"cards.no": change.Hash}, renamed, "cards.no", same},
		{rules{"cards.no": change.Hash}, pushed, "cards.no", refused},
		{rules{"cards.no": change.Drop}, pushed, "cards.no", same},
		{rules{"cards.no": change.Encrypt}, pushed, "cards.no", `["old","old","new"]`},
		{rules{"p": change.Drop, "p.id": ""}, beside, "p.id", same},
		{rules{"p": change.Drop, "p.id": ""}, above, "p.id", "new"},
		{rules{"p": change.Drop, "p.id": ""}, at, "p.id", refused},
		{rules{"document": change.Drop, "n": ""}, beside, "n", refused},
	} {
		u, archived := updateOf(document, described(t, c.delta), c.fields)
		row, err := u.Apply(archived)
		if c.want == refused {
			require.ErrorIs(t, err, errHidden, "%v", c)
			continue
		}
		require.NoError(t, err, "%v", c)
		value := row[positionOf(u.Columns, c.column)]
		got := map[change.Presence]string{change.Absent: same, change.Null: null, change.Present: string(value.Text)}
		require.Equal(t, c.want, got[value.Presence], "%v", c)
		require.NotContains(t, string(row[1].Text), "new", "%v", c)
		require.False(t, slices.ContainsFunc(row, containsVeil), "%v", c)
	}
}

func FuzzUpdatesLeaveNoVeil(f *testing.F) {
	f.Add([]byte(described(f, `{"d": {"n": false}, "sp": {"sid": {"i": {"y": 1}}}}`)))
	f.Add([]byte(described(f, `{"scards": {"a": true, "l": 1, "s0": {"u": {"no": 2}}, "u3": []}}`)))
	document := relaxed(f, `{"n": 1, "p": {"id": {"x": 1}}, "cards": [{"no": 1}, {"no": 2}]}`)
	f.Fuzz(func(t *testing.T, description []byte) {
		var fields bson.D
		if bson.Raw(description).Validate() != nil || bson.Unmarshal(description, &fields) != nil {
			return
		}
		u, archived := updateOf(document, description, rules{"p.id": change.Redact, "cards.no": change.Hash})
		row, _ := u.Apply(archived)
		require.False(t, slices.ContainsFunc(row, containsVeil))
	})
}
