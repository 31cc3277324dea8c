package parquet

import (
	"math"

	pq "github.com/parquet-go/parquet-go"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/pgtext"
)

// freeScale is the scale of a decimal that the source does not bound. It leaves 26 digits before the point.
const freeScale = 12

// StoredType returns the type that history gives a column.
func StoredType(column change.Column) change.Type {
	t := column.Type
	t.Delimiter = ""
	switch {
	case column.Mask != "" || leafNode(change.Type{Kind: t.Kind, Precision: 1}) == nil:
		return change.Type{Kind: change.String}
	case t.Kind != change.Decimal:
		t.Precision = 0
		t.Scale = 0
	case t.Precision <= 0:
		t.Precision = pgtext.MaxPrecision
		t.Scale = freeScale
	default:
		whole := max(0, t.Precision-t.Scale)
		scale := max(0, t.Scale)
		t.Scale = min(scale, max(pgtext.MaxPrecision-whole, freeScale))
		t.Precision = min(pgtext.MaxPrecision, whole+t.Scale)
	}
	return t
}

// Holds reports whether a field of type wide takes every value of type narrow. These are Iceberg's promotions.
func Holds(wide, narrow change.Type) bool {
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

// decimalStorage is the smallest physical type, as Iceberg demands.
func decimalStorage(precision int) pq.Type {
	switch {
	case precision <= 9:
		return pq.Int32Type
	case precision <= 18:
		return pq.Int64Type
	}
	return pq.FixedLenByteArrayType(int(math.Ceil((float64(precision)*math.Log2(10) + 1) / 8)))
}
