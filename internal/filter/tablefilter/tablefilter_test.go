package tablefilter

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
)

func TestPatterns(t *testing.T) {
	for _, test := range []struct {
		pattern, schema, table string
		want                   bool
	}{
		{"orders", "any", "Orders", true},
		{"orders", "public", "orders_old", false},
		{" Public . ORDERS ", "public", "orders", true},
		{`public."Orders"`, "public", "orders", false},
		{"x.*", "x.y", "z", false},
		{`"x.y".?`, "x.y", "é", true},
		{`a, "b,c"`, "public", "b,c", true},
		{`"*"`, "public", "orders", false},
		{"a+", "public", "aa", false},
	} {
		patterns, err := Parse([]string{test.pattern})
		require.NoError(t, err)
		require.Equal(t, test.want, patterns.Match(change.Name{Schema: test.schema, Name: test.table}), "%+v", test)
	}
	for _, pattern := range []string{"a.b.c", `"open`, "a.", strings.Repeat("a", 2000)} {
		_, err := Parse([]string{pattern})
		require.Error(t, err, "%.20s", pattern)
	}
}

func TestExcludeWinsUnderAnyName(t *testing.T) {
	orders := change.Name{Schema: "public", Name: "orders"}
	partition := change.Name{Schema: "parts", Name: "orders_2020"}
	other := change.Name{Schema: "parts", Name: "orders_2026"}
	filter, err := New([]string{"public.*"}, []string{"*_2020"})
	require.NoError(t, err)

	require.True(t, filter.Takes(orders))
	require.False(t, filter.Takes(other))
	require.True(t, filter.Takes(other, orders))
	require.False(t, filter.Takes(partition, orders))
	require.True(t, Filter{}.Takes(other))
}

func FuzzQuotedNameMatchesItself(f *testing.F) {
	f.Add(`in/out "100%", a.b*`)
	f.Fuzz(func(t *testing.T, name string) {
		_, _ = Parse([]string{name}) // must not panic
		if !utf8.ValidString(name) || name == "" || len(name) > 63 {
			return
		}
		patterns, err := Parse([]string{`s."` + strings.ReplaceAll(name, `"`, `""`) + `"`})
		require.NoError(t, err)
		require.True(t, patterns.Match(change.Name{Schema: "s", Name: name}))
		require.False(t, patterns.Match(change.Name{Schema: "s", Name: name + "x"}))
	})
}
