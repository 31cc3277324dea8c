package mysqldb

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
)

func TestTypesOfTheCatalog(t *testing.T) {
	unsigned64 := change.Type{Kind: change.Decimal, Precision: 20}
	for _, c := range []struct {
		dataType, columnType, octets, precision, scale string

		base string
		want change.Type
	}{
		{dataType: "int", columnType: "int(11)", base: "int", want: change.Type{Kind: change.Int32}},
		{dataType: "mediumint", columnType: "mediumint unsigned", base: "mediumint unsigned", want: change.Type{Kind: change.Int32}},
		{dataType: "int", columnType: "int unsigned zerofill", base: "int unsigned", want: change.Type{Kind: change.Int64}},
		{dataType: "bigint", columnType: "bigint unsigned", base: "bigint unsigned", want: unsigned64},
		{dataType: "bit", precision: "63", base: "bit(63)", want: change.Type{Kind: change.Int64}},
		{dataType: "bit", precision: "64", base: "bit(64)", want: unsigned64},
		{dataType: "decimal", precision: "10", scale: "2", base: "decimal(10,2)", want: change.Type{Kind: change.Decimal, Precision: 10, Scale: 2}},
		{dataType: "float", base: "float", want: change.Type{Kind: change.Float32}},
		{dataType: "datetime", base: "datetime", want: change.Type{Kind: change.Timestamp}},
		{dataType: "timestamp", base: "timestamp", want: change.Type{Kind: change.TimestampTZ}},
		{dataType: "time", base: "time", want: change.Type{Kind: change.String}},
		{dataType: "varchar", base: "text", want: change.Type{Kind: change.String}},
		{dataType: "binary", octets: "3", base: "binary(3)", want: change.Type{Kind: change.Bytes}},
		{dataType: "uuid", base: "binary(16)", want: change.Type{Kind: change.Bytes}},
		{dataType: "polygon", base: "geometry", want: change.Type{Kind: change.Bytes}},
	} {
		base := baseType(c.dataType, c.columnType, c.octets, c.precision, c.scale)
		require.Equal(t, c.base, base)
		require.Equal(t, c.want, NewColumn("c", base, c.columnType).Type, base)
	}

	require.Empty(t, baseType("vector", "vector(3)", "", "", ""))
	require.Empty(t, baseType("text", "text /*M!100301 COMPRESSED*/", "", "", ""))
}

func TestStringValuesAreSpelt(t *testing.T) {
	for _, c := range []struct{ base, value, want string }{
		{"binary(4)", "a", `\x61000000`},
		{"blob", "a\x00", `\x6100`},
		{"blob", "", `\x`},
		{"datetime", "2020-01-10 00:00:00.000000", "2020-01-10 00:00:00"},
		{"datetime", "0000-00-00 00:00:00", "0000-00-00 00:00:00"},
		{"time", "-838:59:50.010", "-838:59:50.01"},
		{"timestamp", "2020-01-10 10:20:30.500", "2020-01-10 10:20:30.5+00"},
		{"decimal(5,2)", "1.50", "1.50"},
	} {
		codec := NewCodec(c.base, nil)
		text, err := codec.Append(t.Context(), nil, c.value)
		require.NoError(t, err)
		require.Equal(t, c.want, string(text))
	}
}

func TestAFloatIsSpeltAtItsOwnPrecision(t *testing.T) {
	widened := float64(float32(0.1))
	float := NewCodec("float", nil)
	double := NewCodec("double", nil)
	require.Equal(t, "0.1", string(float.AppendFloat(nil, widened)))
	require.Equal(t, "0.10000000149011612", string(double.AppendFloat(nil, widened)))
	require.Equal(t, "1", string(float.AppendFloat(nil, math.Nextafter(1, 2))))
}

func TestLiterals(t *testing.T) {
	codec := Codec{Charset: &Charset{Name: "sjis"}}
	for _, c := range []struct {
		kind       change.Kind
		text, want string
	}{
		{change.Decimal, "-1.50", "-1.50"},
		{change.Int64, "1;", "_utf8mb4 x'313b'"},
		{change.Float32, "0.5", "5e-01"},
		{change.Bytes, `\x00ff`, "_binary x'00ff'"},
		{change.TimestampTZ, "0+00", "_utf8mb4 x'30'"},
		{change.String, `'\`, "_utf8mb4 x'275c'"},
		{change.String, rawPrefix + "81", "_sjis x'81'"},
	} {
		require.Equal(t, c.want, codec.literal(c.kind, []byte(c.text)))
	}
}

// toyCharset has the characters a and é of one byte, and 日 of two. It has all the pages that the test reaches, so it
// needs no server.
func toyCharset() *Charset {
	root := new(page)
	root.characters['a'] = "a"
	root.characters[0xe9] = "é"
	root.characters[0x01] = rawPrefix
	second := new(page)
	second.characters['a'] = "日"
	root.next[0x93].Store(second)

	charset := &Charset{Name: "toy", Width: 2}
	charset.root.Store(root)
	return charset
}

func TestCharsetConvertsAWholeValueOrNoneOfIt(t *testing.T) {
	for value, want := range map[string]string{
		"":            "",
		"a\xe9\x93aa": "aé日a",
		"a\x93":       rawPrefix + "6193",     // it ends inside a character
		"a\x93\xffa":  rawPrefix + "6193ff61", // there is no such character
		"\x01a":       rawPrefix + "0161",     // its text would pass for hex
	} {
		text, err := toyCharset().Append(t.Context(), []byte("kept "), value)
		require.NoError(t, err)
		require.Equal(t, "kept "+want, string(text))
	}
}

func TestASourceTypeKeepsItsCharset(t *testing.T) {
	sjis := &Charset{Name: "sjis"}
	server := &Server{charsets: map[string]*Charset{"sjis": sjis}}
	text := change.Column{SourceType: WithCollation("varchar(3)", "sjis", "sjis_bin")}
	require.Same(t, sjis, server.charsetOf(text))
	require.Equal(t, "blob", WithCollation("blob", "binary", "binary"))
	require.Nil(t, server.charsetOf(change.Column{SourceType: "blob"}))
}
