package privacy

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
)

func TestLooksSecret(t *testing.T) {
	for _, test := range []struct {
		table, column string
		kind          change.Kind
		want          bool
	}{
		{"users", "encrypted_password", change.String, true},
		{"User", "passwordHash", change.Bytes, true},
		{"users", "API_KEY", change.String, true},
		{"django_session", "session_data", change.String, true},
		{"sessions", "session_id", change.String, true},
		{"authtoken_token", "key", change.String, true},
		{"settings", "key", change.String, false},
		{"sessions", "speaker", change.String, false},
		{"usage", "prompt_tokens", change.Int32, false},
		{"users", "password_changed_at", change.String, false},
		{"grants", "token_id", change.String, false},
	} {
		table := &Facts{Name: change.Name{Schema: "public", Name: test.table}}
		column := Column{Name: test.column, Type: change.Type{Kind: test.kind}}
		require.Equal(t, test.want, looksSecret(table, column), "%s.%s", test.table, test.column)
	}
}

func TestACardsCodeNeedsARuleAlsoAsANumber(t *testing.T) {
	require.True(t, looksPersonal(Column{Name: "cvv", Type: change.Type{Kind: change.Int32}}))
}
