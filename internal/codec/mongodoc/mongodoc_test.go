package mongodoc

import (
	"bytes"
	"slices"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/waltrail/waltrail/internal/change"
)

func FuzzDocumentsComeBackWhole(f *testing.F) {
	for _, text := range []string{
		`{"_id": 1, "a": {"b": [1, 2]}, "A.b": "7"}`, `{"_id": "1L", "a": [{"b": null}, [{"B": {"$numberLong": "5"}}], 3], "c": {"$regularExpression": {"pattern": "", "options": ""}}}`,
		`{"_id": {"$bson": "x"}, "a": {"$bson": "AAAA"}}`, `{"_id": null, "$bson": "x", "c": {"$numberDouble": "NaN"}}`, `{"_id": 2, "c": {"$waltrail": "a"}, "a": 1}`,
	} {
		var document bson.Raw
		if err := bson.UnmarshalExtJSON([]byte(text), false, &document); err != nil {
			f.Fatal(err)
		}
		f.Add([]byte(document))
	}
	f.Fuzz(func(t *testing.T, document []byte) {
		// The server stores only what is valid, with its one id first.
		var fields bson.D
		if bson.Raw(document).Validate() != nil || bson.Unmarshal(document, &fields) != nil || len(fields) == 0 ||
			fields[0].Key != IDColumn ||
			slices.ContainsFunc(fields[1:], func(e bson.E) bool { return e.Key == IDColumn }) {
			return
		}
		if again, err := bson.Marshal(fields); err != nil || !bytes.Equal(again, document) {
			return
		}
		for _, lifted := range [][]string{nil, {"a", "a.b", "c"}} {
			table := &change.Table{Columns: Columns(lifted)}
			back, err := Document(table, Row(table.Columns, bsoncore.Document(document).Lookup(IDColumn), document))
			if err != nil || !bytes.Equal(back, document) {
				t.Fatalf("with %q, %q came back as %q: %v", lifted, document, []byte(back), err)
			}
		}
	})
}
