package mongodoc

// An update is applied to the archived row in three steps: the row becomes a document again, with a veil in place of
// each value that a rule keeps out of the archive; the delta is applied to that; and Row splits the result as it does
// any document. So the rules reach an update's values just as they reach an insert's, whatever its paths are.

import (
	"bytes"
	"crypto/rand"
	"errors"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/waltrail/waltrail/internal/change"
)

// A veil is a string that no document has. It turns into alteredVeil when an update reaches into it.
var (
	veilText    = []byte("veil-" + rand.Text())
	alteredVeil = stringValue(slices.Concat(veilText, []byte("-altered")))
)

var errHidden = errors.New("it changed a part of a value that a rule hides")

func isVeil(value bsoncore.Value) bool {
	return value.Type == bsoncore.TypeString && bytes.Contains(value.Data, veilText)
}

func containsVeil(value change.Value) bool {
	if !bytes.HasPrefix(value.Text, []byte(base64Prefix)) {
		return bytes.Contains(value.Text, veilText)
	}
	decoded, _ := decode(value.Text) // Row has just encoded it
	return bytes.Contains(decoded, veilText)
}

// Update is an update of one document, as the oplog describes it.
type Update struct {
	// Columns are the collection's. Masks has the rule of each, and is empty where the archive has the plain value.
	Columns []change.Column
	Masks   []change.Mask
	ID      bsoncore.Value
	// Description is the event's rawUpdateDescription.
	Description bson.Raw
}

// Apply returns the row that the update makes of an archived one, whose encrypted values must be decrypted. The result
// has plain values, except that a hidden value which is as it was is absent. Errors quote nothing of the document.
func (u Update) Apply(archived change.Row) (change.Row, error) {
	if u.hides(positionOf(u.Columns, DocumentColumn)) {
		return nil, errHidden
	}

	before, err := u.veiledDocument(archived)
	if err != nil {
		return nil, errMisfit
	}
	after, err := Updated(before, u.Description)
	if err != nil {
		return nil, err
	}
	if !bsoncore.Document(after).Lookup(IDColumn).Equal(u.ID) {
		return nil, errors.New("it gave the _id another type")
	}

	row := Row(u.Columns, u.ID, after)
	if !bytes.Contains(after, veilText) {
		return row, nil
	}
	return u.unveil(Row(u.Columns, u.ID, before), row)
}

// hides reports whether a column's values cannot be had back from the archive.
func (u Update) hides(position int) bool {
	return u.Masks[position] != "" && u.Masks[position] != change.Encrypt
}

// veiledDocument returns an archived row's document, with a veil for each placeholder whose value is not known.
func (u Update) veiledDocument(archived change.Row) (bson.Raw, error) {
	row := slices.Clone(archived)
	for i, column := range u.Columns {
		switch {
		case column.Name == IDColumn:
			row[i] = change.Text(Text(u.ID))
		case column.Name == DocumentColumn:
		case u.hides(i), row[i].Presence != change.Present:
			row[i] = change.Text(veilText)
		}
	}
	return Document(&change.Table{Columns: u.Columns}, row)
}

// unveil returns an update's new row with no veil, given both of its veiled rows.
func (u Update) unveil(before, after change.Row) (change.Row, error) {
	veiled := make([]bool, len(after))
	for i := range after {
		veiled[i] = containsVeil(after[i])
	}

	row := slices.Clone(after)
	for i, mask := range u.Masks {
		// A field inside a veiled one cannot be seen either, and is known only if neither has changed.
		inside := false
		unchanged := before[i].Equal(after[i])
		for outer := range u.Columns {
			if veiled[outer] && u.isInside(i, outer) {
				inside = true
				unchanged = unchanged && before[outer].Equal(after[outer]) && after[i].Presence == change.Null
			}
		}

		switch {
		case !veiled[i] && !inside:
		case mask.LeavesOut() && !inside, unchanged && (inside || u.hides(i)):
			row[i] = change.Value{}
		case mask.LeavesOut() && after[i].Presence == change.Null:
		case mask == change.Redact && !inside:
			row[i] = change.Text([]byte{})
		default:
			return nil, errHidden
		}
	}
	return row, nil
}

// isInside reports whether one column's field may lie in another's. Array indexes are left out of the comparison,
// since a rule's path need not have them.
func (u Update) isInside(inner, outer int) bool {
	innerName := u.Columns[inner].Name
	outerName := u.Columns[outer].Name
	isLonger := len(innerName) > len(outerName) && strings.Contains(innerName, ".")
	return isLonger && strings.HasPrefix(withoutIndexes(innerName), withoutIndexes(outerName))
}

// withoutIndexes returns a path in lower case, with no numbers, and with a dot after each name.
func withoutIndexes(path string) string {
	var names strings.Builder
	for name := range strings.SplitSeq(strings.ToLower(path), ".") {
		if strings.Trim(name, "0123456789") != "" {
			names.WriteString(name + ".")
		}
	}
	return names.String()
}
