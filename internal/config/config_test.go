package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

var known = []string{"flush-interval", "batch-size", "include", "once", "other-commands"}

// sampleFlags returns one flag of each kind, and a function that prints their values.
func sampleFlags() (*pflag.FlagSet, func() string) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	var interval Duration
	var size Size
	flags.Var(&interval, "flush-interval", "")
	flags.Var(&size, "batch-size", "")
	include := flags.StringArray("include", nil, "")
	once := flags.Bool("once", false, "")
	return flags, func() string { return fmt.Sprint(time.Duration(interval), int64(size), *include, *once) }
}

func TestFlagsBeatVariablesBeatTheFile(t *testing.T) {
	flags, values := sampleFlags()
	t.Setenv("WALTRAIL_FLUSH_INTERVAL", "2s")
	t.Setenv("WALTRAIL_BATCH_SIZE", " 2 kib ")
	file := "flush_interval: 3s\nbatch_size: 3\nInclude: [a, b]\nonce: ON\nother_commands: 1"

	require.NoError(t, flags.Parse([]string{"--flush-interval=1s"}))
	require.NoError(t, ApplyEnvironment(flags))
	require.NoError(t, apply(flags, []byte(file), known, []string{"where"}))
	require.Equal(t, "1s 2048 [a b] true", values())
}

func TestAFileMeansTheSameHoweverItWasSaved(t *testing.T) {
	const clean = "flush_interval: 3s\nbatch_size: 2KiB\ninclude:\n  - a\n  - b\nonce: true\n"
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	require.NoError(t, err)

	for name, file := range map[string]string{
		"clean":              clean,
		"byte order mark":    "\uFEFF" + clean,
		"UTF-16":             wide,
		"Windows":            "\uFEFF" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"stray white space":  "\n\n" + strings.ReplaceAll(clean, "\n", "  \n\n"),
		"no last line break": strings.TrimSpace(clean),
		"trailing separator": clean + "---\n",
		"other spellings":    "Flush-Interval: 3S\nBATCH_SIZE: 2 kib\nInclude: [a, b]\nOnce: Yes",
	} {
		flags, values := sampleFlags()
		require.NoError(t, apply(flags, []byte(file), known, nil), name)
		require.Equal(t, "3s 2048 [a b] true", values(), name)
	}
}

func TestMistakesNameTheirLine(t *testing.T) {
	for file, want := range map[string]string{
		"once: true\n\nbatch_sise: 1": `line 3: unknown key "batch_sise"; did you mean "batch_size"?`,
		"once: true\nONCE: false":     "line 2: key \"ONCE\" is set on line 1 already",
		"once: true\nWhere: id=7":     "line 2: \"where\" would apply to every command",
		"once: maybe":                 "line 1: once: \"maybe\" is neither",
		"batch_size: 1,5 MB":          "is not a size",
		"flush_interval: [1s]":        "a single value is expected",
		"include: *.orders":           "put quotes around",
		"once: true\n---\nonce: no":   "more than one YAML document",
		strings.Repeat("#", 2<<20):    "larger than 1 MiB",
	} {
		flags, _ := sampleFlags()
		err := apply(flags, []byte(file), known, []string{"where"})
		require.ErrorContains(t, err, want, "%.40q", file)
	}
}

func TestErrorsNameTheFileOrTheVariable(t *testing.T) {
	flags, _ := sampleFlags()
	path := filepath.Join(t.TempDir(), "waltrail.yaml")
	require.ErrorContains(t, ApplyFile(flags, path, known, nil), "check --config")

	require.NoError(t, os.WriteFile(path, []byte("once: maybe"), 0o600))
	require.ErrorContains(t, ApplyFile(flags, path, known, nil), path+": line 1")

	t.Setenv("WALTRAIL_BATCH_SIZE", "large")
	require.ErrorContains(t, ApplyEnvironment(flags), "WALTRAIL_BATCH_SIZE: ")
}

func TestOnlyNearMissesAreMistyped(t *testing.T) {
	t.Setenv("WALTRAIL_BATCH_SISE", "1")
	t.Setenv("WALTRAIL_ONCE", "1")
	t.Setenv("WALTRAIL_SERVICE_HOST", "1")

	mistyped := Mistyped(known)
	require.Equal(t, "WALTRAIL_BATCH_SIZE", mistyped["WALTRAIL_BATCH_SISE"])
	require.NotContains(t, mistyped, "WALTRAIL_ONCE")
	require.NotContains(t, mistyped, "WALTRAIL_SERVICE_HOST")
}

func TestDurations(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0":         0,
		"1.5 Hours": 90 * time.Minute,
		"1h 30m":    90 * time.Minute,
		"7 days":    7 * day,
		"250ms":     250 * time.Millisecond,
	} {
		var got Duration
		require.NoError(t, got.Set(text))
		require.Equal(t, want, time.Duration(got), text)
	}
	for _, text := range []string{"", "5", "-1s", "1 month", "1s0", "1000000d"} {
		require.Error(t, new(Duration).Set(text), text)
	}
}

func TestSizes(t *testing.T) {
	for text, want := range map[string]Size{"0": 0, "16MiB": 16 << 20, "1.5 MB": 1_500_000, "20 MB/s": 20_000_000} {
		var got Size
		require.NoError(t, got.Set(text))
		require.Equal(t, want, got, text)
	}
	for _, text := range []string{"", "-1", "1,5 MB", "2PiB"} {
		require.Error(t, new(Size).Set(text), text)
	}
}

func TestChoice(t *testing.T) {
	var value string
	choice := OneOf(&value, "table", "view", "off")
	require.NoError(t, choice.Set(" VIEW "))
	require.ErrorContains(t, choice.Set("on"), "write table, view or off")
	require.Equal(t, "view", value)
}

func FuzzFile(f *testing.F) {
	f.Add("flush_interval: 1h 3s\ninclude: [a]\n")
	f.Add("a: &x [*x]\n---\n")
	f.Fuzz(func(t *testing.T, file string) {
		flags, _ := sampleFlags()
		if err := apply(flags, []byte(file), known, []string{"where"}); err != nil {
			return
		}
		interval := flags.Lookup("flush-interval").Value.(*Duration)
		require.GreaterOrEqual(t, *interval, Duration(0))
	})
}
