package pgcharset

import (
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

var (
	western = New("WIN1252", []Character{
		{Code: "\xe9", Text: "é", ComesBack: true},
		{Code: "\x80", Text: "€", ComesBack: true},
	})
	japanese = New("EUC_JIS_2004", []Character{
		{Code: "\xa4\xab", Text: "か", ComesBack: true},
		{Code: "\xa4\xf7", Text: "か\u309a", ComesBack: true},
		{Code: "\x8e\xb1", Text: "ｱ", ComesBack: true},
		{Code: "\x8f\xa1\xa2", Text: "丂", ComesBack: true},
	})
	taiwanese = New("EUC_TW", []Character{{Code: "\x8e\xa2\xa1\xa1", Text: "乂", ComesBack: true}})
)

func TestTextGoesToUTF8AndBack(t *testing.T) {
	for _, test := range []struct {
		charset   *Charset
		raw, text string
	}{
		{nil, "caf\xe9", "caf\xe9"},
		{western, "", ""},
		{western, "caf\xe9 \x80", "café €"},
		{western, "\x80\x9d!", "€\U0010fe9d!"},
		{japanese, "\xa4\xab\xa4\xf7\xa4\xab", "かか\u309aか"},
		{japanese, "\x8e\xb1a\x8f\xa1\xa2", "ｱa丂"},
		// The second byte of a character with no form does not start the next one.
		{japanese, "\xf5\xa4\xab\xab", "\U0010fef5\U0010fea4\U0010feab\U0010feab"},
		{japanese, "\xa4\"\xa4\xab\x8f\xa1", "\U0010fea4\"か\U0010fe8f\U0010fea1"},
		{taiwanese, "\x8e\xa2\xa1\xa1", "乂"},
	} {
		require.Equal(t, test.text, string(test.charset.Decode([]byte(test.raw))))
		raw, ok := test.charset.Encode([]byte(test.text))
		require.True(t, ok, test.text)
		require.Equal(t, test.raw, string(raw))
	}
}

func TestEveryPairOfBytesComesBack(t *testing.T) {
	for _, charset := range []*Charset{western, japanese, taiwanese} {
		for pair := range 1 << 16 {
			raw := []byte{byte(pair >> 8), byte(pair)}
			text := charset.Decode(raw)
			back, _ := charset.Encode(text)
			if !utf8.Valid(text) || string(back) != string(raw) {
				t.Fatalf("%s: %x gives %q and then %x", charset.Name(), raw, text, back)
			}
		}
	}
}

func TestEncodeRefusesWhatTheEncodingLacks(t *testing.T) {
	for _, text := range []string{"か", "caf\xe9", "\U0010fe41"} {
		_, ok := western.Encode([]byte(text))
		require.False(t, ok, text)
	}
}

func TestOfSeveralCodesTheServersOwnComesBack(t *testing.T) {
	charset := New("EUC_JP", []Character{
		{Code: "\xa1\xa1", Text: "≒"},
		{Code: "\xa2\xe2", Text: "≒", ComesBack: true},
		{Code: "\xad\xf0", Text: "≒"},
	})
	raw, _ := charset.Encode(charset.Decode([]byte("\xad\xf0")))
	require.Equal(t, "\xa2\xe2", string(raw))
	require.True(t, charset.Ambiguous())
	require.False(t, western.Ambiguous())
}

func TestDecodeUnlessUTF8(t *testing.T) {
	require.Equal(t, "é", string(western.DecodeUnlessUTF8([]byte("é"))))
	require.Equal(t, "é", string(western.DecodeUnlessUTF8([]byte("\xe9"))))
	korean := New("EUC_KR", []Character{{Code: "é", Text: "챕", ComesBack: true}})
	require.Equal(t, "챕", string(korean.DecodeUnlessUTF8([]byte("é"))))
}

func TestHasStandIn(t *testing.T) {
	require.True(t, HasStandIn([]byte("\U00100000 \U0010fe80")))
	require.False(t, HasStandIn([]byte("é \U0010fe7f \U0010ff00 \xf4")))
}
