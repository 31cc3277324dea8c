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

func fraction(nanos int64) string {
	return strings.TrimSuffix(strings.TrimRight(fmt.Sprintf(".%09d", nanos), "0"), ".")
}

// moment keeps the nanoseconds, which a typed column lacks and its exact text has.
func moment(at time.Time, zone string) []byte {
	hour, minute, second := at.Clock()
	ofDay := int64(hour*3600 + minute*60 + second)
	_, offset := at.Zone()
	return pgtext.AppendMoment(
		nil,
		pgtext.Moment{Days: (at.Unix() + int64(offset) - ofDay) / secondsPerDay, Micros: ofDay * 1e6},
		true,
		fraction(int64(at.Nanosecond()))+zone,
	)
}

func epochMoment(count, perSecond int64) []byte {
	switch count {
	case debezium.TimestampInfinity:
		return []byte("infinity")
	case debezium.TimestampMinusInfinity:
		return []byte("-infinity")
	}
	return moment(time.Unix(count/perSecond, count%perSecond*(1e9/perSecond)).UTC(), "")
}

var isoYear = regexp.MustCompile(`^[+-]?\d{4,6}`)

// isoMoment keeps a time's offset, and returns any other text as it is.
func isoMoment(text string, kind change.Kind) []byte {
	digits := isoYear.FindString(text)
	year, _ := strconv.Atoi(digits)
	// Go reads four digits, and the calendar repeats after 400 years.
	standIn := 2000 + year%400
	at, err := time.Parse(time.RFC3339Nano, strconv.Itoa(standIn)+text[len(digits):])
	if err != nil || digits == "" {
		return []byte(text)
	}
	_, offset := at.Zone()
	at = at.In(time.FixedZone("", offset)).AddDate(year-standIn, 0, 0)
	if kind == change.Timestamp {
		return moment(at, "")
	}
	return moment(at, strings.TrimSuffix(at.Format("-07:00"), ":00"))
}

// clock may be negative or above a day, as MySQL's times are.
func clock(count, perSecond int64) []byte {
	sign := ""
	if count < 0 {
		sign = "-"
		count = -count
	}
	seconds := count / perSecond
	return fmt.Appendf(
		nil,
		"%s%02d:%02d:%02d%s",
		sign,
		seconds/3600,
		seconds/60%60,
		seconds%60,
		fraction(count%perSecond*(1e9/perSecond)),
	)
}
