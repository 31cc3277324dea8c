package rowfilter

import (
	"cmp"
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/filter/moment"
	"github.com/waltrail/waltrail/internal/problem"
)

var (
	booleans = map[string]string{
		"t":     "t",
		"true":  "t",
		"yes":   "t",
		"y":     "t",
		"on":    "t",
		"1":     "t",
		"f":     "f",
		"false": "f",
		"no":    "f",
		"n":     "f",
		"off":   "f",
		"0":     "f",
	}
	layouts = map[change.Kind]string{
		change.Date:        time.DateOnly,
		change.Timestamp:   "2006-01-02 15:04:05.999999",
		change.TimestampTZ: "2006-01-02 15:04:05.999999-07",
	}
	decimal = regexp.MustCompile(`^[+-]?(?:\d+\.?|\d*\.(\d+))$`)
	padded  = regexp.MustCompile(`^character\((\d+)\)$`)
)

// Spell returns the text that the source writes for a typed value. Errors quote no value.
func Spell(column change.Column, typed string) (string, error) {
	spelt, ok := spell(column, typed)
	if !ok {
		return "", problem.Newf(
			"write it as psql shows it",
			"a value for column %q is not a valid %s, or is ambiguous",
			column.Name,
			column.SourceType,
		)
	}
	return spelt, nil
}

func spell(column change.Column, typed string) (string, bool) {
	text := strings.ToLower(strings.TrimSpace(typed))
	base := cmp.Or(column.BaseType, column.SourceType)
	switch kind := column.Type.Kind; {
	case column.Type.List:
	case kind == change.Bool:
		return booleans[text], booleans[text] != ""
	case kind == change.Int32, kind == change.Int64:
		n, err := strconv.ParseInt(text, 10, 64)
		return strconv.FormatInt(n, 10), err == nil
	case kind == change.Decimal && decimal.MatchString(text):
		number, _ := new(big.Rat).SetString(text)
		scale := max(column.Type.Scale, 0)
		if column.Type.Precision == 0 {
			scale = len(decimal.FindStringSubmatch(text)[1])
		}
		needed, _ := number.FloatPrec()
		return number.FloatString(scale), needed <= scale
	case layouts[kind] != "":
		return spellTime(kind, strings.TrimSpace(typed))
	case kind == change.Bytes:
		return `\x` + strings.TrimPrefix(text, `\x`), true
	case base == "uuid":
		id, err := uuid.Parse(text)
		return id.String(), err == nil
	case padded.MatchString(base):
		width, _ := strconv.Atoi(padded.FindStringSubmatch(base)[1])
		return fmt.Sprintf("%-*s", width, typed), true
	}
	return typed, true
}

func spellTime(kind change.Kind, text string) (string, bool) {
	if _, err := time.Parse(
		layouts[kind],
		text,
	); err == nil && (kind != change.TimestampTZ || strings.HasSuffix(text, "+00")) && !strings.Contains(text, ".") ||
		strings.HasSuffix(text, "infinity") ||
		strings.HasSuffix(text, " BC") {
		return text, true
	}
	now := time.Now()
	if kind != change.TimestampTZ {
		now = now.UTC()
	}
	at, _, err := moment.ParseTime(text, now)
	if kind == change.TimestampTZ {
		at = at.UTC()
	}
	return at.Format(layouts[kind]), err == nil
}
