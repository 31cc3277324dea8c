package envelope

import (
	"cmp"
	"encoding/base64"
	"math/big"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// These limits keep a small record from making a huge text.
const (
	// maxScale is the most digits that PostgreSQL keeps after the point.
	maxScale        = 16383
	maxDecimalBytes = 1 << 16
)

// decimalText spells a decimal with all the digits of its scale, and no exponent.
func (v Value) decimalText() (text []byte, ok bool) {
	switch {
	case v.Type == gjson.Number:
		return numericDecimalText(v.Raw)
	case v.Schema.Name == variableDecimalName:
		return binaryDecimalText(v.Get("value").Str, v.Get("scale").Raw)
	}
	return binaryDecimalText(v.Str, v.Schema.Parameters["scale"])
}

// numericDecimalText reads the JSON number that the converter writes with decimal.format=NUMERIC. Java gives a small
// one an exponent, as in 0E-8.
func numericDecimalText(number string) (text []byte, ok bool) {
	mantissa, power, _ := strings.Cut(strings.ToUpper(number), "E")
	whole, fraction, _ := strings.Cut(mantissa, ".")
	exponent, err := strconv.ParseInt(cmp.Or(power, "0"), 10, 32)
	if err != nil {
		return nil, false
	}
	unscaled, ok := new(big.Int).SetString(whole+fraction, 10)
	if !ok {
		return nil, false
	}
	return scaledText(unscaled, len(fraction)-int(exponent))
}

// binaryDecimalText reads Connect's default form: the base64 of the unscaled number, in big-endian two's complement.
func binaryDecimalText(encoded, scaleText string) (text []byte, ok bool) {
	scale, err := strconv.Atoi(cmp.Or(scaleText, "0"))
	if err != nil {
		return nil, false
	}
	data, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		return nil, false
	}
	if len(data) == 0 || len(data) > maxDecimalBytes {
		return nil, false
	}

	unscaled := new(big.Int).SetBytes(data)
	if isNegative := data[0] >= 0x80; isNegative {
		modulus := new(big.Int).Lsh(big.NewInt(1), uint(8*len(data)))
		unscaled.Sub(unscaled, modulus)
	}
	return scaledText(unscaled, scale)
}

// scaledText spells unscaled divided by ten to the power of scale. It overwrites unscaled.
func scaledText(unscaled *big.Int, scale int) (text []byte, ok bool) {
	if scale > maxScale || scale < -maxScale {
		return nil, false
	}
	sign := ""
	if unscaled.Sign() < 0 {
		sign = "-"
	}
	digits := unscaled.Abs(unscaled).String()

	if scale <= 0 {
		if digits != "0" {
			digits += strings.Repeat("0", -scale)
		}
		return []byte(sign + digits), true
	}
	// At least one digit must stand before the point.
	digits = strings.Repeat("0", max(0, scale+1-len(digits))) + digits
	point := len(digits) - scale
	return []byte(sign + digits[:point] + "." + digits[point:]), true
}
