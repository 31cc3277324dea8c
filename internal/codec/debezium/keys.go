package debezium

// Another column's value that does not fit its type is null. A key cannot do with that, since it must tell rows apart.
// So this file gives such a value a stand-in: a number that no ordinary value has, or else the source's text.

import (
	"math"
	"regexp"
	"strconv"

	"github.com/waltrail/waltrail/internal/change"
)

// Key encodes a row's key, or returns nil for a table that has none.
// It reports false if a required value is missing, or if a value neither fits its type nor has a stand-in.
func (t *Table) Key(row change.Row) ([]byte, bool) {
	if len(t.key) == 0 {
		return nil, true
	}
	t.begin(t.keyFrame)
	for i := range t.key {
		column := &t.key[i]
		value := row[column.position]
		present := value.Presence == change.Present
		switch {
		case column.Optional:
			t.optionalField(column.escapedName, present)
		case present:
			t.w.field(column.escapedName)
		default:
			return nil, false
		}
		if present && !t.writeIfItFits(column, value.Text) && !t.writeStandIn(column, value.Text) {
			return nil, false
		}
	}
	return t.end(t.keyFrame), true
}

// writeIfItFits writes a value, or else nothing.
func (t *Table) writeIfItFits(column *boundColumn, text []byte) bool {
	out := t.w.buffer()
	start := len(*out)
	fits := column.write(t.w, text)
	if !fits {
		*out = (*out)[:start]
	}
	return fits
}

// writeStandIn writes what stands for a key's value that does not fit its type, or else nothing.
func (t *Table) writeStandIn(column *boundColumn, text []byte) bool {
	if column.standIn != nil {
		if number, found := column.standIn(text); found {
			t.w.integer(number)
			return true
		}
	}

	hasSchema := t.isAvro() || t.Schemas
	if hasSchema && column.Type != "string" {
		return false
	}
	t.w.text(change.Escape(text))
	return true
}

func (c codec) withStandIn(standIn func(text []byte) (int64, bool)) codec {
	c.standIn = standIn
	return c
}

// infinityStandIn returns the largest or the smallest number for an infinity.
func infinityStandIn(text []byte, largest int64) (int64, bool) {
	switch string(text) {
	case "infinity":
		return largest, true
	case "-infinity":
		return -largest - 1, true
	}
	return 0, false
}

func intervalStandIn(text []byte) (int64, bool) { return infinityStandIn(text, math.MaxInt64) }

func dateStandIn(text []byte) (int64, bool) {
	if number, isInfinite := infinityStandIn(text, math.MaxInt32); isInfinite {
		return number, true
	}
	day, _, found := parseImpossibleDate(text)
	return math.MinInt32 + 1 + day, found
}

// impossibleTimestamps is where their stand-ins begin: above Debezium's minus infinity, and far below any real time.
const impossibleTimestamps = -1 << 62

func timestampStandIn(text []byte) (int64, bool) {
	day, micros, found := parseImpossibleDate(text)
	return impossibleTimestamps + day*microsPerDay + micros, found
}

// impossibleDate matches the dates that MySQL allows and no calendar has, such as 0000-00-00 and 2026-02-31.
var impossibleDate = regexp.MustCompile(`^(\d{4})-(\d\d)-(\d\d)(?: ([\d:.]+)(?:\+00)?)?$`)

// parseImpossibleDate numbers the days as though each year had the months 0 to 12, and each month the days 0 to 31.
func parseImpossibleDate(text []byte) (day, micros int64, found bool) {
	match := impossibleDate.FindSubmatch(text)
	if match == nil {
		return 0, 0, false
	}
	number := func(digits []byte) int64 {
		n, _ := strconv.ParseInt(string(digits), 10, 64) // the pattern has checked them
		return n
	}
	months := number(match[1])*13 + number(match[2])
	day = months*32 + number(match[3])
	if len(match[4]) == 0 {
		return day, 0, true
	}
	micros, found = clockMicros(match[4])
	return day, micros, found
}
