// Package pgtext reads and writes numbers, times and arrays in the text that PostgreSQL gives them under
// pgconnect.TextSettings. The archive has every source's values in that text, so whatever turns them into typed values
// or back calls this package. It consists of Parse and Append functions, which run for each value and so avoid
// allocating.
package pgtext

import (
	"math"
	"strconv"
	"unsafe"
)

// asString lets strconv read bytes without a copy. The result must not be kept.
func asString(text []byte) string {
	return unsafe.String(unsafe.SliceData(text), len(text))
}

// ParseInt reads an integer that fits in the given number of bits.
func ParseInt(text []byte, bits int) (int64, bool) {
	n, err := strconv.ParseInt(asString(text), 10, bits)
	return n, err == nil
}

// ParseFloat reads a real (32 bits) or a double precision (64 bits), including NaN and the infinities.
func ParseFloat(text []byte, bits int) (float64, bool) {
	f, err := strconv.ParseFloat(asString(text), bits)
	return f, err == nil
}

// AppendFloat writes the shortest digits that read back as f, with an exponent where PostgreSQL uses one.
func AppendFloat(text []byte, f float64, bits int) []byte {
	if math.IsInf(f, 1) {
		return append(text, "Infinity"...)
	}
	if math.IsInf(f, -1) {
		return append(text, "-Infinity"...)
	}

	// Magnitudes from low up to high have no exponent.
	low := 1e-4
	high := 1e15
	if bits == 32 {
		low = float64(float32(1e-4))
		high = 1e6
	}
	magnitude := math.Abs(f)
	if magnitude != 0 && (magnitude < low || magnitude >= high) {
		return strconv.AppendFloat(text, f, 'e', -1, bits)
	}
	return strconv.AppendFloat(text, f, 'f', -1, bits)
}

// appendPadded writes n with leading zeros, in at least width digits.
func appendPadded(text []byte, n uint64, width int) []byte {
	var digits [20]byte
	start := len(digits)
	for n > 0 || len(digits)-start < width {
		start--
		digits[start] = '0' + byte(n%10)
		n /= 10
	}
	return append(text, digits[start:]...)
}
