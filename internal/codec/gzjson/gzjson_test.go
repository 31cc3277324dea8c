package gzjson

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAValueComesBackFromAShortText(t *testing.T) {
	want := map[string]string{"long": strings.Repeat("é", 5000)}
	text, err := Encode(want)
	require.NoError(t, err)
	require.Less(t, len(text), 500)

	var got map[string]string
	require.NoError(t, Decode(text, &got))
	require.Equal(t, want, got)

	for _, damaged := range []string{"", "not base64!", text[:len(text)-8]} {
		require.Error(t, Decode(damaged, &got))
	}
}

func TestAFailureDoesNotSpoilTheNextValue(t *testing.T) {
	_, err := Encode(make(chan int))
	require.Error(t, err)

	text, err := Encode(7)
	require.NoError(t, err)
	var got int
	require.NoError(t, Decode(text, &got))
	require.Equal(t, 7, got)
}
