package mongodoc

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/waltrail/waltrail/internal/change"
)

func parseJSON(t testing.TB, text string) bson.Raw {
	var document bson.Raw
	require.NoError(t, bson.UnmarshalExtJSON([]byte(text), false, &document))
	return document
}

func split(document bson.Raw, fields ...string) (*change.Table, change.Row) {
	table := &change.Table{Columns: Columns(fields)}
	return table, Row(table.Columns, bsoncore.Document(document).Lookup(IDColumn), document)
}

func TestValuesAreWrittenAsPeopleTypeThem(t *testing.T) {
	for value, want := range map[string]string{
		`{"$oid": "65f000000000000000000001"}`: "65f000000000000000000001",
		`42`:                                   "42",
		`{"$numberLong": "42"}`:                "42L",
		`"ann"`:                                "ann",
		`"42"`:                                 `"42"`,
		`"true"`:                               `"true"`,
		`true`:                                 "true",
		`1.5`:                                  `{"$numberDouble":"1.5"}`,
	} {
		original := bsoncore.Document(parseJSON(t, `{"v": `+value+`}`)).Lookup("v")
		require.Equal(t, want, string(Text(original)))

		back, err := Value([]byte(want))
		require.NoError(t, err)
		require.True(t, original.Equal(back), want)
	}
}

func TestAFieldLeavesTheDocumentHoweverItIsWritten(t *testing.T) {
	for document, want := range map[string]string{
		`{"_id": 1, "cards": {"number": "secret"}}`:                             "secret",
		`{"_id": 1, "Cards": {"NUMBER": "secret"}}`:                             "secret",
		`{"_id": 1, "cards.number": "secret"}`:                                  "secret",
		`{"_id": 1, "cards": [{"number": "secret"}, [{"number": "secret 2"}]]}`: `["secret","secret 2"]`,
	} {
		_, row := split(parseJSON(t, document), "cards.number")
		require.NotContains(t, string(row[1].Text), "secret", document)
		require.Equal(t, want, string(row[2].Text), document)
	}
}

func TestField(t *testing.T) {
	document := []byte(`{"a": {"b": "x"}}`)
	require.Equal(t, change.Text([]byte("x")), Field(document, "a.b"))
	require.Equal(t, change.Null, Field(document, "c").Presence)
	require.Equal(t, change.Absent, Field(document, "_id.part").Presence)
	require.Equal(t, change.Absent, Field([]byte("not JSON"), "a").Presence)
}

func TestDocumentShowsMasksAndLeavesOutDroppedFields(t *testing.T) {
	table, row := split(parseJSON(t, `{"_id": 1, "age": 40, "ssn": "123", "name": "ann"}`), "age", "ssn")
	table.Columns[2].Mask = change.Redact
	row[2].Text = []byte("[redacted]")
	table.Columns = table.Columns[:3]
	table.Omitted = []change.Omitted{{Name: "ssn", Mask: change.Drop}}

	document, err := Document(table, row[:3])
	require.NoError(t, err)
	require.Equal(t, parseJSON(t, `{"_id": 1, "age": "[redacted]", "name": "ann"}`), document)

	table.Columns[1].Mask = change.Hash
	_, err = Document(table, row[:3])
	require.ErrorContains(t, err, "keeps its documents out of the archive")
}

// isStorable reports whether a server could have stored a document: it is valid, and has one _id, which comes first.
func isStorable(document []byte) bool {
	var fields bson.D
	if bson.Raw(document).Validate() != nil || bson.Unmarshal(document, &fields) != nil {
		return false
	}
	isID := func(e bson.E) bool { return e.Key == IDColumn }
	if slices.IndexFunc(fields, isID) != 0 || slices.ContainsFunc(fields[1:], isID) {
		return false
	}
	again, err := bson.Marshal(fields)
	return err == nil && bytes.Equal(again, document)
}

func FuzzDocumentsComeBackWhole(f *testing.F) {
	for _, text := range []string{
		`{"_id": 1, "a": {"b": [1, 2]}, "A.b": "7"}`,
		`{"_id": "1L", "a": [{"b": null}, [{"B": {"$numberLong": "5"}}], 3],
		  "c": {"$regularExpression": {"pattern": "", "options": ""}}}`,
		`{"_id": {"$bson": "x"}, "a": {"$bson": "AAAA"}}`,
		`{"_id": null, "$bson": "x", "c": {"$numberDouble": "NaN"}}`,
		`{"_id": 2, "c": {"$waltrail": "a"}, "a": 1}`,
	} {
		f.Add([]byte(parseJSON(f, text)))
	}
	f.Fuzz(func(t *testing.T, document []byte) {
		if !isStorable(document) {
			return
		}
		for _, fields := range [][]string{nil, {"a", "a.b", "c"}} {
			back, err := Document(split(document, fields...))
			require.NoError(t, err)
			require.Equal(t, document, []byte(back), "with the fields %q", fields)
		}
	})
}
