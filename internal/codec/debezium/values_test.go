package debezium

import (
	"encoding/json"
	"fmt"
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"
	"unicode/utf8"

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
		if !ok || got.Cmp(want) != 0 || len(encoded) > 1 && encoded[0] == byte(int8(encoded[1])>>7) {
			t.Fatalf("%s at scale %d gives %x, %t", number.FloatString(9), scale, encoded, ok)
		}
	}
	for _, text := range []string{"1.234", "NaN", "-Infinity", "", "1e3"} {
		if _, ok := appendUnscaled(nil, []byte(text), 2); ok {
			t.Errorf("%q fits a scale of 2", text)
		}
	}
}

// A stale table can give any text to a column of any type.
func FuzzAnyTextGivesJSON(f *testing.F) {
	for _, seed := range []string{"1.5", "{1,NULL}", "12:00:00+02", "1 mon -1 days", "2026-03-04 05:06:07+00", "\\x00", "\"\uffff\xff", "0x1p3", "+", ":"} {
		f.Add([]byte(seed))
	}
	table := &change.Table{Dialect: change.Postgres}
	var shown []int
	for sourceType, kind := range map[string]change.Kind{
		"boolean": change.Bool, "smallint": change.Int32, "real": change.Float32, "numeric": change.Decimal, "date": change.Date, "timestamp(3) without time zone": change.Timestamp,
		"timestamp with time zone": change.TimestampTZ, "bytea": change.Bytes, "text": change.String, "money": change.String, "hstore": change.String, "bit(9)": change.String, "interval": change.String,
		"time with time zone": change.String, "time without time zone": change.String,
	} {
		for _, suffix := range []string{"", "[]"} {
			shown = append(shown, len(shown))
			table.Columns = append(
				table.Columns,
				change.Column{
					Name:       sourceType + suffix,
					SourceType: sourceType + suffix,
					Type:       change.Type{Kind: kind, List: suffix != ""},
				},
			)
		}
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		for _, iso := range []bool{false, true} {
			encoder, err := New(
				Options{Format: Envelope, ISOTimes: iso},
				"db",
			).Table(t.Context(), table, "topic", shown, nil)
			if err != nil {
				t.Fatal(err)
			}
			value, _ := encoder.Value(
				Change{
					Change: &change.Change{
						Op:    change.Insert,
						Table: table,
						After: slices.Repeat(change.Row{change.Text(text)}, len(shown)),
					},
				},
			)
			var event struct{ After struct{ Text string } }
			if err := json.Unmarshal(
				value,
				&event,
			); err != nil || !utf8.Valid(value) ||
				event.After.Text != string(change.Escape(text)) {
				t.Fatalf("%q gives %s: %v", text, value, err)
			}
		}
	})
}

func TestDocumentsHaveNoMetadataField(t *testing.T) {
	description := &change.Table{
		Columns: []change.Column{
			{Name: "_id", Type: change.Type{Kind: change.String}},
			{Name: "_source", Type: change.Type{Kind: change.String}},
		},
	}
	table, err := New(Options{Format: Document}, "shop").Table(t.Context(), description, "topic", []int{0, 1}, nil)
	if err != nil {
		t.Fatal(err)
	}
	value, unchanged := table.Value(
		Change{
			Change: &change.Change{
				Op:    change.Update,
				Table: description,
				After: change.Row{change.Text([]byte("7")), {}},
			},
		},
	)
	if got := fmt.Sprintf("%s %s", value, unchanged); got != `{"_id_":"7","__seq":0} [_source_]` {
		t.Errorf("the document and its unchanged fields are %s", got)
	}
}
