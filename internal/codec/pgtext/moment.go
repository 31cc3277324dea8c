package pgtext

import (
	"bytes"
	"fmt"
	"regexp"
	"time"
)

// Moment is a date or a timestamp. It counts days apart, because PostgreSQL's range does not fit in 64 bits of
// microseconds since 1970.
type Moment struct {
	// Days counts from 1970-01-01, and Micros from that day's midnight.
	Days, Micros int64
	// Infinity is 1 or -1 for the two infinite values, and otherwise 0.
	Infinity int
}

const (
	secondsPerDay = 24 * 60 * 60
	microsPerDay  = secondsPerDay * 1_000_000
)

// The numbers in a timestamp's text, in order.
const (
	yearField = iota
	monthField
	dayField
	hourField
	minuteField
	secondField
	microsField
	fieldCount
)

const (
	// fieldSeparators has the byte that follows each field but the last.
	fieldSeparators = "-- ::."
	microsDigits    = 6
	// maxFieldDigits is the length of PostgreSQL's last year, 5874897.
	maxFieldDigits = 7
)

// ParseMoment reads a date or a timestamp. One with an offset from UTC is converted to UTC.
func ParseMoment(text []byte) (Moment, bool) {
	switch asString(text) {
	case "infinity":
		return Moment{Infinity: 1}, true
	case "-infinity":
		return Moment{Infinity: -1}, true
	}

	text, isBC := bytes.CutSuffix(text, []byte(" BC"))
	text, offsetSeconds := cutOffset(text)
	var fields [fieldCount]int
	if !parseFields(text, &fields) {
		return Moment{}, false
	}

	year := fields[yearField]
	if isBC {
		year = 1 - year // 1 BC is the year 0
	}
	days, ok := daysSince1970(year, fields[monthField], fields[dayField])
	if !ok {
		return Moment{}, false
	}

	seconds := fields[hourField]*3600 + fields[minuteField]*60 + fields[secondField]
	micros := int64(seconds)*1e6 + int64(fields[microsField])
	// The offset may move the time into the day before. Counting from that day keeps the division positive.
	sinceDayBefore := microsPerDay + micros - offsetSeconds*1e6
	moment := Moment{Days: days - 1 + sinceDayBefore/microsPerDay, Micros: sinceDayBefore % microsPerDay}
	return moment, micros < microsPerDay
}

// parseFields reads the numbers of a date, and of a time if one follows.
func parseFields(text []byte, fields *[fieldCount]int) bool {
	field := yearField
	digits := 0
	for _, b := range text {
		isDigit := b >= '0' && b <= '9'
		switch {
		case isDigit && field == microsField && digits == microsDigits:
			// Nanoseconds are cut off.
		case isDigit && digits < maxFieldDigits:
			fields[field] = fields[field]*10 + int(b-'0')
			digits++
		case field < microsField && b == fieldSeparators[field] && digits > 0:
			field++
			digits = 0
		default:
			return false
		}
	}

	// A fraction of .5 is 500000 microseconds.
	for range microsDigits - digits {
		fields[microsField] *= 10
	}
	return field >= dayField
}

// daysSince1970 reports false for a date that does not exist. MySQL has such dates as 0000-00-00 and 2026-02-30.
func daysSince1970(year, month, day int) (int64, bool) {
	if month < 1 || month > 12 || day < 1 {
		return 0, false
	}
	date := time.Date(year, time.Month(month), day, 0, 0, 0, 0, time.UTC)
	if day > 28 && date.Day() != day {
		return 0, false
	}
	return date.Unix() / secondsPerDay, true
}

// offsetPattern matches a time's last field and an offset such as +01 or -03:30.
var offsetPattern = regexp.MustCompile(`:\d\d(?:\.\d+)?(([+-])([01]\d)(?::([0-5]\d))?)$`)

// cutOffset removes the offset from UTC at the end of a timestamp, if there is one, and returns it in seconds.
func cutOffset(text []byte) (rest []byte, seconds int64) {
	// The usual cases, UTC and no offset, do without the regular expression.
	if rest, isUTC := bytes.CutSuffix(text, []byte("+00")); isUTC {
		return rest, 0
	}
	afterSeconds := text[min(len(text), len(time.DateTime)):]
	if !bytes.ContainsAny(afterSeconds, "+-") {
		return text, 0
	}

	match := offsetPattern.FindSubmatch(text)
	if match == nil {
		return text, 0
	}
	suffix := match[1]
	sign := match[2]
	hours := match[3]
	minutes := match[4]
	// The 0 stands in for minutes that are missing.
	offset, _ := time.ParseDuration(fmt.Sprintf("%s%sh0%sm", sign, hours, minutes))
	return text[:len(text)-len(suffix)], int64(offset.Seconds())
}

// AppendMoment writes a finite moment as a date, or withClock as a timestamp that is followed by zone.
func AppendMoment(text []byte, m Moment, withClock bool, zone string) []byte {
	year, month, day := time.Unix(m.Days*secondsPerDay, 0).UTC().Date()
	era := ""
	if year <= 0 {
		year = 1 - year
		era = " BC"
	}

	text = appendPadded(text, uint64(year), 4)
	text = appendTwoDigits(text, '-', int(month))
	text = appendTwoDigits(text, '-', day)
	if withClock {
		text = appendClock(text, m.Micros)
		text = append(text, zone...)
	}
	return append(text, era...)
}

func appendClock(text []byte, micros int64) []byte {
	seconds := int(micros / 1e6)
	text = appendTwoDigits(text, ' ', seconds/3600)
	text = appendTwoDigits(text, ':', seconds/60%60)
	text = appendTwoDigits(text, ':', seconds%60)

	fraction := uint64(micros % 1e6)
	if fraction == 0 {
		return text
	}
	text = append(text, '.')
	text = appendPadded(text, fraction, microsDigits)
	return bytes.TrimRight(text, "0")
}

func appendTwoDigits(text []byte, separator byte, n int) []byte {
	return append(text, separator, '0'+byte(n/10), '0'+byte(n%10))
}
