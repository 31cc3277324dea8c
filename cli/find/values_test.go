package find

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

func TestValuesInATextOfAnyKind(t *testing.T) {
	values := NewValues([]string{" Ann@Example.com ", "O'Brien", "Οδυσσέας", "山田", "", "Zoë 😀"})
	for text, want := range map[string]Match{
		"":                                  None,
		"ann@example.co":                    None,
		"ann@example.com":                   Whole,
		"Changed ANN@EXAMPLE.COM.":          Whole,
		`{"to": "\nann\u0040example.com"}`:  Whole,
		`"{\"to\":\"\\tann@example.com\"}"`: Whole,
		"/reset?to%3Dann%40example.com&x=1": Whole,
		"&lt;ann&#64;example.com&gt;":       Whole,
		"joann@example.com":                 Partial,
		"jo.ann@example.com":                Partial,
		"ann@example.com.au":                Partial,
		"joann@example.com,ann@example.com": Whole,
		"DEFAULT 'o''brien'":                Whole,
		"O'Briens":                          Partial,
		"ΟΔΥΣΣΈΑΣ":                          Whole,
		"担当は山田さん":                           Whole,
		`zo\u00cb \ud83d\ude00`:             Whole,
		"\xff%z\\u12ann\\":                  None,
	} {
		require.Equal(t, want, values.In([]byte(text)), text)
	}
	require.True(t, NewValues([]string{" "}).IsEmpty())
}

func FuzzAValueIsFoundInsideJSON(f *testing.F) {
	f.Add(`a<b>"é\`, `%4\u12&amp`)
	f.Fuzz(func(t *testing.T, value, noise string) {
		values := NewValues([]string{value, "another value"})
		values.In([]byte(noise))
		// All escapes of a layer are undone together, so these two would be taken for escapes too.
		if strings.TrimSpace(value) == "" || !utf8.ValidString(value) || strings.ContainsAny(value, "%&") {
			return
		}
		document, err := json.Marshal([]string{noise, value})
		require.NoError(t, err)
		require.NotEqual(t, None, values.In(document))
	})
}
