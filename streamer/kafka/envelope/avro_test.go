package envelope

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
)

// pairSchema refers to its inner record by the full name, whose namespace is inherited.
const pairSchema = `{"type": "record", "name": "Pair", "namespace": "shop", "fields": [
	{"name": "z", "type": ["null", {"type": "record", "name": "Row", "fields": [
		{"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "precision": 5, "scale": 2}},
		{"name": "day", "type": {"type": "int", "logicalType": "date"}},
		{"name": "sizes", "type": {"type": "array", "items": "float"}}]}]},
	{"name": "a", "type": ["null", "shop.Row"]}]}`

// pairRecord has the schema id 1.
const pairRecord = "\x00\x00\x00\x00\x01" +
	"\x00" + // z is null
	"\x02" + // a is a Row
	"\x02\xff" + // price has the one byte -1
	"\x02" + // day is 1
	"\x02\x00\x00\x00\x3f\x00" // sizes has the one float 0.5

func TestAvroIsReadAsConnectWouldWriteIt(t *testing.T) {
	lookups := 0
	decoder := Decoder{Registry: func(context.Context, int) (string, error) {
		lookups++
		return pairSchema, nil
	}}
	value, err := decoder.Decode(t.Context(), []byte(pairRecord))
	require.NoError(t, err)
	require.True(t, value.Field("z").IsNull())

	var e Event
	row, err := e.readImage(value.Field("a"), forwarding{})
	require.NoError(t, err)
	require.Equal(t, "price=-0.01 day=1970-01-02 sizes={0.5}", spell(e, row))
	require.Equal(t, change.Decimal, e.Columns[0].Type.Kind)
	require.Equal(t, change.Type{Kind: change.Date}, e.Columns[1].Type)
	require.Equal(t, change.Type{Kind: change.Float32, List: true}, e.Columns[2].Type)

	for _, damaged := range []string{pairRecord + "x", pairRecord[:len(pairRecord)-2]} {
		_, err = decoder.Decode(t.Context(), []byte(damaged))
		require.ErrorIs(t, err, errAvroMisfit)
	}
	require.Equal(t, 1, lookups)
}

func TestOnlyARegistryOutageIsRetried(t *testing.T) {
	outage := errors.New("registry is down")
	decoder := Decoder{Registry: func(context.Context, int) (string, error) { return "", outage }}
	_, err := decoder.Decode(t.Context(), []byte(pairRecord))
	require.ErrorIs(t, err, outage)

	decoder.Registry = func(context.Context, int) (string, error) { return "", nil }
	_, err = decoder.Decode(t.Context(), []byte(pairRecord))
	require.Equal(t, Unreadable("the registry has no Avro schema 1"), err)

	_, err = new(Decoder).Decode(t.Context(), []byte(pairRecord))
	require.ErrorAs(t, err, new(Unreadable))
}
