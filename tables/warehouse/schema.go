package warehouse

import (
	"github.com/apache/iceberg-go"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/parquet"
)

// Column is a column of an Iceberg table. All are optional.
type Column struct {
	parquet.Field
	Comment string
}

var primitives = map[change.Kind]iceberg.Type{
	change.Bool:        iceberg.PrimitiveTypes.Bool,
	change.Int32:       iceberg.PrimitiveTypes.Int32,
	change.Int64:       iceberg.PrimitiveTypes.Int64,
	change.Float32:     iceberg.PrimitiveTypes.Float32,
	change.Float64:     iceberg.PrimitiveTypes.Float64,
	change.Date:        iceberg.PrimitiveTypes.Date,
	change.Timestamp:   iceberg.PrimitiveTypes.Timestamp,
	change.TimestampTZ: iceberg.PrimitiveTypes.TimestampTz,
	change.Bytes:       iceberg.PrimitiveTypes.Binary,
	change.String:      iceberg.PrimitiveTypes.String,
}

// maxComment is Glue's limit.
const maxComment = 255

func newSchema(columns []Column) *iceberg.Schema {
	fields := make([]iceberg.NestedField, len(columns))
	for i, c := range columns {
		id := int(c.ID)
		t := primitives[c.Type.Kind]
		switch c.Type.Kind {
		case change.Decimal:
			t = iceberg.DecimalTypeOf(c.Type.Precision, c.Type.Scale)
		case parquet.TextMap:
			t = &iceberg.MapType{
				KeyID:     id + 1,
				KeyType:   iceberg.PrimitiveTypes.String,
				ValueID:   id + 2,
				ValueType: iceberg.PrimitiveTypes.String,
			}
		}
		if c.Type.List {
			t = &iceberg.ListType{ElementID: id + 1, Element: t}
		}
		fields[i] = iceberg.NestedField{ID: id, Name: c.Name, Type: t, Doc: oneLine(c.Comment)}
	}
	return iceberg.NewSchema(0, fields...)
}

// oneLine fits text to what Glue takes as a comment.
func oneLine(text string) string {
	letters := []rune(text)
	for i, letter := range letters {
		letters[i] = max(letter, ' ')
	}
	return string(letters[:min(len(letters), maxComment)])
}
