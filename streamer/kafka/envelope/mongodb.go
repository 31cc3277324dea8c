package envelope

// Debezium's connector for MongoDB sends each document as a string of Extended JSON, and its _id as another, in the
// key's field "id".

import (
	"cmp"

	"github.com/tidwall/gjson"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mongodoc"
)

// Documents is what an event has of a MongoDB document. Which columns that makes depends on the rules.
type Documents struct {
	ID bsoncore.Value
	// Before and After are nil if the event lacks them.
	Before, After bson.Raw
}

func (e *Event) readDocuments(op string, key, value Value) (err error) {
	e.Op = ops[op]
	if e.Op == 0 || e.Op == change.Truncate {
		return errUnknownOp
	}
	e.noteSnapshot(op)

	var d Documents
	if d.Before, err = documentOf(value.Get("before")); err != nil {
		return err
	}
	if d.After, err = documentOf(value.Get("after")); err != nil {
		return err
	}
	if e.Op == change.Insert && d.After == nil {
		return Unreadable("it has no document")
	}

	// The key may spell a number with another width than the document does, and a delete has only the key.
	if id := key.Get("id"); id.Exists() {
		d.ID = DocumentID(cmp.Or(id.Str, id.Raw))
	} else if d.ID = bsoncore.Document(d.After).Lookup(mongodoc.IDColumn); d.ID.Type == 0 {
		return Unreadable("it has no _id")
	}
	e.Documents = &d
	e.Key = []string{mongodoc.IDColumn}
	return nil
}

// documentOf returns nil for null.
func documentOf(field gjson.Result) (bson.Raw, error) {
	if field.Type == gjson.Null {
		return nil, nil
	}
	document, ok := parseDocument(cmp.Or(field.Str, field.Raw))
	if !ok {
		return nil, Unreadable("its document is not Extended JSON")
	}
	return document, nil
}

func parseDocument(text string) (document bson.Raw, ok bool) {
	if !gjson.Valid(text) || !gjson.Parse(text).IsObject() {
		return nil, false
	}
	if err := bson.UnmarshalExtJSON([]byte(text), false, &document); err != nil {
		return nil, false
	}
	return document, document.Validate() == nil
}

// DocumentID returns the _id that a record's key spells. A text that is not Extended JSON is a string.
func DocumentID(text string) bsoncore.Value {
	if document, ok := parseDocument(`{"id":` + text + `}`); ok && gjson.Valid(text) {
		return bsoncore.Document(document).Lookup("id")
	}
	return bsoncore.Value{Type: bsoncore.TypeString, Data: bsoncore.AppendString(nil, text)}
}

// Rows returns an event's rows in a collection's columns. If an update has no document, as when that was deleted
// before the connector could look it up, then its new row has NULL for it.
func (d *Documents) Rows(op change.Op, columns []change.Column) (before, after change.Row) {
	if op == change.Delete || op == change.Update && d.Before != nil {
		before = mongodoc.Row(columns, d.ID, d.Before)
	}
	if op == change.Delete {
		return before, nil
	}
	after = mongodoc.Row(columns, d.ID, d.After)
	for i := range after {
		if after[i].Presence == change.Absent {
			after[i].Presence = change.Null
		}
	}
	return before, after
}
