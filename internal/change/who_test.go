package change

import (
	"fmt"
	"testing"
	"unicode/utf8"
)

func TestParseContextFlattens(t *testing.T) {
	got := fmt.Sprint(
		ParseContext([]byte(` {"b": {"c": [1, "x"]}, "actor": "ann", "id": 9007199254740993, "none": null}`)),
	)
	if want := `[{actor ann} {b {"c":[1,"x"]}} {id 9007199254740993}]`; got != want {
		t.Fatalf("got %s, want %s", got, want)
	}
}

func FuzzParseContextGivesWhatAMapCanHold(f *testing.F) {
	f.Add([]byte(`{"a": 1, "a": "\ud800", "\u0000": []}`))
	f.Add([]byte("null"))
	f.Fuzz(func(t *testing.T, message []byte) {
		pairs := ParseContext(message)
		for i, pair := range pairs {
			if !utf8.ValidString(pair.Key) || !utf8.ValidString(pair.Value) || i > 0 && pairs[i-1].Key >= pair.Key {
				t.Fatalf("%q", pairs)
			}
		}
	})
}
