package forwardcmd

import (
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/functions/forward"
	"github.com/waltrail/waltrail/functions/forward/routing"
)

// sinksOf parses a command line. No sink is opened.
func sinksOf(line string) ([]Sink, error) {
	var f Flags
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	f.addWithSinkSettings(flags)
	if err := flags.Parse(strings.Split(line, " ")); err != nil {
		return nil, err
	}
	return f.requireSinks(&cli.App{})
}

func TestDefaultsDependOnTheService(t *testing.T) {
	for _, test := range []struct {
		line      string
		ops       string
		truncates routing.Truncates
	}{
		{line: "--to -", ops: "cudxrtsm", truncates: routing.TruncateAsEvent},
		{line: "--to - --table orders", ops: "cudxrts", truncates: routing.TruncateAsEvent},
		{line: "--to - --format flat", ops: "cudxrtsm", truncates: routing.TruncateAsDeletes},
		{line: "--to - --operation Inserts,u", ops: "cu", truncates: routing.SkipTruncates},
		{line: "--to kafka://127.0.0.1:1", ops: "cudxrtsm", truncates: routing.TruncateAsDeletes},
		{line: "--to kafka://127.0.0.1:1 --operation c,t", ops: "ct", truncates: routing.TruncateAsEvent},
		{line: "--to opensearch://127.0.0.1:1", ops: "cudxrt", truncates: routing.TruncateAsDeletes},
		{line: "--to redis://127.0.0.1:1 --invalidate {key}", ops: "cudxrt", truncates: routing.TruncateAsDeletes},
	} {
		sinks, err := sinksOf(test.line)
		require.NoError(t, err, test.line)
		require.Equal(t, test.ops, string(sinks[0].Ops), test.line)
		require.Equal(t, test.truncates, sinks[0].Truncates, test.line)
	}
}

func TestBadSettingsAreRefused(t *testing.T) {
	for line, want := range map[string]string{
		"--sink nobody":                          "no sink is called nobody",
		"--to - --lease 1ms":                     "out of range",
		"--to - --invalidate {key}":              "invalidate is for Redis",
		"--to - --operation merge":               "is unknown",
		"--to - --format flat --truncates event": "only the format debezium",
		"--to - --registry http://127.0.0.1:1":   "Avro needs",
		"--to opensearch://127.0.0.1:1 --key id": "are for messages",
		"--to kafka://127.0.0.1:1?max-size=1":    "out of range",
		"--sinks {a:\t'-',A:\t'-'}":              "twice",
	} {
		_, err := sinksOf(line)
		require.ErrorContains(t, err, want, line)
	}
}

func TestFlagsOverrideTheChosenEntry(t *testing.T) {
	const configured = `--sinks {"a":"-","b":{"to":"-","key":"x","complete_rows":true}}`
	sinks, err := sinksOf(configured)
	require.NoError(t, err)
	require.Len(t, sinks, 2)

	sinks, err = sinksOf(configured + " --sink B --key y")
	require.NoError(t, err)
	require.Len(t, sinks, 1)
	require.Equal(t, "b", sinks[0].Name)
	require.Equal(t, []string{"y"}, sinks[0].Key)
	require.True(t, sinks[0].CompleteRows)
}

func TestParsePoint(t *testing.T) {
	for _, test := range []struct {
		typed string
		which bound
		want  forward.Point
	}{
		{typed: "", which: rangeStart, want: forward.Point{}},
		{typed: "", which: rangeEnd, want: forward.Point{End: true}},
		{typed: "Snapshot", which: rangeStart, want: forward.Point{End: true, Snapshot: true}},
		{typed: "seq 7", which: rangeStart, want: forward.Point{Seq: 6}},
		{typed: "7", which: rangeEnd, want: forward.Point{Seq: 7}},
	} {
		got, err := parsePoint("start", test.typed, test.which)
		require.NoError(t, err)
		require.Equal(t, test.want, got, test.typed)
	}
	_, err := parsePoint("--from", "snapshot", rangeStart)
	require.Error(t, err)
}
