package mysql

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/streamer/mysql/mysqldb"
	"github.com/waltrail/waltrail/streamer/mysql/mysqlddl"
)

// readColumns gives a table map the columns, decoders and key that its event describes.
func (f *follower) readColumns(ctx context.Context, m *tableMap, e *replication.TableMapEvent) error {
	names := e.ColumnNameString()
	unsigned := e.UnsignedMap()
	enumLabels := e.EnumStrValueMap()
	setLabels := e.SetStrValueMap()
	collations := map[int]uint64{}
	maps.Copy(collations, e.CollationMap())
	maps.Copy(collations, e.EnumSetCollationMap())

	for i, name := range names {
		if f.isHiddenColumn(name) {
			continue
		}
		collation, charset := f.Collation(collations[i])
		if collations[i] != 0 && charset == nil {
			const cause = "column %s of %s has collation %d, which the server does not list"
			return problem.Newf("leave the table out with --exclude", cause, name, m.Name, collations[i])
		}

		t := typeOf(e, i, charset)
		decoder := columnDecoder{Codec: mysqldb.NewCodec(t.base, charset), index: i}
		if unsigned[i] && t.integerBits > 0 {
			t.base += " unsigned"
			t.source += " unsigned"
			decoder.unsignedMask = math.MaxUint64 >> (64 - t.integerBits)
		}
		if labels := slices.Concat(enumLabels[i], setLabels[i]); len(labels) > 0 {
			list, err := labelList(ctx, labels, charset)
			if err != nil {
				return err
			}
			t.source += list
			decoder.labels = labels
			decoder.comma = commaIn(charset)
		}
		if charset != nil {
			t.source = mysqldb.WithCollation(t.source, charset.Name, collation)
		}

		column := mysqldb.NewColumn(name, t.base, t.source)
		_, nullable := e.Nullable(i)
		column.NotNull = !nullable
		m.Columns = append(m.Columns, column)
		m.decoders = append(m.decoders, decoder)
	}

	for _, i := range e.PrimaryKey {
		m.Key = append(m.Key, names[i])
	}
	return nil
}

// isHiddenColumn recognises the columns that a server adds for an index on an expression or on a long value. The binlog
// has them, and no query shows them.
func (d database) isHiddenColumn(name string) bool {
	return strings.HasPrefix(name, "!hidden!") || d.MariaDB && strings.HasPrefix(name, "DB_ROW_HASH_")
}

// labelList converts the labels of an enum or a set, and spells them as its type does.
func labelList(ctx context.Context, labels []string, charset *mysqldb.Charset) (string, error) {
	converted := make([]string, len(labels))
	for i, label := range labels {
		text, err := charset.Append(ctx, nil, label)
		if err != nil {
			return "", err
		}
		converted[i] = string(text)
	}
	return mysqlddl.LabelList(converted), nil
}

// commaIn returns the bytes of a comma in a character set.
func commaIn(charset *mysqldb.Charset) string {
	if charset == nil {
		return ","
	}
	switch charset.Name {
	case "ucs2", "utf16":
		return "\x00,"
	case "utf16le":
		return ",\x00"
	case "utf32":
		return "\x00\x00\x00,"
	}
	return ","
}

// columnType has a column's base type and source type, which mysqldb.NewColumn explains.
type columnType struct {
	base, source string
	// integerBits is the size of an integer, and 0 for any other type.
	integerBits int
}

// plainType returns a type whose two names are the same.
func plainType(name string) columnType { return columnType{base: name, source: name} }

func integerType(name string, bits int) columnType {
	return columnType{base: name, source: name, integerBits: bits}
}

// sizedType returns a type whose source type is name(size).
func sizedType(base, name string, size int) columnType {
	return columnType{base: base, source: fmt.Sprintf("%s(%d)", name, size)}
}

// typeOf reads the type of column i from its code and its two bytes of metadata, whose meaning depends on the code.
func typeOf(e *replication.TableMapEvent, i int, charset *mysqldb.Charset) columnType {
	meta := int(e.ColumnMeta[i])
	high := meta >> 8
	low := meta & 0xff
	isBinary := charset == nil || charset.Name == "binary"

	switch e.ColumnType[i] {
	case mysql.MYSQL_TYPE_TINY:
		return integerType("tinyint", 8)
	case mysql.MYSQL_TYPE_SHORT:
		return integerType("smallint", 16)
	case mysql.MYSQL_TYPE_INT24:
		return integerType("mediumint", 24)
	case mysql.MYSQL_TYPE_LONG:
		return integerType("int", 32)
	case mysql.MYSQL_TYPE_LONGLONG:
		return integerType("bigint", 64)
	case mysql.MYSQL_TYPE_NEWDECIMAL:
		return plainType(fmt.Sprintf("decimal(%d,%d)", high, low))
	case mysql.MYSQL_TYPE_BIT:
		// The metadata counts whole bytes, and the bits that are left over.
		return plainType(fmt.Sprintf("bit(%d)", high*8+low))
	case mysql.MYSQL_TYPE_FLOAT:
		return plainType("float")
	case mysql.MYSQL_TYPE_DOUBLE:
		return plainType("double")

	case mysql.MYSQL_TYPE_DATE:
		return plainType("date")
	case mysql.MYSQL_TYPE_YEAR:
		return plainType("year")
	case mysql.MYSQL_TYPE_DATETIME, mysql.MYSQL_TYPE_DATETIME2:
		return sizedType("datetime", "datetime", meta)
	case mysql.MYSQL_TYPE_TIMESTAMP, mysql.MYSQL_TYPE_TIMESTAMP2:
		return sizedType("timestamp", "timestamp", meta)
	case mysql.MYSQL_TYPE_TIME, mysql.MYSQL_TYPE_TIME2:
		return sizedType("time", "time", meta)

	case mysql.MYSQL_TYPE_STRING:
		// The length in bytes has ten bits. The top two are stored, inverted, in bits 4 and 5 of the high byte.
		topBits := ^high >> 4 & 0b11
		length := topBits<<8 | low
		switch {
		case e.IsEnumColumn(i):
			return plainType("enum")
		case e.IsSetColumn(i):
			return plainType("set")
		case isBinary:
			return plainType(fmt.Sprintf("binary(%d)", length))
		}
		return sizedType("text", "char", length/charset.Width)
	case mysql.MYSQL_TYPE_VARCHAR, mysql.MYSQL_TYPE_VAR_STRING:
		if isBinary {
			return sizedType("blob", "varbinary", meta)
		}
		return sizedType("text", "varchar", meta/charset.Width)
	case mysql.MYSQL_TYPE_BLOB:
		if isBinary {
			return columnType{base: "blob", source: blobPrefixes[meta] + "blob"}
		}
		return columnType{base: "text", source: blobPrefixes[meta] + "text"}
	case mysql.MYSQL_TYPE_JSON:
		return plainType("json")
	case mysql.MYSQL_TYPE_GEOMETRY:
		return plainType("geometry")
	}
	return columnType{}
}

// blobPrefixes names the sizes of blob and text, by how many bytes hold a value's length.
var blobPrefixes = map[int]string{1: "tiny", 2: "", 3: "medium", 4: "long"}
