package rowfilter

import (
	"strings"
	"testing"

	"github.com/waltrail/waltrail/internal/change"
)

var columns = map[string]change.Column{}

func init() {
	for source, t := range map[string]change.Type{
		"boolean": {Kind: change.Bool}, "bigint": {Kind: change.Int64}, "numeric(6,2)": {Kind: change.Decimal, Precision: 6, Scale: 2}, "numeric": {Kind: change.Decimal},
		"date": {Kind: change.Date}, "timestamp": {Kind: change.Timestamp}, "timestamptz": {Kind: change.TimestampTZ}, "bytea": {Kind: change.Bytes},
		"uuid": {Kind: change.String}, "character(3)": {Kind: change.String}, "text": {Kind: change.String},
	} {
		columns[source] = change.Column{Name: "c", SourceType: source, Type: t}
	}
}

func TestSpellGivesTheSourcesText(t *testing.T) {
	for _, test := range [][3]string{
		{"boolean", "Yes", "t"}, {"bigint", " +007", "7"}, {"bigint", "secret", ""}, {"numeric(6,2)", ".5", "0.50"}, {"numeric(6,2)", "1.005", ""}, {"numeric", "01.50", "1.50"},
		{"date", "4 March 2026", "2026-03-04"}, {"date", "03/04/2026", ""}, {"timestamp", "2026-03-04T05:06:07.80", "2026-03-04 05:06:07.8"},
		{"timestamptz", "2026-03-04 05:06+01", "2026-03-04 04:06:00+00"}, {"bytea", "00FF", `\x00ff`}, {"character(3)", "é", "é  "}, {"text", " A", " A"},
		{"uuid", "A0EEBC999C0B4EF8BB6D6BB9BD380A11", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"},
	} {
		if got, err := Spell(
			columns[test[0]],
			test[1],
		); got != test[2] ||
			err != nil && strings.Contains(err.Error(), test[1]) {
			t.Errorf("%q: got %q, %v", test, got, err)
		}
	}
}

func FuzzSpellingTwiceChangesNothing(f *testing.F) {
	for _, text := range []string{"1.50", "-0", "2026-03-04 05:06:07.8", "infinity", `\x`} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, typed string) {
		for name, column := range columns {
			if once, err := Spell(column, typed); err == nil {
				if twice, err := Spell(column, once); twice != once {
					t.Fatalf("%s: %q, then %q, %v", name, once, twice, err)
				}
			}
		}
	})
}

func FuzzParseKeepsAQuotedValue(f *testing.F) {
	f.Add(" it's = '")
	f.Fuzz(func(t *testing.T, value string) {
		_, _ = Parse([]string{value})
		filter, err := Parse([]string{` "a b" = '` + strings.ReplaceAll(value, "'", "''") + "'\r\n"})
		if err != nil || filter["a b"][0] != value {
			t.Fatalf("%q, %v", filter, err)
		}
	})
}
