//go:build integration

package secrets

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/testenv"
)

func TestABinarySecretIsRead(t *testing.T) {
	testenv.Isolate()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"SecretBinary": "aHVudGVyMg=="}`)
	}))
	defer server.Close()
	t.Setenv("AWS_ENDPOINT_URL", server.URL)

	secret, err := Read(t.Context(), "key", "--mask-key-secret")
	require.NoError(t, err)
	require.Equal(t, "hunter2", secret)
}
