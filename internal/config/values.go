package config

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/waltrail/waltrail/internal/problem"
)

const (
	day         = 24 * time.Hour
	maxDuration = 100 * 365 * day
	maxSize     = 1 << 50
)

// Duration is a flag's value such as 500ms, "5 s", 1h30m or "7 days".
type Duration time.Duration

// durationTerm matches a number and its unit at the start of a text.
var durationTerm = regexp.MustCompile(`^\s*(\d+(?:\.\d+)?)\s*([a-zµ]+)`)

// durationUnits may also be written with a plural s.
var durationUnits = map[string]time.Duration{
	"us": time.Microsecond, "µs": time.Microsecond,
	"ms": time.Millisecond, "millisecond": time.Millisecond,
	"s": time.Second, "sec": time.Second, "second": time.Second,
	"m": time.Minute, "min": time.Minute, "minute": time.Minute,
	"h": time.Hour, "hr": time.Hour, "hour": time.Hour,
	"d": day, "day": day,
	"w": 7 * day, "week": 7 * day,
}

// Set implements pflag.Value.
func (d *Duration) Set(text string) error {
	duration, ok := parseDuration(strings.ToLower(strings.TrimSpace(text)))
	if !ok {
		const fix = "give a number with a unit, such as 500ms, 5s, 10m or 7d, of at most 100 years"
		return problem.Newf(fix, "%.40q is not a duration", text)
	}
	*d = Duration(duration)
	return nil
}

// parseDuration adds up one or more terms. Only 0 needs no unit.
func parseDuration(text string) (time.Duration, bool) {
	switch text {
	case "":
		return 0, false
	case "0":
		return 0, true
	}

	var total float64
	for text != "" {
		match := durationTerm.FindStringSubmatch(text)
		if match == nil {
			return 0, false
		}
		term := match[0]
		number := match[1]
		unitName := match[2]

		unit, known := durationUnits[unitName]
		if !known {
			unit, known = durationUnits[strings.TrimSuffix(unitName, "s")]
		}

		count, _ := strconv.ParseFloat(number, 64) // a number that is too large gives infinity
		total += count * float64(unit)
		if !known || total > float64(maxDuration) {
			return 0, false
		}
		text = text[len(term):]
	}
	return time.Duration(total), true
}

// String writes whole days as such, and anything else as time.Duration does.
func (d *Duration) String() string {
	value := time.Duration(*d)
	if value > 0 && value%day == 0 {
		return strconv.Itoa(int(value/day)) + "d"
	}
	return value.String()
}

// Type implements pflag.Value.
func (*Duration) Type() string { return "duration" }

// Size is a flag's value in bytes, such as 16MiB or "20 MB/s".
type Size int64

// Set implements pflag.Value.
func (s *Size) Set(text string) error {
	size, ok := parseSize(strings.ToLower(strings.TrimSpace(text)))
	if !ok {
		const fix = "give a number with no comma and a unit, such as 512KiB or 1.5MB"
		return problem.Newf(fix, "%.40q is not a size", text)
	}
	*s = size
	return nil
}

func parseSize(text string) (Size, bool) {
	// The library ignores commas, so it would read 1,5 MB as 15 MB.
	if strings.Contains(text, ",") {
		return 0, false
	}
	bytes, err := humanize.ParseBytes(strings.TrimSuffix(text, "/s"))
	if err != nil {
		return 0, false
	}
	return Size(bytes), bytes <= maxSize
}

// String implements pflag.Value.
func (s *Size) String() string {
	if *s == 0 {
		return "0"
	}
	return strings.ReplaceAll(humanize.IBytes(uint64(*s)), " ", "")
}

// Type implements pflag.Value.
func (*Size) Type() string { return "size" }

// Choice is a flag's value that is one of some words, in any letter case.
type Choice[T ~string] struct {
	value *T
	words []string
}

// OneOf returns a Choice that sets value.
func OneOf[T ~string](value *T, words ...T) Choice[T] {
	c := Choice[T]{value: value}
	for _, word := range words {
		c.words = append(c.words, string(word))
	}
	return c
}

// Set implements pflag.Value.
func (c Choice[T]) Set(text string) error {
	word := strings.ToLower(strings.TrimSpace(text))
	if !slices.Contains(c.words, word) {
		last := len(c.words) - 1
		fix := "write " + strings.Join(c.words[:last], ", ") + " or " + c.words[last]
		return problem.Newf(fix, "%.40q is unknown", text)
	}
	*c.value = T(word)
	return nil
}

// String implements pflag.Value.
func (c Choice[T]) String() string { return string(*c.value) }

// Type implements pflag.Value.
func (Choice[T]) Type() string { return "word" }

// Words returns the allowed words, for shell completion.
func (c Choice[T]) Words() []string { return c.words }
