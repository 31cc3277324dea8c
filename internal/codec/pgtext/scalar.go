package pgtext

import (
	"bytes"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"time"
	"unsafe"
)

// view lets strconv read bytes without a copy.
func view(text []byte) string { return unsafe.String(unsafe.SliceData(text), len(text)) }

// ParseInt reads an integer that fits so many bits.
func ParseInt(text []byte, bits int) (int64, bool) {
	n, err := strconv.ParseInt(view(text), 10, bits)
	return n, err == nil
}

// ParseFloat reads a real (32 bits) or a double precision (64 bits), NaN and infinities included.
func ParseFloat(text []byte, bits int) (float64, bool) {
	f, err := strconv.ParseFloat(view(text), bits)
	return f, err == nil
}

// AppendFloat writes the shortest digits that read back as f.
func AppendFloat(text []byte, f float64, bits int) []byte {
	low := 1e-4
	high := 1e15
	if bits == 32 {
		low = float64(float32(1e-4))
		high = 1e6
	}
	switch size := math.Abs(f); {
	case math.IsInf(f, 1):
		return append(text, "Infinity"...)
	case math.IsInf(f, -1):
		return append(text, "-Infinity"...)
	case size != 0 && size < low || size >= high:
		return strconv.AppendFloat(text, f, 'e', -1, bits)
	}
	return strconv.AppendFloat(text, f, 'f', -1, bits)
}

// Moment is a date or timestamp, split so that all of PostgreSQL's range fits.
type Moment struct {
	// Days counts from 1970-01-01, and Micros from midnight.
	Days, Micros int64
	// Infinity is 1 or -1 for the two infinite values, and otherwise 0.
	Infinity int
}

const secondsPerDay = 24 * 60 * 60

// ParseMoment reads a date, or a timestamp with no zone or in UTC.
func ParseMoment(text []byte) (Moment, bool) {
	switch view(text) {
	case "infinity":
		return Moment{Infinity: 1}, true
	case "-infinity":
		return Moment{Infinity: -1}, true
	}
	text, beforeChrist := bytes.CutSuffix(text, []byte(" BC"))
	text, offset := cutOffset(text)

	const separators = "-- ::."
	var fields [len(separators) + 1]int
	field := 0
	digits := 0
	for _, b := range text {
		switch {
		case b >= '0' && b <= '9' && field == len(separators) && digits == 6:
			// Nanoseconds are cut off.
		case b >= '0' && b <= '9' && digits < 7:
			fields[field] = fields[field]*10 + int(b-'0')
			digits++
		case field < len(separators) && b == separators[field] && digits > 0:
			field++
			digits = 0
		default:
			return Moment{}, false
		}
	}
	for ; digits < 6; digits++ {
		fields[6] *= 10
	}
	if beforeChrist {
		fields[0] = 1 - fields[0]
	}
	date := time.Date(fields[0], time.Month(fields[1]), fields[2], 0, 0, 0, 0, time.UTC)
	// MySQL has dates such as 0000-00-00 and 2026-02-30.
	if fields[1] < 1 || fields[1] > 12 || fields[2] < 1 || fields[2] > 28 && date.Day() != fields[2] {
		return Moment{}, false
	}
	days := date.Unix() / secondsPerDay
	micros := int64(fields[3]*3600+fields[4]*60+fields[5])*1e6 + int64(fields[6])
	const day = secondsPerDay * 1e6
	shifted := micros - offset*1e6 + day
	return Moment{Days: days + shifted/day - 1, Micros: shifted % day}, field >= 2 && micros < day
}

var offsetPattern = regexp.MustCompile(`:\d\d(?:\.\d+)?(([+-])([01]\d)(?::([0-5]\d))?)$`)

// cutOffset returns a time's in seconds.
func cutOffset(text []byte) ([]byte, int64) {
	if rest, utc := bytes.CutSuffix(
		text,
		[]byte("+00"),
	); utc ||
		!bytes.ContainsAny(text[min(len(text), len(time.DateTime)):], "+-") {
		return rest, 0
	}
	match := offsetPattern.FindSubmatch(text)
	if match == nil {
		return text, 0
	}
	offset, _ := time.ParseDuration(fmt.Sprintf("%s%sh0%sm", match[2], match[3], match[4]))
	return text[:len(text)-len(match[1])], int64(offset.Seconds())
}

// AppendMoment writes a finite date, or with clock a timestamp that ends in zone.
func AppendMoment(text []byte, m Moment, clock bool, zone string) []byte {
	year, month, day := time.Unix(m.Days*secondsPerDay, 0).UTC().Date()
	era := ""
	if year <= 0 {
		year = 1 - year
		era = " BC"
	}
	text = appendPadded(text, uint64(year), 4)
	text = appendTwoDigits(text, '-', int(month))
	text = appendTwoDigits(text, '-', day)
	if seconds := int(m.Micros / 1e6); clock {
		text = appendTwoDigits(text, ' ', seconds/3600)
		text = appendTwoDigits(text, ':', seconds/60%60)
		text = appendTwoDigits(text, ':', seconds%60)
		if fraction := uint64(m.Micros % 1e6); fraction != 0 {
			text = bytes.TrimRight(appendPadded(append(text, '.'), fraction, 6), "0")
		}
		text = append(text, zone...)
	}
	return append(text, era...)
}

// appendPadded writes at least width digits.
func appendPadded(text []byte, n uint64, width int) []byte {
	var digits [20]byte
	start := len(digits)
	for ; n > 0 || start > len(digits)-width; n /= 10 {
		start--
		digits[start] = '0' + byte(n%10)
	}
	return append(text, digits[start:]...)
}

func appendTwoDigits(text []byte, separator byte, n int) []byte {
	return append(text, separator, '0'+byte(n/10), '0'+byte(n%10))
}
