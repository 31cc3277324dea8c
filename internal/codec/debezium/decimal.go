package debezium

import (
	"bytes"
	"math/big"
	"slices"
	"strconv"
	"strings"
)

// decimalCodec returns the codec of a decimal type. A precision of 0 means that each value has a scale of its own.
func (o Options) decimalCodec(precision, scale int) codec {
	switch {
	case o.Decimals == DecimalString:
		return convertedTextCodec(schema{Type: "string"}, appendDecimalString)
	case o.Decimals == DecimalDouble:
		return floatCodec("double", 64)
	case precision == 0:
		return variableScaleCodec()
	}

	s := logical("bytes", decimalName)
	s.Parameters = map[string]string{"scale": strconv.Itoa(scale), precisionKey: strconv.Itoa(precision)}
	var unscaled []byte
	write := func(w writer, text []byte) (ok bool) {
		unscaled, ok = appendUnscaled(unscaled[:0], text, scale)
		w.binary(unscaled)
		return ok
	}
	return codec{schema: s, write: write}
}

// specialDecimals has Debezium's words for the decimals that are no finite number.
var specialDecimals = map[string]string{
	"NaN":       "NAN",
	"Infinity":  "POSITIVE_INFINITY",
	"-Infinity": "NEGATIVE_INFINITY",
}

func appendDecimalString(into, text []byte) ([]byte, bool) {
	if word, isSpecial := specialDecimals[string(text)]; isSpecial {
		return append(into, word...), true
	}
	return append(into, text...), true
}

func variableScaleCodec() codec {
	s := structOf("io.debezium.data.VariableScaleDecimal", required("scale", "int32"), required("value", "bytes"))
	s.Version = 1
	var unscaled []byte
	write := func(w writer, text []byte) (ok bool) {
		_, fraction, _ := bytes.Cut(text, []byte("."))
		unscaled, ok = appendUnscaled(unscaled[:0], text, len(fraction))
		w.open(structKind)
		w.field("scale")
		w.integer(int64(len(fraction)))
		w.field("value")
		w.binary(unscaled)
		w.close(structKind)
		return ok
	}
	return codec{schema: s, write: write}
}

// moneyCodec writes an amount such as $1,234.50 as a decimal.
func (o Options) moneyCodec() codec {
	amount := o.decimalCodec(19, 2)
	symbols := strings.NewReplacer("$", "", ",", "")
	write := func(w writer, text []byte) bool { return amount.write(w, []byte(symbols.Replace(string(text)))) }
	return codec{schema: amount.schema, write: write}
}

// appendUnscaled appends a number times 10 to the power of scale, in the fewest bytes of big-endian two's complement.
// It reports false unless the text is a plain decimal number, and that product is whole.
func appendUnscaled(out, text []byte, scale int) ([]byte, bool) {
	text, negative := bytes.CutPrefix(text, []byte("-"))
	whole, fraction, _ := bytes.Cut(text, []byte("."))

	// Moving the point by scale leaves length digits before it.
	length := max(0, len(whole)+scale)
	digits := make([]byte, 0, 40)
	digits = append(digits, whole...)
	digits = append(digits, fraction...)
	for len(digits) < length {
		digits = append(digits, '0')
	}
	isNumber := len(whole) > 0 && !slices.ContainsFunc(digits, func(b byte) bool { return b < '0' || b > '9' })
	hasRemainder := len(bytes.Trim(digits[length:], "0")) > 0
	if !isNumber || hasRemainder {
		return out, false
	}

	// Most numbers fit 64 bits, which is much faster to parse.
	var value big.Int
	small, err := strconv.ParseUint(string(digits[:length]), 10, 64)
	if err == nil || length == 0 {
		value.SetUint64(small)
	} else {
		value.SetString(string(digits[:length]), 10)
	}

	// The two's complement of -n is n - 1 with its bits flipped.
	var flip byte
	if negative && value.Sign() != 0 {
		value.Sub(&value, big.NewInt(1))
		flip = 0xFF
	}
	start := len(out)
	sizeWithSignBit := value.BitLen()/8 + 1
	out = append(out, make([]byte, sizeWithSignBit)...)
	for i := range value.FillBytes(out[start:]) {
		out[start+i] ^= flip
	}
	return out, true
}
