package mysql

import (
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/streamer/capture"
	"github.com/waltrail/waltrail/streamer/mysql/mysqldb"
)

func TestTypesOfTheBinlog(t *testing.T) {
	utf8 := &mysqldb.Charset{Name: "utf8mb4", Width: 4}
	for _, c := range []struct {
		code         byte
		meta         uint16
		charset      *mysqldb.Charset
		base, source string
	}{
		{code: mysql.MYSQL_TYPE_INT24, base: "mediumint", source: "mediumint"},
		{code: mysql.MYSQL_TYPE_NEWDECIMAL, meta: 10<<8 | 2, base: "decimal(10,2)", source: "decimal(10,2)"},
		{code: mysql.MYSQL_TYPE_BIT, meta: 2<<8 | 3, base: "bit(19)", source: "bit(19)"},
		{code: mysql.MYSQL_TYPE_DATETIME2, meta: 6, base: "datetime", source: "datetime(6)"},
		{code: mysql.MYSQL_TYPE_STRING, meta: 0xfe10, base: "binary(16)", source: "binary(16)"},
		{code: mysql.MYSQL_TYPE_STRING, meta: 0xfe28, charset: utf8, base: "text", source: "char(10)"},
		// 255 characters take 0x3fc bytes.
		{code: mysql.MYSQL_TYPE_STRING, meta: 0xcefc, charset: utf8, base: "text", source: "char(255)"},
		{code: mysql.MYSQL_TYPE_STRING, meta: 0xf701, charset: utf8, base: "enum", source: "enum"},
		{code: mysql.MYSQL_TYPE_STRING, meta: 0xf801, charset: utf8, base: "set", source: "set"},
		{code: mysql.MYSQL_TYPE_VARCHAR, meta: 80, charset: utf8, base: "text", source: "varchar(20)"},
		{code: mysql.MYSQL_TYPE_VARCHAR, meta: 80, base: "blob", source: "varbinary(80)"},
		{code: mysql.MYSQL_TYPE_BLOB, meta: 2, base: "blob", source: "blob"},
		{code: mysql.MYSQL_TYPE_BLOB, meta: 4, charset: utf8, base: "text", source: "longtext"},
		{code: mysql.MYSQL_TYPE_JSON, meta: 4, base: "json", source: "json"},
	} {
		e := &replication.TableMapEvent{ColumnType: []byte{c.code}, ColumnMeta: []uint16{c.meta}}
		got := typeOf(e, 0, c.charset)
		require.Equal(t, c.base, got.base)
		require.Equal(t, c.source, got.source)
	}
}

func TestATableMapEventDecodesRows(t *testing.T) {
	e := &replication.TableMapEvent{
		TableID:     7,
		Schema:      []byte("shop"),
		Table:       []byte("t"),
		ColumnCount: 4,
		ColumnName:  [][]byte{[]byte("id"), []byte("!hidden!i"), []byte("n"), []byte("skipped")},
		ColumnType:  []byte{mysql.MYSQL_TYPE_INT24, mysql.MYSQL_TYPE_LONG, mysql.MYSQL_TYPE_TINY, mysql.MYSQL_TYPE_TINY},
		ColumnMeta:  make([]uint16, 4),
		// Only the first column is unsigned, and only the first is NOT NULL. The two bitmaps run in opposite directions.
		SignednessBitmap: []byte{0b1000_0000},
		NullBitmap:       []byte{0b0000_1110},
		PrimaryKey:       []uint64{0},
	}
	f := testFollower(t, position{})
	require.NoError(t, f.cacheTableMap(t.Context(), &event{RawData: make([]byte, 40)}, e))
	m := f.tableMaps[7]

	id := mysqldb.NewColumn("id", "mediumint unsigned", "mediumint unsigned")
	id.NotNull = true
	require.Equal(t, []change.Column{
		id, mysqldb.NewColumn("n", "tinyint", "tinyint"), mysqldb.NewColumn("skipped", "tinyint", "tinyint"),
	}, m.Columns)
	require.Equal(t, []string{"id"}, m.Key)

	image := rowImage{values: []any{int32(-1), int32(5), nil, nil}, skipped: []int{3}}
	row, err := f.decodeImage(t.Context(), nil, m, image)
	require.NoError(t, err)
	require.Equal(t, change.Row{change.Text([]byte("16777215")), {Presence: change.Null}, {}}, row)

	// The same bytes are the same table, and other bytes under that id are read anew.
	require.NoError(t, f.cacheTableMap(t.Context(), &event{RawData: make([]byte, 40)}, e))
	require.Same(t, m, f.tableMaps[7])
	e.ColumnName = nil
	require.NoError(t, f.cacheTableMap(t.Context(), &event{RawData: make([]byte, 41)}, e))
	require.Contains(t, f.tableMaps[7].unreadable, "no column names")
}

func TestBinlogValuesAreSpeltAsAQueryWould(t *testing.T) {
	for _, c := range []struct {
		base  string
		value any
		want  string
	}{
		{"int", int32(-5), "-5"},
		{"bigint", uint64(1) << 63, "9223372036854775808"},
		{"bit(64)", int64(-1), "18446744073709551615"},
		{"float", float32(0.1), "0.1"},
		{"enum", int64(3), "c"},
		{"enum", int64(0), ""},
		{"set", int64(0b101), "a,c"},
		{"set", int64(0), ""},
		{"blob", []byte{0, 255}, `\x00ff`},
		{"json", "", "null"},
		{"json", `{"a":[1,2],"b,":"c:\"d,\\"}`, `{"a": [1, 2], "b,": "c:\"d,\\"}`},
		{"json", `["\u003c\u0026\u0001","\\u003c"]`, `["<&\u0001", "\\u003c"]`},
	} {
		decoder := columnDecoder{Codec: mysqldb.NewCodec(c.base, nil), labels: []string{"a", "b", "c"}, comma: ","}
		text, err := decoder.appendValue(t.Context(), nil, c.value)
		require.NoError(t, err)
		require.Equal(t, c.want, string(text), c.base)
	}
}

func TestBase64InJSONIsBrokenIntoLines(t *testing.T) {
	line := strings.Repeat("A", 76)
	for digits, want := range map[string]string{
		line:          line,
		line + "QQ==": line + `\nQQ==`,
		line + line:   line + `\n` + line,
	} {
		require.Equal(t, `"base64:type15:`+want+`"`, wrapBase64(`"base64:type15:`+digits+`"`))
	}
}

func TestLabelsAreQuoted(t *testing.T) {
	list, err := labelList(t.Context(), []string{"it's", `a\b`}, nil)
	require.NoError(t, err)
	require.Equal(t, `('it''s','a\\b')`, list)
}

func TestALayoutIsCompletedFromWhatIsKnown(t *testing.T) {
	column := func(name, base, source string) change.Column {
		return change.Column{Name: name, BaseType: base, SourceType: source}
	}
	m := &tableMap{Layout: capture.Layout{Columns: []change.Column{
		column("old", "int", "int"), column("new", "int", "int"), column("retyped", "int", "int"), column("gone", "int", "int"),
	}}}
	previous := &capture.Layout{Columns: []change.Column{column("old", "int", "int(3)")}}
	live := &capture.Layout{Columns: []change.Column{
		column("old", "int", "int(9)"), column("new", "int", "int(5)"), column("retyped", "text", "char(1)"),
	}}

	layout := m.completeLayout(previous, live)
	require.Equal(t, []change.Column{
		column("old", "int", "int(3)"), column("new", "int", "int(5)"), column("retyped", "int", "int"), column("gone", "int", "int"),
	}, layout.Columns)
	require.Equal(t, []string{"gone"}, layout.Unsure)
	require.True(t, m.agreesWith(&layout))
	require.False(t, m.agreesWith(live))
}
