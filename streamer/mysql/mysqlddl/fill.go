package mysqlddl

import (
	"encoding/hex"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/waltrail/waltrail/internal/codec/pgtext"
)

// The constants that the server stores as they are written.
var (
	plainNumber = regexp.MustCompile(`^([-+]?)0*(\d+)(?:\.(\d*))?$`)
	plainTimes  = map[string]*regexp.Regexp{
		"date":     regexp.MustCompile(`^\d{4}-\d\d-\d\d$`),
		"datetime": regexp.MustCompile(`^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d$`),
		"time":     regexp.MustCompile(`^\d\d:\d\d:\d\d$`),
		"year":     regexp.MustCompile(`^[12]\d{3}$`),
	}
)

// fill returns the archive's text for the value that a new column has in the rows that exist, if that is certain.
func (d Definition) fill() (text string, certain bool) {
	if d.unknown || d.AutoIncrement || d.charset == "binary" || d.Collation == "binary" {
		return "", false
	}
	constant, isString, ok := d.constant()
	if !ok {
		return "", false
	}

	switch {
	case integerBytes[d.family] > 0:
		return fixedPoint(constant, 0)
	case d.family == "decimal":
		return fixedPoint(constant, d.size(1))
	case d.family == "bit" && !isString:
		return fixedPoint(constant, 0)
	case d.family == "float", d.family == "double":
		return d.floatingPoint(constant)
	case !isString && d.family != "year":
		return "", false
	case d.isText():
		return constant, !strings.HasSuffix(constant, " ")
	case d.isBlob():
		return `\x` + hex.EncodeToString([]byte(constant)), utf8.RuneCountInString(constant) == len(constant)
	case d.hasLabels():
		return constant, slices.Contains(d.labels, constant) || d.family == "set" && constant == ""
	}
	pattern := plainTimes[d.family]
	return constant, pattern != nil && pattern.MatchString(constant)
}

// constant returns the declared default if it is a plain number or string, or else the one that the type implies.
func (d Definition) constant() (text string, isString, ok bool) {
	t := d.value
	switch {
	case t == nil && d.family == "enum" && len(d.labels) > 0:
		return d.labels[0], true, d.NotNull
	case t == nil && (d.HasCollation() || d.isBlob()):
		return "", true, d.NotNull
	case t == nil:
		return "0", false, d.NotNull
	case len(t) == 1 && t[0].quoted:
		return t[0].text, true, t[0].isString && !t[0].inexact && utf8.ValidString(t[0].text)
	case t.take("TRUE"):
		return "1", false, len(t) == 0
	case t.take("FALSE"):
		return "0", false, len(t) == 0
	case len(t) == 2 && t.take("b"):
		bits, err := strconv.ParseUint(t[0].text, 2, 64)
		return strconv.FormatUint(bits, 10), false, err == nil
	}

	var number strings.Builder
	for _, part := range t {
		number.WriteString(part.text)
	}
	isQuoted := func(part token) bool { return part.quoted }
	return number.String(), false, !slices.ContainsFunc(t, isQuoted)
}

// fixedPoint spells a number with so many digits after the point, unless it would have to be rounded.
func fixedPoint(number string, scale int) (text string, exact bool) {
	parts := plainNumber.FindStringSubmatch(number)
	if parts == nil {
		return "", false
	}
	text = parts[2]
	fraction := strings.TrimRight(parts[3], "0")
	if len(fraction) > scale {
		return "", false
	}
	if isZero := text == "0" && fraction == ""; parts[1] == "-" && !isZero {
		text = "-" + text
	}
	if scale > 0 {
		text += "." + fraction + strings.Repeat("0", scale-len(fraction))
	}
	return text, true
}

func (d Definition) floatingPoint(number string) (text string, exact bool) {
	value, err := strconv.ParseFloat(number, 64)
	isNegativeZero := value == 0 && strings.HasPrefix(number, "-")
	if err != nil || !plainNumber.MatchString(number) || len(d.sizes) > 0 || isNegativeZero {
		return "", false
	}
	if d.family == "float" {
		return string(pgtext.AppendFloat(nil, float64(float32(value)), 32)), true
	}
	return string(pgtext.AppendFloat(nil, value, 64)), true
}
