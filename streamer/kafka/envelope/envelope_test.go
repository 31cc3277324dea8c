package envelope

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/debezium"
	"github.com/waltrail/waltrail/internal/codec/pgtext"
)

// decode reads a record's key or value. The empty text stands for none.
func decode(t *testing.T, text string) Value {
	t.Helper()
	if text == "" {
		return Value{}
	}
	value, err := new(Decoder).Decode(t.Context(), []byte(text))
	require.NoError(t, err)
	return value
}

// typed returns a payload with a schema, which is given from its type on.
func typed(t *testing.T, schema, payload string) Value {
	t.Helper()
	return decode(t, `{"schema": {"type": `+schema+`}, "payload": `+payload+`}`)
}

func TestValues(t *testing.T) {
	for _, c := range []struct{ schema, payload, want string }{
		{`"bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "3"}`, `"/w=="`, "-0.001"},
		{`"bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "-2"}`, `"AIA="`, "12800"},
		{`"bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "8"}`, `0E-8`, "0.00000000"},
		{`"bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "8"}`, `-1.2E-7`, "-0.00000012"},
		{`"bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "-2"}`, `1.2E+3`, "1200"},
		{`"bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}`, `-0.50`, "-0.50"},
		{`"int64", "name": "io.debezium.time.NanoTimestamp"`, `-100`, "1969-12-31 23:59:59.9999999"},
		{`"int64", "name": "org.apache.kafka.connect.data.Timestamp"`, `1500`, "1970-01-01 00:00:01.5"},
		{`"string", "name": "io.debezium.time.ZonedTimestamp"`, `"2024-02-29T00:30:00.1234567+05:45"`, "2024-02-29 00:30:00.1234567+05:45"},
		{`"int64", "name": "io.debezium.time.MicroTime"`, `-3020398990000`, "-838:59:58.99"},
		{`"int32", "name": "io.debezium.time.Date"`, `-1`, "1969-12-31"},
		{`"struct", "name": "io.debezium.data.geometry.Point"`, `{"x": 1.0, "y": 2}`, `{"x":1.0,"y":2}`},
		{`"int64"`, `1.5`, string(errMisfit)},
		{`"int64"`, `-9223372036854775808`, "-9223372036854775808"},
		{`"boolean"`, `true`, "t"},
		{`"boolean"`, `false`, "f"},
		{`"boolean"`, `0`, string(errMisfit)},
		{`"float"`, `0.1`, "0.1"},
		{`"double"`, `"NaN"`, "NaN"},
		{`"bytes"`, `"AP8="`, `\x00ff`},
		{`"bytes"`, `"not base64"`, string(errMisfit)},
		{`"string"`, `7`, string(errMisfit)},
		{`"array", "items": {"type": "string"}`, `["a", null, "b,c"]`, `{a,NULL,"b,c"}`},
		{`"array", "items": {"type": "int32"}`, `[1, "x"]`, string(errMisfit)},
		{`"array", "items": {"type": "int32"}`, `1`, string(errMisfit)},
		{`"struct", "name": "io.debezium.data.VariableScaleDecimal"`, `{"scale": 1, "value": "ew=="}`, "12.3"},
		{`"bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "-3"}`, `"AA=="`, "0"},
		{`"bytes", "name": "org.apache.kafka.connect.data.Decimal"`, `1E+99999`, string(errMisfit)},
		{`"int32", "name": "io.debezium.time.Date"`, `2147483648`, string(errMisfit)},
		{`"int64", "name": "io.debezium.time.MicroTimestamp"`, `9223372036825200000`, "infinity"},
		{`"string", "name": "io.debezium.time.IsoTimestamp"`, `"2024-01-02T03:04:05Z"`, "2024-01-02 03:04:05"},
		{`"string", "name": "io.debezium.time.ZonedTimestamp"`, `"+12024-02-29T00:00:00Z"`, "12024-02-29 00:00:00+00"},
		{`"string", "name": "io.debezium.time.ZonedTimestamp"`, `"-infinity"`, "-infinity"},
	} {
		text, err := typed(t, c.schema, c.payload).Text()
		if err != nil {
			text.Text = []byte(err.Error())
		}
		if string(text.Text) != c.want {
			t.Errorf("%s is %s, want %s", c.payload, text.Text, c.want)
		}
	}
}

func TestATimestampWithAnOffsetHasATypedValue(t *testing.T) {
	got, ok := pgtext.ParseMoment([]byte("1970-01-01 00:30:00.1234567+05:45"))
	require.True(t, ok)
	require.Equal(t, pgtext.Moment{Days: -1, Micros: 67500123456}, got)
}

func TestPlaceholdersAreNoValues(t *testing.T) {
	letters := func(spell func(letter byte) string) string {
		var items []string
		for _, letter := range []byte(debezium.Unavailable) {
			items = append(items, spell(letter))
		}
		return "[" + strings.Join(items, ",") + "]"
	}
	const hstore = `{"__debezium_unavailable_value":"__debezium_unavailable_value"}`
	for schema, payload := range map[string]string{
		`"string", "name": "io.debezium.data.Json"`: strconv.Quote(hstore),
		`"map"`:                                hstore,
		`"array", "items": {"type": "double"}`: letters(func(b byte) string { return fmt.Sprint(b, ".0") }),
		`"array", "items": {"type": "struct", "name": "io.debezium.data.VariableScaleDecimal"}`: letters(func(b byte) string {
			return fmt.Sprintf(`{"scale": 0, "value": %q}`, base64.StdEncoding.EncodeToString([]byte{b}))
		}),
	} {
		text, err := typed(t, schema, payload).Text()
		require.NoError(t, err, schema)
		require.Equal(t, change.Absent, text.Presence, schema)
	}
}

func FuzzRecordsAreReadOrUnreadable(f *testing.F) {
	const schema = `{"type": "record", "name": "E", "fields": [{"name": "op", "type": "string"}, {"name": "after", "type": ["null", "E"]}]}`
	f.Add(
		[]byte(`{"id": 1}`),
		[]byte(`{"op": "u", "source": {"db": "d", "table": "t"}, "before": {"x": 1}, "after": {"id": 1, "id": [2]}}`),
		schema,
	)
	f.Add(
		[]byte(`{"p": 1, "c": null}`),
		[]byte(
			`{"op": "r", "source": {"keyspace": "k", "table": "t", "ts_ms": 1}, "after": {"p": {"value": 1, "set": true}, "c": null,
"_range_start": {"method": "INCL_START_BOUND", "values": [{"name": "c", "value": "1", "type": "Int32Type"}]}, "_range_end": {"method": "INCL_END_BOUND"}}}`,
		),
		schema,
	)
	f.Add(
		[]byte(
			`{"schema": {"type": "struct", "fields": [null, {"field": "id", "type": "array", "items": {"type": "int32"}}]}, "payload": {"id": [1]}}`,
		),
		[]byte("\x00\x00\x00\x00\x01\x02c\x00"),
		schema,
	)
	f.Fuzz(func(t *testing.T, keyBytes, valueBytes []byte, schema string) {
		decoder := Decoder{Registry: func(context.Context, int) (string, error) { return schema, nil }}
		key, keyErr := decoder.Decode(t.Context(), keyBytes)
		value, valueErr := decoder.Decode(t.Context(), valueBytes)
		e, err := Read(key, value)
		for _, err := range []error{keyErr, valueErr, err} {
			if err != nil && !errors.As(err, new(Unreadable)) {
				t.Fatalf("%v would stall the stream", err)
			}
		}
		for _, row := range []change.Row{e.Before, e.After} {
			if err == nil && len(row) != 0 && len(row) != len(e.Columns) {
				t.Fatalf("a row has %d values for %d columns", len(row), len(e.Columns))
			}
		}
	})
}
