package debezium

import (
	"bytes"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/pgtext"
)

// These are the numbers that Debezium writes for the infinite timestamps, whatever their unit.
const (
	TimestampInfinity      = 9223372036825200000
	TimestampMinusInfinity = -9223372036832400000
)

const (
	microsPerMinute = 60 * 1_000_000
	microsPerHour   = 60 * microsPerMinute
	microsPerDay    = 24 * microsPerHour
	// microsPerMonth is a twelfth of 365.25 days.
	microsPerMonth = 36525 * microsPerDay / 1200

	// maxDecimals is the precision of microseconds.
	maxDecimals = 6
	// dateOnly, as a number of decimals, leaves out the time of day.
	dateOnly = -1
)

// timeSchema returns one of Debezium's logical types for times.
func timeSchema(kind, name string) schema { return logical(kind, "io.debezium.time."+name) }

// temporalCodec returns the codec of a date, a time or an interval, and false for any other type.
func (o Options) temporalCodec(kind change.Kind, source sourceType) (codec, bool) {
	inMillis := source.size >= 0 && source.size <= 3
	switch {
	case kind == change.TimestampTZ:
		decimals := source.size
		if decimals < 0 {
			decimals = maxDecimals
		}
		return isoCodec(timeSchema("string", "ZonedTimestamp"), decimals), true

	case kind == change.Timestamp && o.ISOTimes:
		return isoCodec(timeSchema("string", "IsoTimestamp"), maxDecimals), true
	case kind == change.Timestamp && inMillis:
		return unixTimeCodec(timeSchema("int64", "Timestamp"), 1000), true
	case kind == change.Timestamp:
		return unixTimeCodec(timeSchema("int64", "MicroTimestamp"), 1), true

	case kind == change.Date && o.ISOTimes:
		return isoCodec(schema{Type: "string"}, dateOnly), true
	case kind == change.Date:
		return integerCodec(timeSchema("int32", "Date"), unixDays).withStandIn(dateStandIn), true

	case source.name == "time with time zone":
		return convertedTextCodec(timeSchema("string", "ZonedTime"), appendZonedTime), true
	case source.name == "time without time zone" && o.ISOTimes:
		return textCodec(schema{Type: "string"}), true
	case source.name == "time without time zone" && inMillis:
		return integerCodec(timeSchema("int32", "Time"), clockMillis), true
	case source.name == "time without time zone":
		return integerCodec(timeSchema("int64", "MicroTime"), clockMicros), true

	case isInterval(source.name) && o.ISOTimes:
		return convertedTextCodec(timeSchema("string", "Interval"), appendISOInterval), true
	case isInterval(source.name):
		return integerCodec(timeSchema("int64", "MicroDuration"), intervalMicros).withStandIn(intervalStandIn), true
	}
	return codec{}, false
}

func isInterval(name string) bool { return name == "interval" || strings.HasPrefix(name, "interval ") }

// unixTimeCodec writes a timestamp as the number of units since 1970.
func unixTimeCodec(s schema, microsPerUnit int64) codec {
	unitsPerDay := microsPerDay / microsPerUnit
	return integerCodec(s, func(text []byte) (int64, bool) {
		m, ok := pgtext.ParseMoment(text)
		switch {
		case m.Infinity > 0:
			return TimestampInfinity, true
		case m.Infinity < 0:
			return TimestampMinusInfinity, true
		}
		belowInfinity := m.Days < TimestampInfinity/unitsPerDay
		return m.Days*unitsPerDay + m.Micros/microsPerUnit, ok && belowInfinity
	}).withStandIn(timestampStandIn)
}

// unixDays returns a date as the number of days since 1970.
func unixDays(text []byte) (int64, bool) {
	m, ok := pgtext.ParseMoment(text)
	return m.Days, ok && m.Infinity == 0 && m.Days <= math.MaxInt32
}

func isoCodec(s schema, decimals int) codec {
	return convertedTextCodec(s, func(into, text []byte) ([]byte, bool) { return appendISO(into, text, decimals) })
}

// appendISO appends a timestamp in UTC with a number of decimals, or a date for dateOnly.
// A year of more than four digits gets a sign, and an infinity keeps its text.
func appendISO(into, text []byte, decimals int) ([]byte, bool) {
	m, ok := pgtext.ParseMoment(text)
	if m.Infinity != 0 {
		return append(into, text...), true
	}
	at := time.Unix(m.Days*24*60*60, m.Micros*1000).UTC()
	if at.Year() > 9999 {
		into = append(into, '+')
	}
	if decimals == dateOnly {
		return at.AppendFormat(into, time.DateOnly), ok
	}
	into = at.AppendFormat(into, time.RFC3339)
	if decimals == 0 {
		return into, ok
	}

	// The fraction replaces the final Z. Adding a million keeps its leading zeros, and the point then replaces that 1.
	point := len(into) - 1
	into = strconv.AppendInt(into[:point], 1e6+m.Micros%1e6, 10)
	into[point] = '.'
	into = into[:point+1+min(decimals, maxDecimals)]
	return append(into, 'Z'), ok
}

// clockMicros returns a time of day as the microseconds since midnight.
func clockMicros(text []byte) (int64, bool) {
	var clock pgtype.Time
	err := clock.Scan(string(text))
	return clock.Microseconds, err == nil
}

func clockMillis(text []byte) (int64, bool) {
	micros, ok := clockMicros(text)
	return micros / 1000, ok
}

// appendZonedTime appends a time of day with an offset as the time in UTC.
func appendZonedTime(into, text []byte) ([]byte, bool) {
	sign := bytes.LastIndexAny(text, "+-")
	if sign < 0 {
		return into, false
	}
	micros, ok := clockMicros(text[:sign])

	// The offset may lack its minutes and seconds.
	padded := string(text[sign+1:]) + ":00:00:00"
	offset, offsetOK := clockMicros([]byte(padded[:len("00:00:00")]))
	if text[sign] == '+' {
		offset = -offset
	}
	return time.UnixMicro(micros+offset).UTC().AppendFormat(into, "15:04:05.999999Z"), ok && offsetOK
}

func parseInterval(text []byte) (pgtype.Interval, bool) {
	var interval pgtype.Interval
	// The source writes a unit or a time of day in every interval.
	if !bytes.ContainsAny(text, " :") {
		return interval, false
	}
	err := interval.Scan(string(text))
	return interval, err == nil
}

func intervalMicros(text []byte) (int64, bool) {
	i, ok := parseInterval(text)
	micros := int64(i.Months)*microsPerMonth + int64(i.Days)*microsPerDay + i.Microseconds
	// The same sum in floating point tells whether that has overflowed.
	estimate := float64(i.Months)*microsPerMonth + float64(i.Days)*microsPerDay + float64(i.Microseconds)
	return micros, ok && math.Abs(estimate) < 9e18
}

func appendISOInterval(into, text []byte) ([]byte, bool) {
	i, ok := parseInterval(text)
	years := i.Months / 12
	months := i.Months % 12
	hours := i.Microseconds / microsPerHour
	minutes := i.Microseconds / microsPerMinute % 60
	seconds := strconv.FormatFloat(float64(i.Microseconds%microsPerMinute)/1e6, 'f', -1, 64)
	return fmt.Appendf(into, "P%dY%dM%dDT%dH%dM%sS", years, months, i.Days, hours, minutes, seconds), ok
}
