package rowfilter

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
)

// types has the logical type of some source types.
var types = map[string]change.Type{
	"boolean":      {Kind: change.Bool},
	"bigint":       {Kind: change.Int64},
	"numeric(6,2)": {Kind: change.Decimal, Precision: 6, Scale: 2},
	"numeric":      {Kind: change.Decimal},
	"date":         {Kind: change.Date},
	"timestamp":    {Kind: change.Timestamp},
	"timestamptz":  {Kind: change.TimestampTZ},
	"bytea":        {Kind: change.Bytes},
	"uuid":         {Kind: change.String},
	"character(3)": {Kind: change.String},
	"text":         {Kind: change.String},
}

func columnOf(sourceType string) change.Column {
	return change.Column{Name: "c", SourceType: sourceType, Type: types[sourceType]}
}

func TestSpellGivesTheSourcesText(t *testing.T) {
	const refused = ""
	for _, test := range []struct{ sourceType, typed, want string }{
		{"boolean", "Yes", "t"},
		{"bigint", " +007", "7"},
		{"bigint", "secret", refused},
		{"numeric(6,2)", ".5", "0.50"},
		{"numeric(6,2)", "1.005", refused},
		{"numeric", "01.50", "1.50"},
		{"date", "4 March 2026", "2026-03-04"},
		{"date", "03/04/2026", refused},
		{"date", "1901-02-03", "1901-02-03"},
		{"timestamp", "2026-03-04T05:06:07.80", "2026-03-04 05:06:07.8"},
		{"timestamptz", "2026-03-04 05:06+01", "2026-03-04 04:06:00+00"},
		{"bytea", "00FF", `\x00ff`},
		{"character(3)", "é", "é  "},
		{"text", " A", " A"},
		{"uuid", "A0EEBC999C0B4EF8BB6D6BB9BD380A11", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"},
	} {
		got, err := Spell(columnOf(test.sourceType), test.typed)
		require.Equal(t, test.want, got, "%+v", test)
		if test.want == refused {
			require.Error(t, err)
			require.NotContains(t, err.Error(), test.typed)
		}
	}
}

func TestValuesMatchEverySpellingOfTheirType(t *testing.T) {
	for _, test := range []struct {
		sourceType, typed, stored string
		want                      bool
	}{
		{"text", "Ann", "ann", false},
		{"citext", "Ann", "ANN", true},
		{"text", "7", "7L", false},
		{change.BSONValue, "7", "7L", true},
		{change.BSONValue, "7", `{"$numberDouble":"7.0"}`, true},
		{change.BSONValue, "65f000000000000000000001", `"65f000000000000000000001"`, true},
	} {
		values, err := NewValues(columnOf(test.sourceType), []string{test.typed})
		require.NoError(t, err)
		require.Equal(t, test.want, values.Has([]byte(test.stored)), "%+v", test)
	}
}

func TestLocate(t *testing.T) {
	table := &change.Table{Columns: []change.Column{{Name: "id"}, {Name: "Note"}, {Name: "note"}}}
	table.Omitted = []change.Omitted{{Name: "ssn"}}
	for name, want := range map[string]int{"ID": 0, "Note": 1, "note": 2} {
		position, err := Locate(table, name)
		require.NoError(t, err)
		require.Equal(t, want, position, name)
	}
	for name, want := range map[string]string{"NOTE": "ambiguous", "SSN": "a rule keeps", "x": "it has id, Note, note"} {
		_, err := Locate(table, name)
		require.ErrorContains(t, err, want)
	}
}

func TestParseGroupsValuesByColumn(t *testing.T) {
	filter, err := Parse([]string{"id=1", "ID = 2", "note=a=b"})
	require.NoError(t, err)
	require.Equal(t, Filter{"id": {"1", "2"}, "note": {"a=b"}}, filter)

	_, err = Parse([]string{"id=1", "secret"})
	require.ErrorContains(t, err, "condition 2")
	require.NotContains(t, err.Error(), "secret")
}

func FuzzSpellingTwiceChangesNothing(f *testing.F) {
	for _, text := range []string{"1.50", "-0", "2026-03-04 05:06:07.8", "infinity", `\x`} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, typed string) {
		for sourceType := range types {
			once, err := Spell(columnOf(sourceType), typed)
			if err != nil {
				continue
			}
			twice, err := Spell(columnOf(sourceType), once)
			require.NoError(t, err, sourceType)
			require.Equal(t, once, twice, sourceType)
		}
	})
}

func FuzzParseKeepsAQuotedValue(f *testing.F) {
	f.Add(" it's = '")
	f.Fuzz(func(t *testing.T, value string) {
		_, _ = Parse([]string{value}) // must not panic

		filter, err := Parse([]string{` "a b" = '` + strings.ReplaceAll(value, "'", "''") + "'\r\n"})
		require.NoError(t, err)
		require.Equal(t, Filter{"a b": {value}}, filter)
	})
}
