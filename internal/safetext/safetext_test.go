package safetext

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"
)

const forging = "é\x1b[2J\r\n\x7f\u009b\u202e"

func TestControlCharactersAreEscaped(t *testing.T) {
	require.Equal(t, "Unit Price é", Quote("Unit Price é"))
	require.Equal(t, `"é\x1b[2J\r\n\x7f\u009b\u202e"`, Quote(forging))
	require.Equal(t, `"\x9b"`, Quote("\x9b"))
	require.Equal(t, `é\u001b[2J\u000d\u000a\u007f\u009b\u202e`, Line(forging))
	require.Equal(t, "a\\u0007\n\ufffd\n", Lines("a\a\n\x9b\n"))
}

func TestJSONKeepsItsMeaning(t *testing.T) {
	encoded, err := json.Marshal(forging)
	require.NoError(t, err)
	var decoded string
	require.NoError(t, json.Unmarshal([]byte(Lines(string(encoded))), &decoded))
	require.Equal(t, forging, decoded)
}
