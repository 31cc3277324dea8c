package viewsql

import (
	"fmt"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/pgtext"
	"github.com/waltrail/waltrail/parquet"
)

// elementVariable stands for a list's element. The name is reserved, so it hides no column of the source.
const elementVariable = "_details"

var (
	stringType    = change.Type{Kind: change.String}
	timestampType = change.Type{Kind: change.Timestamp}

	// integerDigits has the most digits that each kind of integer can have.
	integerDigits = map[change.Kind]int{change.Int32: 10, change.Int64: 19}
)

func (d Dialect) cast(value string, t change.Type) string {
	return fmt.Sprintf("CAST(%s AS %s)", value, d.TypeName(t))
}

func (d Dialect) tryCast(value string, t change.Type) string { return "TRY_" + d.cast(value, t) }

func (d Dialect) null(t change.Type) string { return d.cast("NULL", t) }

func (d Dialect) instant(at time.Time) string { return d.cast(timeText(at), instantType) }

func timeText(at time.Time) string {
	return Literal(at.UTC().Format("2006-01-02 15:04:05.000000-07:00"))
}

func elementType(list change.Type) change.Type {
	list.List = false
	return list
}

// parse returns the value that history would store for the source's text, or NULL if the engine cannot read it.
func (d Dialect) parse(text string, t change.Type) string {
	switch {
	case t.List:
		return d.parseList(text, t)
	case t.Kind == change.String:
		return d.cast(text, t)
	case t.Kind == change.Bytes:
		isHex := fmt.Sprintf(d.matches, text, `'^\\x([0-9a-f][0-9a-f])*$'`)
		return fmt.Sprintf("CASE WHEN %s THEN from_hex(substr(%s, 3)) END", isHex, text)
	case t.Kind == change.TimestampTZ:
		const seconds = parquet.InstantInfinity / 1_000_000
		const withInfinities = "CASE %s WHEN 'infinity' THEN %s WHEN '-infinity' THEN %s ELSE %s END"
		finite := d.tryCast(fmt.Sprintf(d.dateText, text), t)
		latest := fmt.Sprintf(d.unixTime, seconds)
		earliest := fmt.Sprintf(d.unixTime, -seconds)
		return fmt.Sprintf(withInfinities, text, latest, earliest, finite)
	case t.Kind == change.Date, t.Kind == change.Timestamp:
		return d.tryCast(fmt.Sprintf(d.dateText, text), t)
	}
	return d.tryCast(text, t)
}

// parseList reads an array as PostgreSQL writes it. One of several dimensions is NULL.
func (d Dialect) parseList(text string, t change.Type) string {
	const elementPattern = `'"(?:[^"\\]|\\.)*"|[^,{}]+'`
	withoutBounds := fmt.Sprintf(`regexp_replace(%s, '^\[[^=]*=', '')`, text)
	elements := fmt.Sprintf("regexp_extract_all(%s, %s)", withoutBounds, elementPattern)

	unescaped := fmt.Sprintf(d.unescape, fmt.Sprintf("substr(%[1]s, 2, length(%[1]s) - 2)", elementVariable))
	unquoted := fmt.Sprintf(`CASE WHEN %[1]s LIKE '"%%' THEN %[2]s WHEN %[1]s <> 'NULL' THEN %[1]s END`,
		elementVariable, unescaped)
	list := fmt.Sprintf(d.transform, elements, elementVariable, d.parse(unquoted, elementType(t)))
	return fmt.Sprintf("CASE WHEN %s NOT LIKE '{{%%' THEN %s END", withoutBounds, list)
}

// convert returns a value in another type, or NULL if it has no meaning there. Times with no zone are taken as UTC.
func (d Dialect) convert(value string, from, to change.Type) string {
	switch {
	case from == to:
		return value
	case from.List && to.List:
		element := d.convert(elementVariable, elementType(from), elementType(to))
		return fmt.Sprintf(d.transform, value, elementVariable, element)
	case from == stringType:
		return d.parse(value, to)
	case from.List, to.List, from.Kind == change.Bytes, to.Kind == change.Bytes:
		return d.null(to)
	case isNumber(from) && isNumber(to):
		return d.tryCast(value, to)
	case isTime(from) && to == instantType:
		return d.parse(d.cast(d.cast(value, timestampType), stringType)+" || '+00:00'", to)
	case from == instantType && isTime(to):
		return d.cast(fmt.Sprintf(d.inUTC, value), to)
	case isTime(from) && isTime(to):
		return d.cast(value, to)
	}
	return d.parse(d.cast(value, stringType), to)
}

// isNumber counts booleans in, since engines cast them as 0 and 1.
func isNumber(t change.Type) bool {
	_, exact := wholeDigits(t)
	return exact || t.Kind == change.Float32 || t.Kind == change.Float64 || t.Kind == change.Bool
}

func isTime(t change.Type) bool {
	return t.Kind == change.Date || t.Kind == change.Timestamp || t.Kind == change.TimestampTZ
}

// wholeDigits returns the digits before the point of an integer or a decimal. It reports false for other types.
func wholeDigits(t change.Type) (int, bool) {
	if t.Kind == change.Decimal {
		return t.Precision - t.Scale, true
	}
	digits, isInteger := integerDigits[t.Kind]
	return digits, isInteger
}

// Widen returns a type like the present one that holds an earlier one's values too, or else the present one.
func Widen(present, earlier change.Type) change.Type {
	if present.List != earlier.List {
		return present
	}
	if present.Kind == change.Date && isTime(earlier) {
		return earlier
	}

	presentDigits, presentIsExact := wholeDigits(present)
	earlierDigits, earlierIsExact := wholeDigits(earlier)
	scale := max(present.Scale, earlier.Scale)
	precision := max(presentDigits, earlierDigits) + scale
	holdsBoth := presentDigits >= earlierDigits && present.Scale >= earlier.Scale
	if !presentIsExact || !earlierIsExact || holdsBoth || precision > pgtext.MaxPrecision {
		return present
	}
	return change.Type{Kind: change.Decimal, Precision: precision, Scale: scale, List: present.List}
}
