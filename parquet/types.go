package parquet

import (
	"math"

	pq "github.com/parquet-go/parquet-go"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/pgtext"
)

// freeScale is the scale of a decimal that the source does not limit. It leaves 26 digits before the point.
const freeScale = 12

// StoredType returns the type that history gives a column. A masked column, or one of an unknown kind, is a string.
func StoredType(column change.Column) change.Type {
	t := column.Type
	t.Delimiter = ""
	isKnownKind := leafNode(change.Type{Kind: t.Kind, Precision: 1}) != nil
	switch {
	case column.Mask != "" || !isKnownKind:
		return change.Type{Kind: change.String}
	case t.Kind != change.Decimal:
		t.Precision = 0
		t.Scale = 0
	case t.Precision <= 0:
		t.Precision = pgtext.MaxPrecision
		t.Scale = freeScale
	default:
		// PostgreSQL allows more digits than Iceberg, a negative scale, and a scale above the precision.
		// If digits must go, those behind the point go first, down to freeScale.
		wholeDigits := max(0, t.Precision-t.Scale)
		maxScale := max(pgtext.MaxPrecision-wholeDigits, freeScale)
		t.Scale = min(max(0, t.Scale), maxScale)
		t.Precision = min(pgtext.MaxPrecision, wholeDigits+t.Scale)
	}
	return t
}

// CanStore reports whether a field of type wide can store every value of type narrow: the types are equal, or Iceberg
// allows the promotion.
func CanStore(wide, narrow change.Type) bool {
	switch {
	case wide.List != narrow.List:
		return false
	case wide.Kind == narrow.Kind:
		return wide.Scale == narrow.Scale && wide.Precision >= narrow.Precision
	}
	return wide.Kind == change.Int64 && narrow.Kind == change.Int32 ||
		wide.Kind == change.Float64 && narrow.Kind == change.Float32
}

// leafNode returns the Parquet type of a value or of a list's element, or nil if there is none.
func leafNode(t change.Type) pq.Node {
	switch t.Kind {
	case change.Bool:
		return pq.Leaf(pq.BooleanType)
	case change.Int32:
		return pq.Int(32)
	case change.Int64:
		return pq.Int(64)
	case change.Float32:
		return pq.Leaf(pq.FloatType)
	case change.Float64:
		return pq.Leaf(pq.DoubleType)
	case change.Decimal:
		if t.Precision > 0 && t.Precision <= pgtext.MaxPrecision && t.Scale >= 0 && t.Scale <= t.Precision {
			return pq.Decimal(t.Scale, t.Precision, decimalStorage(t.Precision))
		}
	case change.Date:
		return pq.Date()
	case change.Timestamp:
		return pq.TimestampAdjusted(pq.Microsecond, false)
	case change.TimestampTZ:
		return instant()
	case change.Bytes:
		return pq.Leaf(pq.ByteArrayType)
	case change.String:
		return pq.String()
	}
	return nil
}

// decimalStorage returns the smallest physical type for a precision, as Iceberg demands.
func decimalStorage(precision int) pq.Type {
	switch {
	case precision <= 9:
		return pq.Int32Type
	case precision <= 18:
		return pq.Int64Type
	}
	bitsWithSign := float64(precision)*math.Log2(10) + 1
	return pq.FixedLenByteArrayType(int(math.Ceil(bitsWithSign / 8)))
}
