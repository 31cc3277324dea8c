package pgtext

import (
	"math"
	"math/big"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAppendFloat(t *testing.T) {
	for _, test := range []struct {
		value float64
		bits  int
		want  string
	}{
		{0, 64, "0"},
		{0.0001, 64, "0.0001"},
		{0.00001, 64, "1e-05"},
		{1e14, 64, "100000000000000"},
		{-1e15, 64, "-1e+15"},
		{1e6, 32, "1e+06"},
		{float64(float32(0.0001)), 32, "0.0001"},
		{math.Inf(-1), 64, "-Infinity"},
		{math.NaN(), 64, "NaN"},
	} {
		require.Equal(t, test.want, string(AppendFloat(nil, test.value, test.bits)))
	}
}

func TestDecimalsAtPrecision4AndScale2(t *testing.T) {
	for text, want := range map[string]string{
		"0": "0.0", "1.50": "1.5", "-0.01": "-0.01", "007.25": "7.25",
		"1.004": "1.0", "1.005": "1.01", "-1.005": "-1.01", "9.995": "10.0", "99.995": "99.99",
	} {
		u, ok := ParseDecimal([]byte(text), 4, 2)
		require.True(t, ok, text)
		require.Equal(t, want, string(AppendDecimal(nil, u, 2, 1)))
	}
	for _, text := range []string{"", "-", "100", "NaN", "1.x"} {
		_, ok := ParseDecimal([]byte(text), 4, 2)
		require.False(t, ok, text)
	}
}

func TestDecimalsAgreeWithBigNumbers(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	ten := big.NewInt(10)
	twoTo128 := new(big.Int).Lsh(big.NewInt(1), 128)
	for range 500 {
		unscaled := new(big.Int)
		for range 1 + random.IntN(MaxPrecision) {
			unscaled.Mul(unscaled, ten)
			unscaled.Add(unscaled, big.NewInt(random.Int64N(10)))
		}
		if random.IntN(2) == 0 {
			unscaled.Neg(unscaled)
		}
		scale := random.IntN(MaxPrecision + 1)
		divisor := new(big.Int).Exp(ten, big.NewInt(int64(scale)), nil)
		text := new(big.Rat).SetFrac(unscaled, divisor).FloatString(scale)

		bits := new(big.Int).Mod(unscaled, twoTo128)
		want := Unscaled{High: new(big.Int).Rsh(bits, 64).Uint64(), Low: bits.Uint64()}
		got, ok := ParseDecimal([]byte(text), MaxPrecision, scale)
		require.True(t, ok, text)
		require.Equal(t, want, got, text)
		require.Equal(t, text, string(AppendDecimal(nil, got, scale, scale)))
	}
}

func TestMoments(t *testing.T) {
	for text, want := range map[string]string{
		"2024-02-29":                    "2024-02-29 00:00:00",
		"1969-12-31 23:59:59.5+00":      "1969-12-31 23:59:59.5",
		"2026-03-04 05:06:07.123456789": "2026-03-04 05:06:07.123456",
		"2026-01-01 00:30:00+05:45":     "2025-12-31 18:45:00",
		"2026-12-31 23:00:00.25-03":     "2027-01-01 02:00:00.25",
		"0044-03-15 12:00:00+00 BC":     "0044-03-15 12:00:00 BC",
		"5874897-12-31":                 "5874897-12-31 00:00:00",
	} {
		m, ok := ParseMoment([]byte(text))
		require.True(t, ok, text)
		require.Equal(t, want, string(AppendMoment(nil, m, true, "")))
	}
	for _, text := range []string{"", "2026-03", "0000-00-00", "2026-02-30", "2026-03-04 24:00:00", "2026-03-04T05"} {
		_, ok := ParseMoment([]byte(text))
		require.False(t, ok, text)
	}

	m, ok := ParseMoment([]byte("-infinity"))
	require.True(t, ok)
	require.Equal(t, Moment{Infinity: -1}, m)
}

func TestMomentsAgreeWithTheTimePackage(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		want := Moment{Days: random.Int64N(1_000_000) - 500_000, Micros: random.Int64N(microsPerDay)}
		text := time.UnixMicro(want.Days*microsPerDay + want.Micros).UTC().Format("2006-01-02 15:04:05.999999-07")

		got, ok := ParseMoment([]byte(text))
		require.True(t, ok, text)
		require.Equal(t, want, got, text)
		require.Equal(t, text, string(AppendMoment(nil, got, true, "+00")))
	}
}

func TestParsingAndAppendingDoNotAllocate(t *testing.T) {
	timestamp := []byte("2026-03-04 05:06:07.8+00")
	decimal := []byte("-12345678901234567890123.45")
	buffer := make([]byte, 0, 100)
	require.Zero(t, testing.AllocsPerRun(10, func() {
		m, _ := ParseMoment(timestamp)
		AppendMoment(buffer, m, true, "+00")
		u, _ := ParseDecimal(decimal, MaxPrecision, 2)
		AppendDecimal(buffer, u, 2, 2)
	}))
}
