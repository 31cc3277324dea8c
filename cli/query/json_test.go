package query

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var duckDBOutputs = map[string]string{
	"":      `[]`,
	"[{]\n": `[]`,
	"[{\"a\":1},\n{\"a\":2}]\n[{]\n[{\"b\":3}]\n": "[{\"a\":1},\n{\"a\":2},\n{\"b\":3}]",
	`[{"a":NaN,"b":[-Infinity],"NaN":"\"} NaN"}]`: `[{"a":"NaN","b":["-Infinity"],"NaN":"\"} NaN"}]`,
	"[{\"j\":{\"a\":\n\n 1.10}}]\n":               `[{"j":{"a":1.10}}]`,
	"\n│ PROJECTION │\n":                          `[{"text":"│ PROJECTION │"}]`,
	`[{"a":"cut`:                                  `[{"text":"{\"a\":\"cut"}]`,
}

func TestOutputBecomesOneArray(t *testing.T) {
	for input, want := range duckDBOutputs {
		var output strings.Builder
		require.NoError(t, copyJSON(&output, strings.NewReader(input)))
		require.Equal(t, want+"\n", output.String())
	}
}

func FuzzCopyJSON(f *testing.F) {
	for input := range duckDBOutputs {
		f.Add(input)
	}
	f.Fuzz(func(t *testing.T, input string) {
		var output strings.Builder
		require.NoError(t, copyJSON(&output, strings.NewReader(input)))
		require.True(t, json.Valid([]byte(output.String())), output.String())
	})
}
