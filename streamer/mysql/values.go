package mysql

import (
	"context"
	"reflect"
	"regexp"
	"strconv"
	"strings"

	"github.com/waltrail/waltrail/streamer/mysql/mysqldb"
)

// columnDecoder spells one column's binlog values as a query would return them, so that changes agree with copies.
type columnDecoder struct {
	mysqldb.Codec
	// index is the column's in the binlog's rows, which also have hidden columns.
	index int
	// unsignedMask has the bits of an unsigned integer, which the library decodes as signed. It is 0 for other types.
	unsignedMask uint64
	// labels are those of an enum or a set. They, and the comma that joins them, are in the column's character set.
	labels []string
	comma  string
}

// appendValue appends the text of one of the library's values, which are untyped: a string, bytes or any Go number.
func (d *columnDecoder) appendValue(ctx context.Context, text []byte, value any) ([]byte, error) {
	switch value := value.(type) {
	case string:
		return d.appendString(ctx, text, value)
	case []byte:
		return d.appendString(ctx, text, string(value))
	case float32:
		return d.AppendFloat(text, float64(value)), nil
	case float64:
		return d.AppendFloat(text, value), nil
	}

	number := reflect.ValueOf(value)
	if number.CanInt() {
		return d.appendInteger(ctx, text, number.Int())
	}
	return strconv.AppendUint(text, number.Uint(), 10), nil
}

// appendInteger also spells enums and sets, which the binlog has as a label's number and as a bit for each label.
func (d *columnDecoder) appendInteger(ctx context.Context, text []byte, number int64) ([]byte, error) {
	if d.unsignedMask != 0 {
		return strconv.AppendUint(text, uint64(number)&d.unsignedMask, 10), nil
	}
	switch d.Family {
	case "bit":
		return strconv.AppendUint(text, uint64(number), 10), nil
	case "enum":
		// Labels count from 1. The server stores 0 for an invalid value, and shows it as the empty string.
		if number < 1 || number > int64(len(d.labels)) {
			return text, nil
		}
		return d.Append(ctx, text, d.labels[number-1])
	case "set":
		return d.Append(ctx, text, d.setMembers(number))
	}
	return strconv.AppendInt(text, number, 10), nil
}

func (d *columnDecoder) setMembers(bits int64) string {
	var members string
	for i, label := range d.labels {
		if bits>>i&1 == 0 {
			continue
		}
		if members != "" {
			members += d.comma
		}
		members += label
	}
	return members
}

func (d *columnDecoder) appendString(ctx context.Context, text []byte, value string) ([]byte, error) {
	if d.Family != "json" {
		return d.Append(ctx, text, value)
	}
	// The server shows an empty JSON value as null.
	if value == "" {
		value = "null"
	}
	return appendJSON(text, value), nil
}

// needlessEscapes has the characters that the library escapes in JSON and the server does not.
var needlessEscapes = map[string]string{
	`\u003c`: "<",
	`\u003e`: ">",
	`\u0026`: "&",
	`\u2028`: "\u2028",
	`\u2029`: "\u2029",
}

const unicodeEscapeSize = len(`\u0000`)

// appendJSON respells the library's compact JSON as the server prints it, with a space after each comma and colon.
func appendJSON(text []byte, compact string) []byte {
	compact = wrapBase64(compact)

	inString := false
	for i := 0; i < len(compact); i++ {
		switch b := compact[i]; {
		case b == '\\' && i+1 < len(compact):
			escape := compact[i:min(i+unicodeEscapeSize, len(compact))]
			if character, needless := needlessEscapes[escape]; needless {
				text = append(text, character...)
				i += unicodeEscapeSize - 1
			} else {
				text = append(text, b, compact[i+1])
				i++
			}
		case b == '"':
			text = append(text, b)
			inString = !inString
		case !inString && (b == ',' || b == ':'):
			text = append(text, b, ' ')
		default:
			text = append(text, b)
		}
	}
	return text
}

var (
	// longBinaryValue matches a binary value inside JSON whose base64 is longer than one line.
	longBinaryValue = regexp.MustCompile(`"base64:type\d+:[\w+/=]{77,}"`)
	base64Line      = regexp.MustCompile(`[^"]{76}`)
)

// wrapBase64 breaks the base64 of the binary values in a JSON text into lines, as the server does.
func wrapBase64(compact string) string {
	if !strings.Contains(compact, `"base64:type`) {
		return compact
	}
	return longBinaryValue.ReplaceAllStringFunc(compact, func(value string) string {
		start := strings.LastIndex(value, ":") + 1
		lines := base64Line.ReplaceAllString(value[start:], `$0\n`)
		// No break follows the last line, even if that is full.
		return value[:start] + strings.Replace(lines, `\n"`, `"`, 1)
	})
}
