package mysql

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/streamer/capture"
	"github.com/waltrail/waltrail/streamer/mysql/mysqldb"
)

// maxMaps bounds the cache, since a table gets a new id whenever the server opens it.
const maxMaps = 1 << 14

// tableMap is a table as the binlog has it before each statement's rows.
type tableMap struct {
	capture.Layout
	// event has the bytes that it was made from.
	event  []byte
	used   int64
	wanted bool
	// unreadable says why its rows cannot be archived.
	unreadable string
	// fields has an entry for each of the layout's columns.
	fields []field
	// fitted is the description that the layout is known to be that of. Refused means that the table cannot be captured.
	fitted  *change.Table
	refused bool
}

// field reads the value at a place in the binlog's rows.
type field struct {
	mysqldb.Codec
	at int
	// mask has the bits of an unsigned integer.
	mask uint64
	// An enum's or a set's labels, and the comma between those, are in its character set.
	labels []string
	comma  string
}

var wideCommas = map[string]string{"ucs2": "\x00,", "utf16": "\x00,", "utf16le": ",\x00", "utf32": "\x00\x00\x00,"}

func (f *follower) decodes(e *replication.TableMapEvent) bool {
	return len(e.ColumnName) > 0 && f.wants(f.name(string(e.Schema), string(e.Table))) &&
		!slices.ContainsFunc(e.ColumnType, func(code byte) bool {
			// MariaDB's compressed columns, and vectors.
			return code == 140 || code == 141 || code == mysql.MYSQL_TYPE_VECTOR
		})
}

func (f *follower) noteMap(ctx context.Context, raw *event, e *replication.TableMapEvent) (err error) {
	content := raw.RawData[replication.EventHeaderSize:]
	// A compressed transaction's events have no checksum, so their last bytes count.
	if end := len(
		raw.RawData,
	) - replication.BinlogChecksumLength; crc32.ChecksumIEEE(
		raw.RawData[:end],
	) == binary.LittleEndian.Uint32(
		raw.RawData[end:],
	) {
		content = content[:len(content)-replication.BinlogChecksumLength]
	}
	if m := f.maps[e.TableID]; m == nil || !bytes.Equal(m.event, content) {
		if len(f.maps) >= maxMaps {
			// The statement's other maps have been used last.
			maps.DeleteFunc(f.maps, func(_ uint64, m *tableMap) bool { return m.used < f.mapped-maxMaps/2 })
		}
		m = &tableMap{
			Layout: capture.Layout{Name: f.name(string(e.Schema), string(e.Table)), FullBefore: true},
			event:  slices.Clone(content),
		}
		m.wanted, f.maps[e.TableID] = f.wants(m.Name), m
		if m.wanted && !f.decodes(e) {
			m.unreadable = "the binlog has rows of it with no column names, or of a type that cannot be read; they are not archived"
		} else if m.wanted {
			err = f.describe(ctx, m, e)
		}
	}
	f.mapped++
	// The library would work out the signs again for each row.
	f.maps[e.TableID].used = f.mapped
	e.SignednessBitmap = nil
	return err
}

func (f *follower) describe(ctx context.Context, m *tableMap, e *replication.TableMapEvent) error {
	unsigned := e.UnsignedMap()
	collations := map[int]uint64{}
	enums := e.EnumStrValueMap()
	sets := e.SetStrValueMap()
	maps.Copy(collations, e.CollationMap())
	maps.Copy(collations, e.EnumSetCollationMap())
	for i, name := range e.ColumnNameString() {
		// The servers hide the columns behind indexes on expressions and on long values.
		if strings.HasPrefix(name, "!hidden!") || f.MariaDB && strings.HasPrefix(name, "DB_ROW_HASH_") {
			continue
		}
		collation, charset := f.Collation(collations[i])
		if collations[i] != 0 && charset == nil {
			return problem.Newf(
				"leave the table out with --exclude",
				"column %s of %s has collation %d, which the server does not list",
				name,
				m.Name,
				collations[i],
			)
		}
		base, source, bits := typeOf(e, i, charset)
		fd := field{Codec: mysqldb.NewCodec(base, charset), at: i}
		if unsigned[i] && bits > 0 {
			base = base + " unsigned"
			source = source + " unsigned"
			fd.mask = math.MaxUint64 >> (64 - bits)
		}
		var quoted []string
		for _, label := range slices.Concat(enums[i], sets[i]) {
			text, err := charset.Append(ctx, nil, label)
			if err != nil {
				return err
			}
			fd.labels = append(fd.labels, label)
			quoted = append(quoted, "'"+strings.NewReplacer(`'`, `''`, `\`, `\\`).Replace(string(text))+"'")
		}
		if quoted != nil {
			fd.comma = ","
			if charset != nil {
				fd.comma = cmp.Or(wideCommas[charset.Name], ",")
			}
			source += "(" + strings.Join(quoted, ",") + ")"
		}
		if charset != nil {
			source = mysqldb.WithCollation(source, charset.Name, collation)
		}
		column := mysqldb.NewColumn(name, base, source)
		_, nullable := e.Nullable(i)
		column.NotNull = !nullable
		m.Columns = append(m.Columns, column)
		m.fields = append(m.fields, fd)
	}
	for _, i := range e.PrimaryKey {
		m.Key = append(m.Key, e.ColumnNameString()[i])
	}
	return nil
}

// typeOf returns a column's types, and the size of an integer.
func typeOf(e *replication.TableMapEvent, i int, charset *mysqldb.Charset) (base, source string, bits int) {
	meta := int(e.ColumnMeta[i])
	isBinary := charset == nil || charset.Name == "binary"
	switch e.ColumnType[i] {
	case mysql.MYSQL_TYPE_TINY:
		base = "tinyint"
		bits = 8
	case mysql.MYSQL_TYPE_SHORT:
		base = "smallint"
		bits = 16
	case mysql.MYSQL_TYPE_INT24:
		base = "mediumint"
		bits = 24
	case mysql.MYSQL_TYPE_LONG:
		base = "int"
		bits = 32
	case mysql.MYSQL_TYPE_LONGLONG:
		base = "bigint"
		bits = 64
	case mysql.MYSQL_TYPE_NEWDECIMAL:
		base = fmt.Sprintf("decimal(%d,%d)", meta>>8, meta&0xff)
	case mysql.MYSQL_TYPE_BIT:
		base = fmt.Sprintf("bit(%d)", meta>>8*8+meta&0xff)
	case mysql.MYSQL_TYPE_DATETIME, mysql.MYSQL_TYPE_DATETIME2:
		base = "datetime"
		source = fmt.Sprintf("datetime(%d)", meta)
	case mysql.MYSQL_TYPE_TIMESTAMP, mysql.MYSQL_TYPE_TIMESTAMP2:
		base = "timestamp"
		source = fmt.Sprintf("timestamp(%d)", meta)
	case mysql.MYSQL_TYPE_TIME, mysql.MYSQL_TYPE_TIME2:
		base = "time"
		source = fmt.Sprintf("time(%d)", meta)
	case mysql.MYSQL_TYPE_STRING:
		// The length's high bits are hidden, inverted, in the type's.
		switch length := meta&0xff | (meta>>8&0x30^0x30)<<4; {
		case e.IsEnumColumn(i):
			base = "enum"
		case e.IsSetColumn(i):
			base = "set"
		case isBinary:
			base = fmt.Sprintf("binary(%d)", length)
		default:
			base = "text"
			source = fmt.Sprintf("char(%d)", length/charset.Width)
		}
	case mysql.MYSQL_TYPE_VARCHAR, mysql.MYSQL_TYPE_VAR_STRING:
		base = "blob"
		source = fmt.Sprintf("varbinary(%d)", meta)
		if !isBinary {
			base = "text"
			source = fmt.Sprintf("varchar(%d)", meta/charset.Width)
		}
	case mysql.MYSQL_TYPE_BLOB:
		base = "blob"
		if !isBinary {
			base = "text"
		}
		source = map[int]string{1: "tiny", 3: "medium", 4: "long"}[meta] + base
	default:
		base = map[byte]string{
			mysql.MYSQL_TYPE_FLOAT: "float", mysql.MYSQL_TYPE_DOUBLE: "double", mysql.MYSQL_TYPE_DATE: "date", mysql.MYSQL_TYPE_YEAR: "year",
			mysql.MYSQL_TYPE_JSON: "json", mysql.MYSQL_TYPE_GEOMETRY: "geometry",
		}[e.ColumnType[i]]
	}
	return base, cmp.Or(source, base), bits
}

// tableOf returns nil for a table that cannot be captured.
func (f *follower) tableOf(ctx context.Context, m *tableMap) (*capture.Table, error) {
	t := f.session.Table(m.Name)
	if t != nil && (t.Described == m.fitted || m.fits(&t.Layout)) {
		m.fitted = t.Described
		return t, nil
	}
	if t == nil && m.refused {
		return nil, nil
	}
	// Only the catalog has foreign keys and the expressions of generated columns, though it may be ahead.
	catalog, err := f.Tables(ctx, m.Name.Name, func(name change.Name) bool { return name == m.Name })
	if m.refused = len(catalog.Uncaptured) > 0; err != nil || m.refused && t == nil {
		return nil, err
	}
	layout := m.Layout
	live := &capture.Layout{}
	layout.Columns = slices.Clone(m.Columns)
	if t != nil {
		layout.Cascades = t.Layout.Cascades
	}
	if len(catalog.Tables) > 0 {
		live = &catalog.Tables[0]
	}
	if t == nil {
		layout.Cascades = live.Cascades
	}
	for i, column := range layout.Columns {
		known := live
		if t != nil && t.Layout.Position(column.Name) >= 0 &&
			t.Layout.Columns[t.Layout.Position(column.Name)].BaseType == column.BaseType {
			known = &t.Layout
		}
		if at := known.Position(column.Name); at < 0 || slices.Contains(known.Unsure, column.Name) {
			layout.Unsure = append(layout.Unsure, column.Name)
		} else if layout.Columns[i].Generated = known.Columns[at].Generated; known.Columns[at].BaseType == column.BaseType {
			layout.Columns[i].SourceType = known.Columns[at].SourceType
		}
	}
	return f.session.Describe(ctx, layout)
}

func (m *tableMap) fits(layout *capture.Layout) bool {
	return slices.Equal(m.Key, layout.Key) &&
		slices.EqualFunc(m.Columns, layout.Columns, func(a, b change.Column) bool {
			return a.Name == b.Name && a.BaseType == b.BaseType && a.NotNull == b.NotNull
		})
}
