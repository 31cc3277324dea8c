package moment

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	// Zone names must work in a container that has no zone files.
	_ "time/tzdata"

	"github.com/waltrail/waltrail/internal/config"
	"github.com/waltrail/waltrail/internal/problem"
)

const example = "write it as 2026-03-04 15:00:00 UTC, with an offset such as +01:00 or a zone such as Europe/Paris, or as \"10 minutes ago\""

var (
	clockPattern = regexp.MustCompile(`(?i)(?:^|[ t_]|at )(\d{1,2}):(\d\d)(?::(\d\d)(?:[.,](\d{1,9}))?)? ?(am\b|pm\b)?`)
	compact      = regexp.MustCompile(`^(\d{4})(\d\d)(\d\d)[Tt](\d\d)(\d\d)(\d\d)`)
	weekday      = regexp.MustCompile(`(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? `)
	ordinal      = regexp.MustCompile(`(?i)(\d)(st|nd|rd|th)\b`)
	offset       = regexp.MustCompile(`^(?i)(?:utc|gmt)?([+-])(\d\d?)(?::?(\d\d))?(?: [a-z]{3,5})?$`)
	trailingYear = regexp.MustCompile(`(?:^| )(\d{4})$`)
	dateSpacing  = strings.NewReplacer("-", " ", "/", " ", ".", " ", ",", " ")
	dateLayouts  = []string{
		"2006 1 2",
		"2 1 2006",
		"1 2 2006",
		"2 Jan 2006",
		"2 January 2006",
		"Jan 2 2006",
		"January 2 2006",
		"2006 Jan 2",
	}
)

// ParseTime reads a time. One with no zone is in now's. End is the last moment of a bare date, and otherwise equals start.
// Errors quote little, since --to is a connection string to another command.
func ParseTime(text string, now time.Time) (start, end time.Time, err error) {
	text = strings.Join(strings.Fields(text), " ")
	unreadable := problem.Newf(example, "that is not a time")
	if len(text) > 100 {
		return start, end, unreadable
	}
	if span, relative := strings.CutSuffix(strings.ToLower(text), " ago"); relative || span == "now" {
		var ago config.Duration
		if relative && ago.Set(span) != nil {
			return start, end, unreadable
		}
		return now.Add(-time.Duration(ago)), now.Add(-time.Duration(ago)), nil
	}

	text = compact.ReplaceAllString(text, "$1-$2-$3 $4:$5:$6")
	dateText := text
	zoneText := ""
	clock := time.Duration(0)
	hasClock := false
	if at := clockPattern.FindStringSubmatchIndex(text); at != nil {
		if clock, hasClock = readClock(clockPattern.FindStringSubmatch(text)); !hasClock {
			return start, end, unreadable
		}
		dateText = text[:at[0]]
		zoneText = strings.TrimSpace(text[at[1]:])
	}
	// The date command prints the year last.
	if year := trailingYear.FindStringSubmatch(zoneText); year != nil {
		dateText = dateText + " " + year[1]
		zoneText = strings.TrimSuffix(zoneText, year[0])
	}
	zone, err := readZone(zoneText, now.Location())
	if err != nil {
		return start, end, err
	}
	days := readDate(dateText, now.In(zone))
	switch {
	case len(days) == 0:
		return start, end, unreadable
	case len(days) > 1:
		return start, end, problem.Newf(
			"write the date as year-month-day",
			"the date is ambiguous: it could be %s or %s",
			days[0].Format("2 January"),
			days[1].Format("2 January"),
		)
	case !hasClock:
		year, month, day := days[0].Date()
		return time.Date(year, month, day, 0, 0, 0, 0, zone), time.Date(year, month, day+1, 0, 0, 0, -1, zone), nil
	}
	start, err = inZone(days[0].Add(clock), zone)
	return start, start, err
}

func readClock(parts []string) (time.Duration, bool) {
	number := func(text string) time.Duration {
		n, _ := strconv.Atoi(text)
		return time.Duration(n)
	}
	hour := number(parts[1])
	minute := number(parts[2])
	second := number(parts[3])
	nanos := number((parts[4] + "000000000")[:9])
	valid := hour < 24 && minute < 60 && second < 60
	if half := strings.ToLower(parts[5]); half != "" {
		valid = valid && hour >= 1 && hour <= 12
		hour = hour % 12
		if half == "pm" {
			hour += 12
		}
	}
	return hour*time.Hour + minute*time.Minute + second*time.Second + nanos, valid
}

// readDate returns every day that text could mean, at midnight UTC.
func readDate(text string, now time.Time) (days []time.Time) {
	text = strings.TrimSuffix(strings.ToLower(strings.TrimSpace(text)), " at")
	if back := slices.Index([]string{"today", "yesterday"}, text); back >= 0 {
		return []time.Time{time.Date(now.Year(), now.Month(), now.Day()-back, 0, 0, 0, 0, time.UTC)}
	}
	text = ordinal.ReplaceAllString(weekday.ReplaceAllString(text, ""), "$1")
	text = strings.Join(strings.Fields(dateSpacing.Replace(text)), " ")
	for _, layout := range dateLayouts {
		if day, err := time.Parse(
			layout,
			text,
		); err == nil && day.Year() >= 1970 &&
			!slices.ContainsFunc(days, day.Equal) {
			days = append(days, day)
		}
	}
	return days
}

func readZone(text string, local *time.Location) (*time.Location, error) {
	switch parts := offset.FindStringSubmatch(text); {
	case text == "":
		return local, nil
	case slices.Contains([]string{"z", "utc", "gmt"}, strings.ToLower(text)):
		return time.UTC, nil
	case parts != nil:
		hours, _ := strconv.Atoi(parts[1] + parts[2])
		minutes, _ := strconv.Atoi(parts[1] + parts[3])
		if max(hours, -hours) <= 15 && max(minutes, -minutes) < 60 {
			return time.FixedZone("", hours*3600+minutes*60), nil
		}
	case strings.Contains(text, "/"):
		for _, name := range []string{text, titled(text)} {
			if zone, err := time.LoadLocation(name); err == nil {
				return zone, nil
			}
		}
	}
	return nil, problem.Newf(example, "time zone %.12q is unknown, or an abbreviation that is ambiguous", text)
}

var wordStart = regexp.MustCompile(`(^|[/_])[a-z]`)

func titled(name string) string {
	return wordStart.ReplaceAllStringFunc(strings.ToLower(name), strings.ToUpper)
}

// inZone returns the one moment at which a zone's clocks show wall, which is given as UTC.
func inZone(wall time.Time, zone *time.Location) (time.Time, error) {
	var matches []time.Time
	for _, near := range []time.Time{wall.AddDate(0, 0, -1), wall.AddDate(0, 0, 1)} {
		_, seconds := near.In(zone).Zone()
		at := wall.Add(-time.Duration(seconds) * time.Second).In(zone)
		if _, actual := at.Zone(); actual == seconds && !slices.ContainsFunc(matches, at.Equal) {
			matches = append(matches, at)
		}
	}
	if len(matches) != 1 {
		return time.Time{}, problem.Newf(
			"give an offset such as +01:00, or the time in UTC",
			"the time is ambiguous: clocks were changed then, and showed it %d times",
			len(matches),
		)
	}
	return matches[0], nil
}
