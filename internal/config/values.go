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

const day = 24 * time.Hour

// Duration is a flag's value such as 500ms, "5 s", 1h30m or "7 days".
type Duration time.Duration

var (
	durationTerm  = regexp.MustCompile(`^\s*(\d+(?:\.\d+)?)\s*([a-zµ]+)`)
	durationUnits = map[string]time.Duration{
		"us": time.Microsecond, "µs": time.Microsecond, "ms": time.Millisecond, "millisecond": time.Millisecond,
		"s": time.Second, "sec": time.Second, "second": time.Second,
		"m": time.Minute, "min": time.Minute, "minute": time.Minute,
		"h": time.Hour, "hr": time.Hour, "hour": time.Hour, "d": day, "day": day, "w": 7 * day, "week": 7 * day,
	}
)

// Set implements pflag.Value.
func (d *Duration) Set(text string) error {
	var total float64
	rest := strings.ToLower(strings.TrimSpace(text))
	for done := rest == "0"; !done; done = rest == "" {
		term := durationTerm.FindStringSubmatch(rest)
		var unit time.Duration
		if term != nil {
			if unit = durationUnits[term[2]]; unit == 0 {
				unit = durationUnits[strings.TrimSuffix(term[2], "s")]
			}
			count, _ := strconv.ParseFloat(term[1], 64)
			total = total + count*float64(unit)
			rest = rest[len(term[0]):]
		}
		if unit == 0 || total > float64(100*365*day) {
			return problem.Newf(
				"give a number with a unit, such as 500ms, 5s, 10m or 7d, of at most 100 years",
				"%.40q is not a duration",
				text,
			)
		}
	}
	*d = Duration(total)
	return nil
}

func (d *Duration) String() string {
	if value := time.Duration(*d); value > 0 && value%day == 0 {
		return strconv.Itoa(int(value/day)) + "d"
	}
	return time.Duration(*d).String()
}

// Type implements pflag.Value.
func (*Duration) Type() string { return "duration" }

// Size is a flag's value in bytes, such as 16MiB or "20 MB/s".
type Size int64

// Set implements pflag.Value.
func (s *Size) Set(text string) error {
	bytes, err := humanize.ParseBytes(strings.TrimSuffix(strings.ToLower(strings.TrimSpace(text)), "/s"))
	// The library drops commas, which would read 1,5 MB as 15 MB.
	if err != nil || bytes > 1<<50 || strings.Contains(text, ",") {
		return problem.Newf(
			"give a number with no comma and a unit, such as 512KiB or 1.5MB",
			"%.40q is not a size",
			text,
		)
	}
	*s = Size(bytes)
	return nil
}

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
	if last := len(c.words) - 1; !slices.Contains(c.words, word) {
		return problem.Newf("write "+strings.Join(c.words[:last], ", ")+" or "+c.words[last], "%.40q is unknown", text)
	}
	*c.value = T(word)
	return nil
}

func (c Choice[T]) String() string { return string(*c.value) }

// Type implements pflag.Value.
func (Choice[T]) Type() string { return "word" }

// Words are for a shell's completion.
func (c Choice[T]) Words() []string { return c.words }
