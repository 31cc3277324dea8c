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

const (
	microsPerDay = 24 * 60 * 60 * 1_000_000
	// Debezium's values for the infinite timestamps.
	TimestampInfinity, TimestampMinusInfinity = 9223372036825200000, -9223372036832400000
	timeNames                                 = "io.debezium.time."
)

func (o Options) temporalCodec(kind change.Kind, name string, precision int) (codec, bool) {
	inMillis := precision >= 0 && precision <= 3
	switch {
	case kind == change.TimestampTZ:
		if precision < 0 {
			precision = 6
		}
		return spellingCodec(
			timeNames+"ZonedTimestamp",
			func(into, text []byte) ([]byte, bool) { return appendISO(into, text, precision) },
		), true
	case kind == change.Timestamp && o.ISOTimes:
		return spellingCodec(
			timeNames+"IsoTimestamp",
			func(into, text []byte) ([]byte, bool) { return appendISO(into, text, 6) },
		), true
	case kind == change.Timestamp && inMillis:
		return integerCodec(
			logical("int64", timeNames+"Timestamp"),
			func(text []byte) (int64, bool) { return epochUnits(text, 1000) },
		), true
	case kind == change.Timestamp:
		return integerCodec(
			logical("int64", timeNames+"MicroTimestamp"),
			func(text []byte) (int64, bool) { return epochUnits(text, 1) },
		), true
	case kind == change.Date && o.ISOTimes:
		return spellingCodec("", func(into, text []byte) ([]byte, bool) { return appendISO(into, text, -1) }), true
	case kind == change.Date:
		return integerCodec(logical("int32", timeNames+"Date"), func(text []byte) (int64, bool) {
			m, ok := pgtext.ParseMoment(text)
			return m.Days, ok && m.Infinity == 0 && m.Days <= math.MaxInt32
		}), true
	case name == "time with time zone":
		return spellingCodec(timeNames+"ZonedTime", appendZonedTime), true
	case name == "time without time zone" && o.ISOTimes:
		return textCodec(schema{Type: "string"}), true
	case name == "time without time zone" && inMillis:
		return integerCodec(logical("int32", timeNames+"Time"), func(text []byte) (int64, bool) {
			micros, ok := clockMicros(text)
			return micros / 1000, ok
		}), true
	case name == "time without time zone":
		return integerCodec(logical("int64", timeNames+"MicroTime"), clockMicros), true
	case name != "interval" && !strings.HasPrefix(name, "interval "):
		return codec{}, false
	case o.ISOTimes:
		return spellingCodec(timeNames+"Interval", appendISOInterval), true
	}
	return integerCodec(logical("int64", timeNames+"MicroDuration"), intervalMicros), true
}

// epochUnits counts from 1970 in units of so many microseconds.
func epochUnits(text []byte, unit int64) (int64, bool) {
	switch m, ok := pgtext.ParseMoment(text); {
	case m.Infinity > 0:
		return TimestampInfinity, true
	case m.Infinity < 0:
		return TimestampMinusInfinity, true
	default:
		perDay := microsPerDay / unit
		return m.Days*perDay + m.Micros/unit, ok && m.Days < TimestampInfinity/perDay
	}
}

// appendISO writes a time in UTC with so many decimals, or with -1 a date. Years beyond four digits get a sign.
func appendISO(into, text []byte, decimals int) ([]byte, bool) {
	m, ok := pgtext.ParseMoment(text)
	if m.Infinity != 0 {
		return append(into, text...), true
	}
	at := time.Unix(m.Days*24*60*60, m.Micros*1000).UTC()
	if at.Year() > 9999 {
		into = append(into, '+')
	}
	if decimals < 0 {
		return at.AppendFormat(into, time.DateOnly), ok
	}
	into = at.AppendFormat(into, time.RFC3339)
	if decimals == 0 {
		return into, ok
	}
	// A leading 1, which the point replaces, keeps the zeros.
	point := len(into) - 1
	into = strconv.AppendInt(into[:point], 1e6+m.Micros%1e6, 10)
	into[point] = '.'
	return append(into[:point+1+min(decimals, 6)], 'Z'), ok
}

func clockMicros(text []byte) (int64, bool) {
	var clock pgtype.Time
	err := clock.Scan(string(text))
	return clock.Microseconds, err == nil
}

// appendZonedTime moves the time to UTC.
func appendZonedTime(into, text []byte) ([]byte, bool) {
	sign := bytes.LastIndexAny(text, "+-")
	if sign < 0 {
		return into, false
	}
	micros, ok := clockMicros(text[:sign])
	offset, offsetOK := clockMicros([]byte((string(text[sign+1:]) + ":00:00:00")[:8]))
	if text[sign] == '+' {
		offset = -offset
	}
	return time.UnixMicro(micros+offset).UTC().AppendFormat(into, "15:04:05.999999Z"), ok && offsetOK
}

func parseInterval(text []byte) (interval pgtype.Interval, ok bool) {
	ok = bytes.ContainsAny(text, " :") && interval.Scan(string(text)) == nil
	return interval, ok
}

// intervalMicros takes a month as a twelfth of 365.25 days.
func intervalMicros(text []byte) (int64, bool) {
	const perMonth = 36525 * microsPerDay / 1200
	i, ok := parseInterval(text)
	estimate := float64(i.Months)*perMonth + float64(i.Days)*microsPerDay + float64(i.Microseconds)
	return int64(i.Months)*perMonth + int64(i.Days)*microsPerDay + i.Microseconds, ok && math.Abs(estimate) < 9e18
}

func appendISOInterval(into, text []byte) ([]byte, bool) {
	i, ok := parseInterval(text)
	seconds := strconv.FormatFloat(float64(i.Microseconds%60e6)/1e6, 'f', -1, 64)
	return fmt.Appendf(
		into,
		"P%dY%dM%dDT%dH%dM%sS",
		i.Months/12,
		i.Months%12,
		i.Days,
		i.Microseconds/3600e6,
		i.Microseconds/60e6%60,
		seconds,
	), ok
}
