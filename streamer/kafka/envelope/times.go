package envelope

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/debezium"
	"github.com/waltrail/waltrail/internal/codec/pgtext"
)

const secondsPerDay = 24 * 60 * 60

// fractionText spells a fraction of a second with its point and no trailing zeros. For 0 it returns "".
func fractionText(nanos int64) string {
	text := strings.TrimRight(fmt.Sprintf(".%09d", nanos), "0")
	return strings.TrimSuffix(text, ".")
}

// splitSeconds turns a count of some fraction of a second into seconds and nanoseconds.
func splitSeconds(count, unitsPerSecond int64) (seconds, nanos int64) {
	nanosPerUnit := 1e9 / unitsPerSecond
	return count / unitsPerSecond, count % unitsPerSecond * nanosPerUnit
}

// timestampText spells a local date and time as PostgreSQL does, followed by zone. Unlike PostgreSQL it keeps
// nanoseconds, so that the archive has the exact value even though a typed column holds only microseconds.
func timestampText(at time.Time, zone string) []byte {
	hour, minute, second := at.Clock()
	secondOfDay := int64(hour*3600 + minute*60 + second)
	_, offset := at.Zone()
	midnight := at.Unix() + int64(offset) - secondOfDay

	wholeSeconds := pgtext.Moment{Days: midnight / secondsPerDay, Micros: secondOfDay * 1e6}
	suffix := fractionText(int64(at.Nanosecond())) + zone
	return pgtext.AppendMoment(nil, wholeSeconds, true, suffix)
}

// epochTimestampText spells a timestamp that is counted from 1970.
func epochTimestampText(count, unitsPerSecond int64) []byte {
	switch count {
	case debezium.TimestampInfinity:
		return []byte("infinity")
	case debezium.TimestampMinusInfinity:
		return []byte("-infinity")
	}
	seconds, nanos := splitSeconds(count, unitsPerSecond)
	return timestampText(time.Unix(seconds, nanos).UTC(), "")
}

var isoYear = regexp.MustCompile(`^[+-]?\d{4,6}`)

// isoTimestampText respells an ISO 8601 timestamp, and keeps its offset if the kind has one. It returns any other text,
// such as "infinity", as it is.
func isoTimestampText(text string, kind change.Kind) []byte {
	yearText := isoYear.FindString(text)
	if yearText == "" {
		return []byte(text)
	}
	// Go parses only years of four digits. The calendar repeats every 400 years, so such a year stands in.
	year, _ := strconv.Atoi(yearText)
	standIn := 2000 + year%400
	at, err := time.Parse(time.RFC3339Nano, strconv.Itoa(standIn)+text[len(yearText):])
	if err != nil {
		return []byte(text)
	}
	// Parse may have chosen the local zone, whose offset can be another in the real year.
	_, offset := at.Zone()
	at = at.In(time.FixedZone("", offset)).AddDate(year-standIn, 0, 0)

	if kind == change.Timestamp {
		return timestampText(at, "")
	}
	return timestampText(at, strings.TrimSuffix(at.Format("-07:00"), ":00"))
}

// timeOfDayText spells a time that is counted from midnight. Like MySQL's, it may be negative or longer than a day.
func timeOfDayText(count, unitsPerSecond int64) []byte {
	sign := ""
	if count < 0 {
		sign = "-"
		count = -count
	}
	seconds, nanos := splitSeconds(count, unitsPerSecond)
	return fmt.Appendf(nil, "%s%02d:%02d:%02d%s", sign, seconds/3600, seconds/60%60, seconds%60, fractionText(nanos))
}
