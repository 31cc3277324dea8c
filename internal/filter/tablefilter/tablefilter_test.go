package tablefilter

import (
	"strings"
	"testing"
	"unicode/utf8"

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
		if err != nil || patterns.Match(change.Name{Schema: test.schema, Name: test.table}) != test.want {
			t.Errorf("%+v: %v", test, err)
		}
	}
	for _, pattern := range []string{"a.b.c", `"open`, "a.", strings.Repeat("a", 2000)} {
		if _, err := Parse([]string{pattern}); err == nil {
			t.Errorf("%.20s was accepted", pattern)
		}
	}
}

func FuzzQuotedNameMatchesItself(f *testing.F) {
	f.Add(`in/out "100%", a.b*`)
	f.Fuzz(func(t *testing.T, name string) {
		_, _ = Parse([]string{name})
		if !utf8.ValidString(name) || name == "" || len(name) > 63 {
			return
		}
		patterns, err := Parse([]string{`s."` + strings.ReplaceAll(name, `"`, `""`) + `"`})
		if err != nil || !patterns.Match(change.Name{Schema: "s", Name: name}) ||
			patterns.Match(change.Name{Schema: "s", Name: name + "x"}) {
			t.Fatalf("%q: %v", name, err)
		}
	})
}
