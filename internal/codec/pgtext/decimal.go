package pgtext

import (
	"bytes"
	"math/bits"
	"strconv"
)

// MaxPrecision is the most digits that Unscaled holds.
const MaxPrecision = 38

// Unscaled is a decimal's digits as a 128-bit integer in two's complement. Unlike big.Int it needs no allocation.
type Unscaled struct {
	High, Low uint64
}

func (u Unscaled) times10Plus(digit uint64) Unscaled {
	high, low := bits.Mul64(u.Low, 10)
	low, carry := bits.Add64(low, digit, 0)
	return Unscaled{u.High*10 + high + carry, low}
}

func (u Unscaled) negated() Unscaled {
	low, borrow := bits.Sub64(0, u.Low, 0)
	return Unscaled{-u.High - borrow, low}
}

// ParseDecimal reads a finite numeric, rounded half away from zero to scale. It reports false if that takes more than precision digits.
func ParseDecimal(text []byte, precision, scale int) (Unscaled, bool) {
	text, negative := bytes.CutPrefix(text, []byte("-"))
	whole, fraction, _ := bytes.Cut(text, []byte("."))
	if whole = bytes.TrimLeft(whole, "0"); len(whole)+scale > precision || len(text) == 0 {
		return Unscaled{}, false
	}
	var u Unscaled
	nines := 0
	for i := range len(whole) + scale {
		digit := byte(0)
		if i < len(whole) {
			digit = whole[i] - '0'
		} else if i-len(whole) < len(fraction) {
			digit = fraction[i-len(whole)] - '0'
		}
		if digit > 9 {
			return Unscaled{}, false
		}
		u = u.times10Plus(uint64(digit))
		nines = nines + int(digit/9)
	}
	// The largest value has nowhere to round up to.
	if len(fraction) > scale && fraction[scale] >= '5' && nines < precision {
		low, carry := bits.Add64(u.Low, 1, 0)
		u = Unscaled{u.High + carry, low}
	}
	if negative {
		u = u.negated()
	}
	return u, true
}

// AppendDecimal writes u, which has scale digits behind the point, with at least shown of them and no needless zeros.
func AppendDecimal(text []byte, u Unscaled, scale, shown int) []byte {
	if int64(u.High) < 0 {
		text = append(text, '-')
		u = u.negated()
	}
	var buffer [2 * MaxPrecision]byte
	digits := buffer[:0]
	// The high half is at most 2^63, so the quotient fits.
	if upper, lower := bits.Div64(u.High, u.Low, 1e19); upper > 0 {
		digits = appendPadded(strconv.AppendUint(digits, upper, 10), lower, 19)
	} else {
		digits = strconv.AppendUint(digits, lower, 10)
	}
	point := max(0, len(digits)-scale)
	text = append(text, digits[:point]...)
	if point == 0 {
		text = append(text, '0')
	}
	text = append(text, '.')
	start := len(text)
	for range scale - len(digits) {
		text = append(text, '0')
	}
	text = bytes.TrimRight(append(text, digits[point:]...), "0")
	for len(text)-start < shown {
		text = append(text, '0')
	}
	return bytes.TrimSuffix(text, []byte("."))
}
