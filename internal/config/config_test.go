package config

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/text/encoding/unicode"
)

var known = []string{"flush-interval", "batch-size", "include", "once", "other-commands"}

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
	if flags.Parse([]string{"--flush-interval=1s"}) != nil || ApplyEnvironment(flags) != nil ||
		apply(flags, []byte(file), known, []string{"where"}) != nil ||
		values() != "1s 2048 [a b] true" {
		t.Fatal(values())
	}
}

func TestAFileMeansTheSameHoweverItWasSaved(t *testing.T) {
	const clean = "flush_interval: 3s\nbatch_size: 2KiB\ninclude:\n  - a\n  - b\nonce: true\n"
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	for _, file := range []string{
		clean, "\uFEFF" + clean, wide, "\uFEFF" + strings.ReplaceAll(clean, "\n", "\r\n"), "\n\n" + strings.ReplaceAll(clean, "\n", "  \n\n"), strings.TrimSpace(clean),
		"Flush-Interval: 3S\nBATCH_SIZE: 2 kib\nInclude: [a, b]\nOnce: Yes",
	} {
		if flags, values := sampleFlags(); apply(flags, []byte(file), known, nil) != nil ||
			values() != "3s 2048 [a b] true" {
			t.Errorf("%q gives %s", file, values())
		}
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
		if err := apply(
			flags,
			[]byte(file),
			known,
			[]string{"where"},
		); err == nil ||
			!strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %s", file, err, want)
		}
	}
}

func TestDurations(t *testing.T) {
	for text, want := range map[string]time.Duration{"0": 0, "1.5 Hours": 90 * time.Minute, "1h 30m": 90 * time.Minute, "7 days": 7 * day, "250ms": 250 * time.Millisecond} {
		if got := new(Duration); got.Set(text) != nil || time.Duration(*got) != want {
			t.Errorf("%s: got %s", text, got)
		}
	}
	for _, text := range []string{"", "5", "-1s", "1 month", "1s0", "1000000d"} {
		if new(Duration).Set(text) == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func FuzzFile(f *testing.F) {
	f.Add("flush_interval: 1h 3s\ninclude: [a]\n")
	f.Add("a: &x [*x]\n---\n")
	f.Fuzz(func(t *testing.T, file string) {
		flags, _ := sampleFlags()
		if apply(flags, []byte(file), known, []string{"where"}) == nil &&
			*flags.Lookup("flush-interval").Value.(*Duration) < 0 {
			t.Fatal("a negative duration")
		}
	})
}
