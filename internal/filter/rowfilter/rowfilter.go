// Package rowfilter chooses rows by their values, as people type those.
package rowfilter

import (
	"cmp"
	"context"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mask"
	"github.com/waltrail/waltrail/internal/problem"
)

// Filter takes the rows in which each column that it names has one of that column's values.
type Filter map[string][]string

// Parse reads conditions of the form COLUMN=VALUE. Errors quote no value.
func Parse(conditions []string) (Filter, error) {
	filter := Filter{}
	spelling := map[string]string{}
	for i, condition := range conditions {
		name, value, found := strings.Cut(condition, "=")
		if name = Unquote(name, `"`); !found || name == "" {
			return nil, problem.Newf("write it as COLUMN=VALUE, such as id=7", "condition %d names no column", i+1)
		}
		name = cmp.Or(spelling[strings.ToLower(name)], name)
		filter[name] = append(filter[name], Unquote(value, "'"))
		spelling[strings.ToLower(name)] = name
	}
	return filter, nil
}

// Unquote drops the spaces around text, and then SQL's quotes, which keep those within.
func Unquote(text, quote string) string {
	text = strings.TrimSpace(text)
	if len(text) >= 2 && strings.HasPrefix(text, quote) && strings.HasSuffix(text, quote) {
		return strings.ReplaceAll(text[1:len(text)-1], quote+quote, quote)
	}
	return text
}

// Columns returns the names in order.
func (f Filter) Columns() []string { return slices.Sorted(maps.Keys(f)) }

// Locate returns the position of the one column that a typed name means.
func Locate(table *change.Table, name string) (int, error) {
	switch positions := table.Find(name); {
	case len(positions) == 1:
		return positions[0], nil
	case len(positions) > 1:
		return 0, problem.Newf(
			"spell it with its own letter case",
			"%q is ambiguous: %s has %d such columns",
			name,
			table.Shown().Name,
			len(positions),
		)
	case slices.ContainsFunc(table.Omitted, func(o change.Omitted) bool { return strings.EqualFold(o.Name, name) }):
		return 0, problem.Newf(
			"use another column",
			"a rule keeps column %q of %s out of the archive",
			name,
			table.Shown().Name,
		)
	}
	var names []string
	for _, column := range table.Columns {
		names = append(names, column.Name)
	}
	return 0, problem.Newf(
		fmt.Sprintf("it has %.300s", strings.Join(names, ", ")),
		"table %s has no column %.70q",
		table.Shown().Name,
		name,
	)
}

// Values is a set of a column's values, as the source writes them.
type Values struct {
	texts map[string]bool
	// folded is for a type that ignores letter case.
	folded bool
}

// NewValues spells typed values as the column's own.
func NewValues(column change.Column, typed []string) (Values, error) {
	v := Values{
		texts:  map[string]bool{},
		folded: strings.HasSuffix(cmp.Or(column.BaseType, column.SourceType), "citext"),
	}
	for _, text := range typed {
		spelt, err := Spell(column, text)
		if err != nil {
			return v, err
		}
		v.texts[spelt] = true
		if v.folded {
			v.texts[strings.ToLower(spelt)] = true
		}
		// Nobody types which of its types a document has a value in.
		if _, err := strconv.ParseInt(spelt, 10, 64); column.SourceType == change.BSONValue && err == nil {
			v.texts[spelt+"L"] = true
			v.texts[`{"$numberDouble":"`+spelt+`.0"}`] = true
			v.texts[`{"$numberDecimal":"`+spelt+`"}`] = true
			v.texts[`"`+spelt+`"`] = true
		} else if _, err := hex.DecodeString(spelt); column.SourceType == change.BSONValue && err == nil && len(spelt) == 24 {
			v.texts[`"`+spelt+`"`] = true
		}
	}
	return v, nil
}

// Has reports whether a value is among them.
func (v Values) Has(text []byte) bool {
	return v.texts[string(text)] || v.folded && v.texts[strings.ToLower(string(text))]
}

// Only returns the one text that is among them, if there is just one.
func (v Values) Only() (text []byte, one bool) {
	for only := range v.texts {
		return []byte(only), len(v.texts) == 1 && !v.folded
	}
	return nil, false
}

// Masked returns the values as a column with a mask holds them.
func (v Values) Masked(masker *mask.Masker, m change.Mask) Values {
	if m == "" {
		return v
	}
	masked := Values{texts: map[string]bool{}}
	for text := range v.texts {
		masked.texts[string(masker.Text(m, []byte(text)))] = true
	}
	return masked
}

// Matcher is a filter bound to the positions of one description. With none it takes every row.
type Matcher map[int]Values

// Bind returns the matcher for rows of the source's own values.
func (f Filter) Bind(table *change.Table) (Matcher, error) {
	m := Matcher{}
	for _, name := range f.Columns() {
		position, err := Locate(table, name)
		if err == nil {
			m[position], err = NewValues(table.Columns[position], f[name])
		}
		if err != nil {
			return nil, err
		}
	}
	return m, nil
}

// BindArchived is Bind for rows as the archive holds them.
func (f Filter) BindArchived(ctx context.Context, table *change.Table, keys *mask.Keyring) (Matcher, error) {
	m, err := f.Bind(table)
	for position, values := range m {
		column := table.Columns[position]
		if column.Mask == change.Redact {
			return nil, problem.Newf(
				"use another column",
				"column %q of %s is redacted",
				column.Name,
				table.Shown().Name,
			)
		}
		if err := keys.UnlockColumn(ctx, table, column); err != nil {
			return nil, err
		}
		m[position] = values.Masked(keys.Masker(), column.Mask)
	}
	return m, err
}

// Takes reports whether a row is known to match.
func (m Matcher) Takes(row change.Row) bool {
	for position, values := range m {
		if len(row) == 0 || row[position].Presence != change.Present || !values.Has(row[position].Text) {
			return false
		}
	}
	return true
}

// Decides reports whether a row has every value that Takes looks at.
func (m Matcher) Decides(row change.Row) bool {
	for position := range m {
		if len(row) == 0 || row[position].Presence == change.Absent {
			return false
		}
	}
	return true
}
