package moment

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	// Zone names must work in a container that has no zone files.
	_ "time/tzdata"

	"github.com/waltrail/waltrail/internal/problem"
)

var (
	// offsetPattern captures the sign, hours and minutes of +01:00, UTC+2 or "+0100 CET".
	offsetPattern = regexp.MustCompile(`^(?i)(?:utc|gmt)?([+-])(\d\d?)(?::?(\d\d))?(?: [a-z]{3,5})?$`)
	wordStart     = regexp.MustCompile(`(^|[/_])[a-z]`)
)

// readZone reads UTC, an offset, or a name such as Europe/Paris. With no text it returns local.
func readZone(text string, local *time.Location) (*time.Location, error) {
	switch strings.ToLower(text) {
	case "":
		return local, nil
	case "z", "utc", "gmt":
		return time.UTC, nil
	}

	if zone, ok := offsetZone(text); ok {
		return zone, nil
	}
	if zone, ok := namedZone(text); ok {
		return zone, nil
	}
	return nil, problem.Newf(timeFix, "time zone %.12q is unknown, or an abbreviation that is ambiguous", text)
}

func offsetZone(text string) (*time.Location, bool) {
	match := offsetPattern.FindStringSubmatch(text)
	if match == nil {
		return nil, false
	}
	hours, _ := strconv.Atoi(match[2])
	minutes, _ := strconv.Atoi(match[3]) // 0 if they are missing
	if hours > 15 || minutes >= 60 {
		return nil, false
	}

	seconds := hours*3600 + minutes*60
	if match[1] == "-" {
		seconds = -seconds
	}
	return time.FixedZone("", seconds), true
}

// namedZone accepts only names with a slash, since an abbreviation such as CST stands for several zones.
func namedZone(text string) (*time.Location, bool) {
	if !strings.Contains(text, "/") {
		return nil, false
	}
	titleCase := wordStart.ReplaceAllStringFunc(strings.ToLower(text), strings.ToUpper)
	for _, name := range []string{text, titleCase} {
		if zone, err := time.LoadLocation(name); err == nil {
			return zone, true
		}
	}
	return nil, false
}

// inZone returns the instant at which a zone's clocks show wall, which is given as if it were UTC. It fails if a change
// of the clocks skipped or repeated that time.
func inZone(wall time.Time, zone *time.Location) (time.Time, error) {
	// Try the zone's offsets on the day before and the day after, and keep those that are really in force then.
	var matches []time.Time
	for _, near := range []time.Time{wall.AddDate(0, 0, -1), wall.AddDate(0, 0, 1)} {
		_, assumedOffset := near.In(zone).Zone()
		at := wall.Add(-time.Duration(assumedOffset) * time.Second).In(zone)
		_, actualOffset := at.Zone()
		if actualOffset == assumedOffset && !slices.ContainsFunc(matches, at.Equal) {
			matches = append(matches, at)
		}
	}

	if len(matches) != 1 {
		const cause = "the time is ambiguous: clocks were changed then, and showed it %d times"
		return time.Time{}, problem.Newf("give an offset such as +01:00, or the time in UTC", cause, len(matches))
	}
	return matches[0], nil
}
