package pgtext

import (
	"bytes"
	"math/bits"
	"strconv"
)

// MaxPrecision is the most digits that fit in an Unscaled.
const MaxPrecision = 38

// Unscaled is a decimal's digits without the point, as a 128-bit integer in two's complement: 1.50 at scale 2 is 150.
// Unlike big.Int it needs no allocation.
type Unscaled struct {
	High, Low uint64
}

func (u Unscaled) plus(n uint64) Unscaled {
	low, carry := bits.Add64(u.Low, n, 0)
	return Unscaled{High: u.High + carry, Low: low}
}

func (u Unscaled) times10() Unscaled {
	carry, low := bits.Mul64(u.Low, 10)
	return Unscaled{High: u.High*10 + carry, Low: low}
}

func (u Unscaled) negated() Unscaled {
	low, borrow := bits.Sub64(0, u.Low, 0)
	return Unscaled{High: -u.High - borrow, Low: low}
}

// ParseDecimal reads a finite numeric, and rounds it half away from zero to scale digits after the point. It reports
// false for other text, and for a number that needs more than precision digits before rounding.
func ParseDecimal(text []byte, precision, scale int) (Unscaled, bool) {
	text, negative := bytes.CutPrefix(text, []byte("-"))
	whole, fraction, _ := bytes.Cut(text, []byte("."))
	whole = bytes.TrimLeft(whole, "0")
	if len(text) == 0 || len(whole)+scale > precision {
		return Unscaled{}, false
	}

	// Read the whole part, and then the fraction, cut or padded with zeros to scale digits.
	var u Unscaled
	nines := 0
	for i := range len(whole) + scale {
		var digit byte
		if i < len(whole) {
			digit = whole[i] - '0'
		} else if i-len(whole) < len(fraction) {
			digit = fraction[i-len(whole)] - '0'
		}
		if digit > 9 {
			return Unscaled{}, false
		}
		if digit == 9 {
			nines++
		}
		u = u.times10().plus(uint64(digit))
	}

	// The largest value, which is all nines, would no longer fit if it were rounded up.
	roundsUp := len(fraction) > scale && fraction[scale] >= '5'
	if roundsUp && nines < precision {
		u = u.plus(1)
	}
	if negative {
		u = u.negated()
	}
	return u, true
}

// AppendDecimal writes u, whose last scale digits come after the point. It drops trailing zeros, but shows at least
// minScale digits after the point.
func AppendDecimal(text []byte, u Unscaled, scale, minScale int) []byte {
	if int64(u.High) < 0 {
		text = append(text, '-')
		u = u.negated()
	}
	var buffer [2 * MaxPrecision]byte
	digits := appendDigits(buffer[:0], u)

	point := max(0, len(digits)-scale)
	text = append(text, digits[:point]...)
	if point == 0 {
		text = append(text, '0')
	}

	text = append(text, '.')
	fractionStart := len(text)
	for range scale - len(digits) {
		text = append(text, '0')
	}
	text = append(text, digits[point:]...)
	text = bytes.TrimRight(text, "0")
	for len(text)-fractionStart < minScale {
		text = append(text, '0')
	}
	return bytes.TrimSuffix(text, []byte("."))
}

// appendDigits writes a magnitude in base 10, as two numbers that each fit in 64 bits.
func appendDigits(text []byte, u Unscaled) []byte {
	// Div64 needs High to be less than the divisor, and it is at most 2^63.
	upper, lower := bits.Div64(u.High, u.Low, 1e19)
	if upper == 0 {
		return strconv.AppendUint(text, lower, 10)
	}
	text = strconv.AppendUint(text, upper, 10)
	return appendPadded(text, lower, 19)
}
