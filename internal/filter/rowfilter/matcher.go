package rowfilter

import (
	"cmp"
	"context"
	"encoding/hex"
	"strconv"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mask"
	"github.com/waltrail/waltrail/internal/problem"
)

// Values is a set of one column's values, in the source's own text. The zero value is the empty set.
type Values struct {
	texts map[string]bool
	// ignoreCase is set for the type citext. The set then also has each text in lowercase.
	ignoreCase bool
	// decrypter is set for a salted column, whose stored texts can be compared only once they are decrypted.
	decrypter *mask.Masker
}

// NewValues converts typed values to the text that the source writes for them in this column.
func NewValues(column change.Column, typed []string) (Values, error) {
	v := Values{
		texts:      map[string]bool{},
		ignoreCase: strings.HasSuffix(baseType(column), "citext"),
	}
	for _, text := range typed {
		spelt, err := Spell(column, text)
		if err != nil {
			return v, err
		}

		v.texts[spelt] = true
		if v.ignoreCase {
			v.texts[strings.ToLower(spelt)] = true
		}
		if column.SourceType == change.BSONValue {
			for _, variant := range bsonVariants(spelt) {
				v.texts[variant] = true
			}
		}
	}
	return v, nil
}

// baseType returns a column's source type, with domains resolved.
func baseType(column change.Column) string {
	return cmp.Or(column.BaseType, column.SourceType)
}

// bsonVariants returns a value's text in the other BSON types that it may have, since users do not say which they mean:
// 7 may be any kind of number or a string, and an ObjectId may be a string.
func bsonVariants(text string) []string {
	asString := `"` + text + `"`
	if _, err := strconv.ParseInt(text, 10, 64); err == nil {
		return []string{text + "L", `{"$numberDouble":"` + text + `.0"}`, `{"$numberDecimal":"` + text + `"}`, asString}
	}

	const objectIDBytes = 12
	if id, err := hex.DecodeString(text); err == nil && len(id) == objectIDBytes {
		return []string{asString}
	}
	return nil
}

// Has reports whether a value is in the set.
func (v Values) Has(text []byte) bool {
	if v.decrypter != nil {
		var err error
		if text, err = v.decrypter.Decrypt(text); err != nil {
			return false
		}
	}
	if v.texts[string(text)] {
		return true
	}
	return v.ignoreCase && v.texts[strings.ToLower(string(text))]
}

// Only returns a text from the set, and reports whether it is the only one that Has accepts.
func (v Values) Only() (text []byte, isOnly bool) {
	for member := range v.texts {
		return []byte(member), len(v.texts) == 1 && !v.ignoreCase && v.decrypter == nil
	}
	return nil, false
}

// Masked returns a set that has the values as they are archived in a column.
func (v Values) Masked(masker *mask.Masker, column change.Column) Values {
	if column.Salted {
		v.decrypter = masker
		return v
	}
	if column.Mask == "" {
		return v
	}
	masked := Values{texts: map[string]bool{}}
	for text := range v.texts {
		masked.texts[string(masker.Text(column.Mask, []byte(text)))] = true
	}
	return masked
}

// Matcher is a filter bound to one table schema: it has the values by column position. An empty one takes every row.
type Matcher map[int]Values

// Bind returns a matcher for rows that have the source's plain values.
func (f Filter) Bind(table *change.Table) (Matcher, error) {
	m := Matcher{}
	for _, name := range f.Columns() {
		position, err := Locate(table, name)
		if err != nil {
			return nil, err
		}
		values, err := NewValues(table.Columns[position], f[name])
		if err != nil {
			return nil, err
		}
		m[position] = values
	}
	return m, nil
}

// BindArchived returns a matcher for rows from the archive, in which some columns may be hashed or encrypted.
func (f Filter) BindArchived(ctx context.Context, table *change.Table, keys *mask.Keyring) (Matcher, error) {
	m, err := f.Bind(table)
	if err != nil {
		return nil, err
	}

	for position, values := range m {
		column := table.Columns[position]
		if column.Mask == change.Redact {
			const fix = "use another column"
			return nil, problem.Newf(fix, "column %q of %s is redacted", column.Name, table.RootTable().Name)
		}
		if err := keys.UnlockColumn(ctx, table, column); err != nil {
			return nil, err
		}
		m[position] = values.Masked(keys.Masker(), column)
	}
	return m, nil
}

// Takes reports whether a row is known to match. A NULL or an absent value matches nothing.
func (m Matcher) Takes(row change.Row) bool {
	for position, values := range m {
		if len(row) == 0 || row[position].Presence != change.Present || !values.Has(row[position].Text) {
			return false
		}
	}
	return true
}

// CanDecide reports whether a row has every value that Takes looks at, so that false from Takes means no match.
func (m Matcher) CanDecide(row change.Row) bool {
	for position := range m {
		if len(row) == 0 || row[position].Presence == change.Absent {
			return false
		}
	}
	return true
}
