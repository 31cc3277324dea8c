package mysqldb

import (
	"bytes"
	"context"
	"encoding/hex"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/pgtext"
)

// Codec spells one column's values for the archive. Copies and the binlog reader share it, so that a value has the same
// text whichever way it arrives.
type Codec struct {
	// Family is the base type without its numbers.
	Family string
	// Size is in bytes for binary, and in bits for bit.
	Size    int
	Charset *Charset
}

// NewCodec returns the codec for a base type whose values arrive in charset.
func NewCodec(base string, charset *Charset) Codec {
	family, size, _ := Family(base)
	return Codec{Family: family, Size: size, Charset: charset}
}

// Append appends the text of a value that arrives as a string.
func (c *Codec) Append(ctx context.Context, text []byte, value string) ([]byte, error) {
	switch c.Family {
	case "binary", "blob", "geometry":
		text = append(text, `\x`...)
		text = hex.AppendEncode(text, []byte(value))
		// The binlog leaves out the zero bytes that pad a binary(n).
		padding := max(0, c.Size-len(value))
		return append(text, strings.Repeat("00", padding)...), nil
	case "datetime", "time", "timestamp":
		// A query pads the fraction to the column's precision.
		if strings.Contains(value, ".") {
			value = strings.TrimSuffix(strings.TrimRight(value, "0"), ".")
		}
		text = append(text, value...)
		if c.Family == "timestamp" {
			text = append(text, "+00"...)
		}
		return text, nil
	}
	return c.Charset.Append(ctx, text, value)
}

// AppendFloat appends the shortest text that reads back as the same float or double.
func (c *Codec) AppendFloat(text []byte, value float64) []byte {
	if c.Family == "float" {
		return pgtext.AppendFloat(text, float64(float32(value)), 32)
	}
	return pgtext.AppendFloat(text, value, 64)
}

// expression returns the SQL that selects a column as the binlog has it: floats unrounded, numbers without ZEROFILL's
// padding, bits as a number, and MariaDB's uuid and inet types as bytes.
func (c *Codec) expression(name string) string {
	name = Identifier(name)
	switch c.Family {
	case "float", "double":
		return name + " * 1e0"
	case "decimal", "bit", "year":
		return name + " + 0"
	case "binary":
		return fmt.Sprintf("CAST(%s AS BINARY(%d))", name, c.Size)
	}
	return name
}

var plainNumber = regexp.MustCompile(`^-?\d+(\.\d+)?$`)

// literal is the reverse of Append: it returns the SQL constant for an archived text of some kind. A text that does not
// fit its kind becomes a string constant, so that no text can inject SQL.
func (c *Codec) literal(kind change.Kind, text []byte) string {
	switch kind {
	case change.Bytes:
		digits := bytes.TrimPrefix(text, []byte(`\x`))
		if value, err := hex.AppendDecode(nil, digits); err == nil {
			return literal("binary", value)
		}
	case change.Int32, change.Int64, change.Decimal:
		if plainNumber.Match(text) {
			return string(text)
		}
	case change.Float32, change.Float64:
		bits := 64
		if kind == change.Float32 {
			bits = 32
		}
		if value, ok := pgtext.ParseFloat(text, bits); ok {
			return strconv.FormatFloat(value, 'e', -1, 64)
		}
	case change.TimestampTZ:
		text = bytes.TrimSuffix(text, []byte("+00"))
	case change.String:
		if digits, raw := bytes.CutPrefix(text, []byte(rawPrefix)); raw && !c.Charset.plain() {
			if value, err := hex.AppendDecode(nil, digits); err == nil {
				return literal(c.Charset.Name, value)
			}
		}
	}
	return literal("utf8mb4", text)
}
