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

// Codec gives a column's values one text, whether they come from a query or the binlog.
type Codec struct {
	Family string
	// Size is in bytes for binary, and in bits for bit.
	Size    int
	Charset *Charset
}

// NewCodec takes the character set that the values come in.
func NewCodec(base string, charset *Charset) Codec {
	family, size, _ := Family(base)
	return Codec{family, size, charset}
}

// Append adds the text of a value that comes as a string.
func (c *Codec) Append(ctx context.Context, text []byte, value string) ([]byte, error) {
	switch c.Family {
	case "binary", "blob", "geometry":
		// The binlog leaves out the padding.
		text = hex.AppendEncode(append(text, `\x`...), []byte(value))
		return append(text, strings.Repeat("00", max(0, c.Size-len(value)))...), nil
	case "datetime", "time", "timestamp":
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

// AppendFloat adds a float or a double.
func (c *Codec) AppendFloat(text []byte, value float64) []byte {
	if c.Family == "float" {
		return pgtext.AppendFloat(text, float64(float32(value)), 32)
	}
	return pgtext.AppendFloat(text, value, 64)
}

// expression selects a column without the server's rounding and padding.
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

var number = regexp.MustCompile(`^-?\d+(\.\d+)?$`)

// literal is the reverse of Append. The column's kind says what the text means.
func (c *Codec) literal(kind change.Kind, text []byte) string {
	switch kind {
	case change.Bytes:
		if value, err := hex.AppendDecode(nil, bytes.TrimPrefix(text, []byte(`\x`))); err == nil {
			return literal("binary", value)
		}
	case change.Int32, change.Int64, change.Decimal:
		if number.Match(text) {
			return string(text)
		}
	case change.Float32, change.Float64:
		bits := map[change.Kind]int{change.Float32: 32, change.Float64: 64}[kind]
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
