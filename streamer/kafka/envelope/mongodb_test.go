package envelope

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mongodoc"
)

// The connector writes the legacy "strict" form of Extended JSON.
const strictDocument = `{"_id": 1, "at": {"$date": 1746035995921}, "b": {"$binary": "AP8=", "$type": "00"},
	"n": {"$numberLong": "7"}, "x": 1.0}`

func TestADocumentKeepsItsTypes(t *testing.T) {
	document, ok := parseDocument(strictDocument)
	require.True(t, ok)
	d := Documents{ID: DocumentID("1"), After: document}
	_, after := d.Rows(change.Insert, mongodoc.Columns(nil))
	require.JSONEq(t, `{"at": {"$date": {"$numberLong": "1746035995921"}},
		"b": {"$binary": {"base64": "AP8=", "subType": "00"}},
		"n": {"$numberLong": "7"}, "x": {"$numberDouble": "1.0"}}`, string(after[1].Text))
}

func FuzzDocuments(f *testing.F) {
	f.Add(strictDocument)
	f.Add(`1, "id": 2`)
	f.Fuzz(func(t *testing.T, text string) {
		d := Documents{ID: DocumentID(text)}
		d.After, _ = parseDocument(text)
		_, after := d.Rows(change.Update, mongodoc.Columns([]string{"a.b"}))
		require.Equal(t, change.Present, after[0].Presence)
	})
}
