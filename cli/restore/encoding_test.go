package restore

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/pgcharset"
)

func TestStandInsAreBytesOnlyInTheSourcesEncoding(t *testing.T) {
	western := pgcharset.New("WIN1252", []pgcharset.Character{{Code: "\xe9", Text: "é", ComesBack: true}})
	const odd = "é\U0010fe9d"
	for _, test := range []struct {
		recoder
		text, want, wantError string
	}{
		{recoder: recoder{"WIN1252", western}, text: odd, want: "\xe9\x9d"},
		{recoder: recoder{"WIN1252", nil}, text: "é", want: "é"},
		{recoder: recoder{"WIN1250", western}, text: "é", want: "\xe9"},
		{recoder: recoder{"", nil}, text: odd, want: odd},
		{recoder: recoder{"WIN1252", nil}, text: odd, wantError: "any encoding but WIN1252"},
		{recoder: recoder{"WIN1250", western}, text: odd, wantError: "any encoding but WIN1250"},
		{recoder: recoder{"", western}, text: odd, wantError: "WIN1252, lacks"},
		{recoder: recoder{"", western}, text: "か", wantError: "WIN1252, lacks"},
	} {
		raw, err := test.recode([]byte(test.text), change.Name{Schema: "public", Name: "notes"}, "body")
		require.Equal(t, test.want, string(raw))
		if test.wantError == "" {
			require.NoError(t, err)
			continue
		}
		require.ErrorContains(t, err, test.wantError)
		require.ErrorContains(t, err, `column "body" of public.notes`)
	}
}
