package rowhistory

import (
	"bytes"
	"context"
	"encoding/json"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mask"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
)

// columnForm is what decides how a column stores a value.
type columnForm struct {
	sourceType string
	baseType   string
	mask       change.Mask
	salted     bool
}

// matchers makes the matchers for one condition on one table. Columns of the same form share one, which saves
// converting many values for each of many partitions.
type matchers struct {
	condition Condition
	keys      *mask.Keyring
	byForm    map[columnForm]*matcher
	// suitable has the typed values that suit at least one form of the column.
	suitable map[string]bool
	// firstError says why the first value that did not suit a form did not.
	firstError error
}

func newMatchers(condition Condition, keys *mask.Keyring) *matchers {
	return &matchers{condition: condition, keys: keys, byForm: map[columnForm]*matcher{}, suitable: map[string]bool{}}
}

// unsuitableValue returns an error if one of the typed values has suited no form of the column.
func (m *matchers) unsuitableValue() error {
	for _, text := range m.condition.Typed {
		if !m.suitable[text] {
			return m.firstError
		}
	}
	return nil
}

// suits reports whether a text is a value of a column's type.
func (m *matchers) suits(column change.Column, text string) bool {
	_, err := rowfilter.Spell(column, text)
	if m.firstError == nil {
		m.firstError = err
	}
	return err == nil
}

func (m *matchers) forColumn(ctx context.Context, table *change.Table, column change.Column) (*matcher, error) {
	form := columnForm{
		sourceType: column.SourceType,
		baseType:   column.BaseType,
		mask:       column.Mask,
		salted:     column.Salted,
	}
	if known := m.byForm[form]; known != nil {
		return known, nil
	}

	var texts, lowercase []string
	for _, text := range m.condition.Typed {
		if m.suits(column, text) {
			m.suitable[text] = true
			texts = append(texts, text)
			lowercase = append(lowercase, strings.ToLower(text))
		}
	}
	for _, text := range m.condition.Linked {
		if m.suits(column, text) {
			texts = append(texts, text)
		}
	}

	// The column's key is needed to mask the values, and to compare a ciphertext with a hash.
	if len(texts) > 0 || column.Mask == change.Encrypt {
		if err := m.keys.UnlockColumn(ctx, table, column); err != nil {
			return nil, err
		}
	}
	masker := m.keys.Masker()
	asStored := func(texts []string) rowfilter.Values {
		values, _ := rowfilter.NewValues(column, texts) // each has just been checked
		return values.Masked(masker, column)
	}

	made := &matcher{column: column, masker: masker, values: asStored(texts), hashes: map[string]bool{}}
	if column.Type == (change.Type{Kind: change.String}) {
		made.lowercase = asStored(lowercase)
	}
	for _, hash := range m.condition.Hashed {
		made.hashes[hash] = true
	}
	m.byForm[form] = made
	return made, nil
}

// matcher recognises a condition's values in one form of a column.
type matcher struct {
	column change.Column
	masker *mask.Masker
	// values are as the column stores them, so with its mask. So is lowercase, which has the typed ones in lowercase.
	values    rowfilter.Values
	lowercase rowfilter.Values
	hashes    map[string]bool
}

// onlyValue returns the stored text of the one value that matches, or reports false if there is not exactly one.
func (m *matcher) onlyValue() ([]byte, bool) {
	if len(m.hashes) > 0 {
		return nil, false
	}
	return m.values.Only()
}

// equals reports whether a stored text is one of the values.
func (m *matcher) equals(text []byte) bool {
	if m.values.Has(text) {
		return true
	}
	if len(m.hashes) == 0 {
		return false
	}

	if m.column.Mask == change.Encrypt {
		text, _ = m.masker.Decrypt(text)
	}
	if m.column.Mask != change.Hash {
		text = m.masker.Text(change.Hash, text)
	}
	return m.hashes[string(text)]
}

// resembles is the comparison of Selector.Resembles.
func (m *matcher) resembles(text []byte) bool {
	if m.column.SourceType == change.BSONValue && m.anyElementResembles(text) {
		return true
	}
	if m.equals(text) {
		return true
	}

	// A masked text cannot be normalised, but may be the mask of a value in lowercase.
	if m.column.Mask == "" {
		text = bytes.ToLower(bytes.TrimSpace(text))
	}
	return m.equals(text) || m.lowercase.Has(text)
}

// anyElementResembles is false for a text that is no JSON array.
func (m *matcher) anyElementResembles(text []byte) bool {
	var elements []json.RawMessage
	if err := json.Unmarshal(text, &elements); err != nil {
		return false
	}
	for _, element := range elements {
		if m.resembles(bytes.Trim(element, `"`)) {
			return true
		}
	}
	return false
}
