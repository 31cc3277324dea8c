package debezium

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
)

func TestEveryKeyIsSentAndStaysDistinct(t *testing.T) {
	table, _ := everyType()
	for column, texts := range map[string][]string{
		"date":                           {"infinity", "-infinity", "0000-00-00", "2026-00-01", "2026-02-31", "2026-03-03"},
		"timestamp(3) without time zone": {"-infinity", "0000-00-00 00:00:00", "2026-02-00 00:00:01", "2026-02-00 00:00:01.5"},
		"timestamp with time zone":       {"infinity", "0000-00-00 00:00:00+00"},
		"interval":                       {"infinity", "-infinity", "1 day"},
		"numeric":                        {"NaN", "Infinity", "1"},
		"smallint[]":                     {"{{1},{2}}", "{1,2}"},
	} {
		position := table.FindColumns(column)
		for _, options := range []Options{{Format: Envelope}, {Format: Envelope, ISOTimes: true}} {
			encoder, err := New(options, "db").Table(t.Context(), table, "topic", position, position)
			require.NoError(t, err)

			seen := map[string]bool{}
			for _, text := range texts {
				row := make(change.Row, len(table.Columns))
				row[position[0]] = change.Text([]byte(text))
				encoded, ok := encoder.Key(row)
				key := string(encoded)
				require.True(t, ok, "%s %s", column, text)
				require.False(t, seen[key], "%s %s has the key %s again", column, text, key)
				seen[key] = true

				value, _ := encoder.Value(Change{Change: &change.Change{Op: change.Insert, Table: table, After: row}})
				var event struct{ After json.RawMessage }
				require.NoError(t, json.Unmarshal(value, &event))
				require.Equal(t, key, string(event.After))
			}
		}
	}
}

func TestAKeyKeepsToItsSchema(t *testing.T) {
	table, _ := everyType()
	for column, want := range map[string]string{"date": `"payload":{"date":2147483647}}`, "numeric": ""} {
		position := table.FindColumns(column)
		encoder, err := New(Options{Format: Envelope, Schemas: true}, "db").Table(t.Context(), table, "topic", position, position)
		require.NoError(t, err)

		row := make(change.Row, len(table.Columns))
		row[position[0]] = change.Text([]byte("infinity"))
		key, ok := encoder.Key(row)
		require.Equal(t, want != "", ok)
		require.Contains(t, string(key), want)
	}
}
