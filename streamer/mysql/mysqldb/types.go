package mysqldb

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
)

// uint64Digits is the precision of a decimal that holds any unsigned 64-bit number.
const uint64Digits = 20

// NewColumn returns a column with the kind that suits its base type.
//
// A column has two type names. The source type is as SQL would declare it, such as "varchar(20)". The base type, such
// as "text", has only what the spelling of values depends on. The source's catalog and the binlog give the same base
// type for a column, so it is what the two are compared by.
func NewColumn(name, base, source string) change.Column {
	c := change.Column{Name: name, BaseType: base, SourceType: source, Type: change.Type{Kind: change.String}}
	family, size, scale := Family(base)
	switch family {
	case "tinyint", "tinyint unsigned", "smallint", "smallint unsigned", "mediumint", "mediumint unsigned",
		"int", "year":
		c.Type.Kind = change.Int32
	case "int unsigned", "bigint", "bit":
		c.Type.Kind = change.Int64
		if size == 64 {
			c.Type = change.Type{Kind: change.Decimal, Precision: uint64Digits}
		}
	case "bigint unsigned":
		c.Type = change.Type{Kind: change.Decimal, Precision: uint64Digits}
	case "decimal":
		c.Type = change.Type{Kind: change.Decimal, Precision: size, Scale: scale}
	case "float":
		c.Type.Kind = change.Float32
	case "double":
		c.Type.Kind = change.Float64
	case "date":
		c.Type.Kind = change.Date
	case "datetime":
		c.Type.Kind = change.Timestamp
	case "timestamp":
		c.Type.Kind = change.TimestampTZ
	case "binary", "blob", "geometry":
		c.Type.Kind = change.Bytes
	}
	return c
}

// Family splits a base type such as "decimal(10,2)" into its name and its numbers. A missing number is 0.
func Family(base string) (family string, size, scale int) {
	family, sizes, _ := strings.Cut(base, "(")
	_, _ = fmt.Sscanf(sizes, "%d,%d", &size, &scale) // either may be missing
	return family, size, scale
}

// WithCollation adds the character set and collation to the source type of a text column.
func WithCollation(source, charset, collation string) string {
	if charset == "" || charset == "binary" {
		return source
	}
	return source + " CHARACTER SET " + charset + " COLLATE " + collation
}

var charsetClause = regexp.MustCompile(` CHARACTER SET (\w+) COLLATE (\w+)$`)

// charsetOf returns the character set that WithCollation has put in a column's source type, or nil.
func (s *Server) charsetOf(c change.Column) *Charset {
	if match := charsetClause.FindStringSubmatch(c.SourceType); match != nil {
		return s.charsets[match[1]]
	}
	return nil
}

// baseType works out a base type from a row of information_schema.COLUMNS. It returns "" for a type that cannot be
// read from the binlog.
func baseType(dataType, columnType, octets, precision, scale string) string {
	if strings.HasSuffix(columnType, "*/") {
		// MariaDB marks compressed columns and its old format of times with a comment.
		return ""
	}
	switch dataType {
	case "tinyint", "smallint", "mediumint", "int", "bigint":
		if strings.Contains(columnType, "unsigned") {
			return dataType + " unsigned"
		}
		return dataType
	case "float", "double", "date", "datetime", "timestamp", "time", "year", "enum", "set", "json":
		return dataType
	case "decimal":
		return "decimal(" + precision + "," + scale + ")"
	case "bit":
		return "bit(" + precision + ")"
	case "binary":
		return "binary(" + octets + ")"
	case "uuid", "inet6":
		return "binary(16)"
	case "inet4":
		return "binary(4)"
	case "char", "varchar", "tinytext", "text", "mediumtext", "longtext":
		return "text"
	case "varbinary", "tinyblob", "blob", "mediumblob", "longblob":
		return "blob"
	case "geometry", "point", "linestring", "polygon", "multipoint", "multilinestring", "multipolygon",
		"geomcollection", "geometrycollection":
		return "geometry"
	}
	return ""
}
