package change

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

func TestParseContextFlattens(t *testing.T) {
	got := ParseContext([]byte(` {"b": {"c": [1, "x"]}, "actor": "ann", "id": 9007199254740993, "none": null}`))
	want := []Pair{
		{Key: "actor", Value: "ann"},
		{Key: "b", Value: `{"c":[1,"x"]}`},
		{Key: "id", Value: "9007199254740993"},
	}
	require.Equal(t, want, got)
}

func TestParseContextSaysWhatIsWrongWithoutQuotingIt(t *testing.T) {
	messages := map[string]string{
		"not a JSON object": `["secret"]`,
		"not UTF-8":         "{\"a\": \"secret\xff\"}",
		"over the limit":    `{"a": "secret"}` + strings.Repeat(" ", MaxContext),
	}
	for want, message := range messages {
		pairs := ParseContext([]byte(message))
		require.Len(t, pairs, 1)
		require.Contains(t, Lookup(pairs, ContextErrorKey), want)
		require.NotContains(t, pairs[0].Value, "secret")
	}
}

func FuzzParseContextGivesWhatAMapCanHold(f *testing.F) {
	f.Add([]byte(`{"a": 1, "a": "\ud800", "\u0000": []}`))
	f.Add([]byte("null"))
	f.Fuzz(func(t *testing.T, message []byte) {
		pairs := ParseContext(message)
		for i, pair := range pairs {
			require.True(t, utf8.ValidString(pair.Key) && utf8.ValidString(pair.Value), "%q", pair)
			if i > 0 {
				require.Less(t, pairs[i-1].Key, pair.Key)
			}
		}
	})
}
