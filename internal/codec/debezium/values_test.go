package debezium

import (
	"encoding/json"
	"fmt"
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
)

func TestUnscaledReadsBackAsTheNumber(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 20000 {
		scale := random.IntN(12) - 3
		want := new(big.Int).Lsh(big.NewInt(1), uint(random.IntN(200)))
		want.Add(want, big.NewInt(random.Int64N(5)-2))
		if random.IntN(2) == 0 {
			want.Neg(want)
		}
		number, _ := new(big.Rat).SetString(fmt.Sprintf("%de%d", want, -scale))
		encoded, ok := appendUnscaled(nil, []byte(number.FloatString(max(0, scale))), scale)
		got := new(big.Int).SetBytes(encoded)
		if ok && encoded[0] >= 0x80 {
			got.Sub(got, new(big.Int).Lsh(big.NewInt(1), uint(8*len(encoded))))
		}
		// A first byte that only repeats the sign of the second is one too many.
		padded := len(encoded) > 1 && encoded[0] == byte(int8(encoded[1])>>7)
		if !ok || got.Cmp(want) != 0 || padded {
			t.Fatalf("%s at scale %d gives %x, %t", number.FloatString(9), scale, encoded, ok)
		}
	}
	for _, text := range []string{"1.234", "NaN", "-Infinity", "", "1e3"} {
		if _, ok := appendUnscaled(nil, []byte(text), 2); ok {
			t.Errorf("%q fits a scale of 2", text)
		}
	}
}

// everyType returns a table with a column of each type that has a codec of its own, and an array of each.
func everyType() (table *change.Table, positions []int) {
	types := []struct {
		name string
		kind change.Kind
	}{
		{name: "boolean", kind: change.Bool},
		{name: "smallint", kind: change.Int32},
		{name: "real", kind: change.Float32},
		{name: "numeric", kind: change.Decimal},
		{name: "date", kind: change.Date},
		{name: "timestamp(3) without time zone", kind: change.Timestamp},
		{name: "timestamp with time zone", kind: change.TimestampTZ},
		{name: "bytea", kind: change.Bytes},
		{name: "text", kind: change.String},
		{name: "money", kind: change.String},
		{name: "hstore", kind: change.String},
		{name: "bit(9)", kind: change.String},
		{name: "interval", kind: change.String},
		{name: "time with time zone", kind: change.String},
		{name: "time without time zone", kind: change.String},
	}
	table = &change.Table{Dialect: change.Postgres}
	for _, sourceType := range types {
		for _, suffix := range []string{"", "[]"} {
			positions = append(positions, len(positions))
			table.Columns = append(table.Columns, change.Column{
				Name:       sourceType.name + suffix,
				SourceType: sourceType.name + suffix,
				Type:       change.Type{Kind: sourceType.kind, List: suffix != ""},
			})
		}
	}
	return table, positions
}

// A stale table can give any text to a column of any type.
func FuzzAnyTextGivesJSON(f *testing.F) {
	seeds := []string{
		"1.5", "{1,NULL}", "12:00:00+02", "1 mon -1 days", "2026-03-04 05:06:07+00",
		"\\x00", "\"\uffff\xff", "0x1p3", "+", ":",
	}
	for _, seed := range seeds {
		f.Add([]byte(seed))
	}
	table, shown := everyType()

	f.Fuzz(func(t *testing.T, text []byte) {
		row := slices.Repeat(change.Row{change.Text(text)}, len(shown))
		insert := Change{Change: &change.Change{Op: change.Insert, Table: table, After: row}}
		for _, iso := range []bool{false, true} {
			options := Options{Format: Envelope, ISOTimes: iso}
			encoder, err := New(options, "db").Table(t.Context(), table, "topic", shown, nil)
			require.NoError(t, err)

			value, _ := encoder.Value(insert)
			var event struct{ After struct{ Text string } }
			require.NoError(t, json.Unmarshal(value, &event), "%q gives %s", text, value)
			require.True(t, utf8.Valid(value), "%q gives %s", text, value)
			require.Equal(t, string(change.Escape(text)), event.After.Text)
		}
	})
}

func TestValuesOfEachType(t *testing.T) {
	table, _ := everyType()
	for _, test := range []struct {
		column, text string
		iso          bool
		// want is "" for a value that does not fit.
		want string
	}{
		{column: "boolean", text: "t", want: `true`},
		{column: "smallint", text: "32768"},
		{column: "real", text: "3", want: `3.0`},
		{column: "numeric", text: "12.34", want: `{"scale":2,"value":"BNI="}`},
		{column: "numeric", text: "NaN"},
		{column: "money", text: "$12.34", want: `"BNI="`},
		{column: "date", text: "1970-01-11", want: `10`},
		{column: "date", text: "1970-01-11", iso: true, want: `"1970-01-11"`},
		{column: "timestamp(3) without time zone", text: "1970-01-01 00:00:01.5", want: `1500`},
		{column: "timestamp with time zone", text: "2026-03-04 05:06:07.01+00", want: `"2026-03-04T05:06:07.010000Z"`},
		{column: "time with time zone", text: "12:00:00+02", want: `"10:00:00Z"`},
		{column: "interval", text: "1 mon", want: `2629800000000`},
		{column: "interval", text: "1 year 2 mons 3 days 04:05:06.5", iso: true, want: `"P1Y2M3DT4H5M6.5S"`},
		{column: "bytea", text: `\x0102`, want: `"AQI="`},
		{column: "bit(9)", text: "100000010", want: `"AgE="`},
		{column: "hstore", text: `"a"=>"b"`, want: `"{\"a\":\"b\"}"`},
		{column: "smallint[]", text: "{1,NULL}", want: `[1,null]`},
		{column: "smallint[]", text: "{{1},{2}}"},
	} {
		column := table.Columns[table.FindColumns(test.column)[0]]
		var w jsonWriter
		fits := Options{ISOTimes: test.iso}.codecOf(table, column).write(&w, []byte(test.text))
		require.Equal(t, test.want != "", fits, "%s %s", test.column, test.text)
		if fits {
			require.Equal(t, test.want, string(w.out), "%s %s", test.column, test.text)
		}
	}
}

func TestDocumentsHaveNoMetadataField(t *testing.T) {
	text := change.Type{Kind: change.String}
	table := &change.Table{Columns: []change.Column{{Name: "_id", Type: text}, {Name: "_source", Type: text}}}
	encoder, err := New(Options{Format: Document}, "shop").Table(t.Context(), table, "topic", []int{0, 1}, nil)
	require.NoError(t, err)

	update := &change.Change{Op: change.Update, Table: table, After: change.Row{change.Text([]byte("7")), {}}}
	value, unchanged := encoder.Value(Change{Change: update})
	require.Equal(t, `{"_id_":"7","__seq":0}`, string(value))
	require.Equal(t, []string{"_source_"}, unchanged)
}
