package pgtext

import (
	"slices"
	"testing"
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
		`{}`: nil, `{""}`: {""}, `{NULL,"NULL"}`: {"<null>", "NULL"}, `[0:1]={7,8}`: {"7", "8"}, `{"a\"b\\","x,y"}`: {`a"b\`, "x,y"},
	} {
		if got, ok := split(text); !ok || !slices.Equal(got, want) {
			t.Errorf("%s: got %q, %v", text, got, ok)
		}
	}
	for _, text := range []string{``, `{`, `{{1},{2}}`, `{"a}`, `{a,}`, `1 2`} {
		if _, ok := split(text); ok {
			t.Errorf("%s passed as one-dimensional", text)
		}
	}
}

func FuzzArray(f *testing.F) {
	f.Add("null", `{"\`)
	f.Fuzz(func(t *testing.T, a, b string) {
		split(a)
		text := append(AppendElement(append(AppendElement([]byte("{"), []byte(a), ','), ','), []byte(b), ','), '}')
		if got, ok := split(string(text)); !ok || !slices.Equal(got, []string{a, b}) {
			t.Fatalf("%s gave %q", text, got)
		}
	})
}
