package pgtext

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func split(text string) (elements []string, ok bool) {
	ok = SplitArray([]byte(text), ',', func(element []byte, null bool) {
		if null {
			element = []byte("<null>")
		}
		elements = append(elements, string(element))
	})
	return elements, ok
}

func TestSplitArray(t *testing.T) {
	for text, want := range map[string][]string{
		`{}`:               nil,
		`{""}`:             {""},
		`{NULL,"NULL"}`:    {"<null>", "NULL"},
		`[0:1]={7,8}`:      {"7", "8"},
		`{"a\"b\\","x,y"}`: {`a"b\`, "x,y"},
	} {
		got, ok := split(text)
		require.True(t, ok, text)
		require.Equal(t, want, got, text)
	}
	for _, text := range []string{``, `{`, `{{1},{2}}`, `{"a}`, `{a,}`, `1 2`} {
		_, ok := split(text)
		require.False(t, ok, text)
	}
}

func FuzzArray(f *testing.F) {
	f.Add("null", `{"\`)
	f.Fuzz(func(t *testing.T, a, b string) {
		split(a) // must not panic

		text := AppendElement([]byte("{"), []byte(a), ',')
		text = AppendElement(append(text, ','), []byte(b), ',')
		got, ok := split(string(text) + "}")
		require.True(t, ok)
		require.Equal(t, []string{a, b}, got)
	})
}
