// Package rowfilter chooses rows by values that a user has typed. It serves --where in the commands, and the `rows`
// rule in the streamer.
//
// A Filter has the conditions as they were typed. Binding it to a table schema gives a Matcher, which has them in the
// source's own text, so that testing a row only compares bytes. A Guard adds the schema's masks, and is what the
// streamer passes every row through.
package rowfilter

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/problem"
)

// Filter has typed values by column name. It takes the rows in which each of those columns has one of its values.
type Filter map[string][]string

// Parse reads conditions of the form COLUMN=VALUE. Names that differ only in letter case count as one column.
// Errors quote no value.
func Parse(conditions []string) (Filter, error) {
	filter := Filter{}
	firstSpelling := map[string]string{}
	for i, condition := range conditions {
		name, value, found := strings.Cut(condition, "=")
		name = Unquote(name, `"`)
		if !found || name == "" {
			return nil, problem.Newf("write it as COLUMN=VALUE, such as id=7", "condition %d names no column", i+1)
		}

		lower := strings.ToLower(name)
		if first, seen := firstSpelling[lower]; seen {
			name = first
		}
		firstSpelling[lower] = name
		filter[name] = append(filter[name], Unquote(value, "'"))
	}
	return filter, nil
}

// Unquote trims the spaces around text, and then removes SQL's quoting, if any. Spaces inside the quotes stay.
func Unquote(text, quote string) string {
	text = strings.TrimSpace(text)
	isQuoted := len(text) >= 2 && strings.HasPrefix(text, quote) && strings.HasSuffix(text, quote)
	if !isQuoted {
		return text
	}
	return strings.ReplaceAll(text[1:len(text)-1], quote+quote, quote)
}

// Columns returns the column names, sorted.
func (f Filter) Columns() []string { return slices.Sorted(maps.Keys(f)) }

// Locate returns the position of the one column that a typed name means, or an error that says why there is none.
func Locate(table *change.Table, name string) (int, error) {
	positions := table.FindColumns(name)
	if len(positions) == 1 {
		return positions[0], nil
	}

	tableName := table.RootTable().Name
	if len(positions) > 1 {
		const fix = "spell it with its own letter case"
		return 0, problem.Newf(fix, "%q is ambiguous: %s has %d such columns", name, tableName, len(positions))
	}
	if slices.ContainsFunc(table.Omitted, func(o change.Omitted) bool { return strings.EqualFold(o.Name, name) }) {
		return 0, problem.Newf("use another column", "a rule keeps column %q of %s out of the archive", name, tableName)
	}

	var names []string
	for _, column := range table.Columns {
		names = append(names, column.Name)
	}
	fix := fmt.Sprintf("it has %.300s", strings.Join(names, ", "))
	return 0, problem.Newf(fix, "table %s has no column %.70q", tableName, name)
}
