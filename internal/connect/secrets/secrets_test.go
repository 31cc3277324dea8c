package secrets

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/testenv"
)

func TestSecretsAsPeopleStoreThem(t *testing.T) {
	for secret, want := range map[string]string{
		"hunter2": ":hunter2", "hunter2\r\n": ":hunter2", " spaced ": ": spaced ", "{not json": ":{not json", "12345": ":12345",
		`{"username": "app", "password": "p\"w", "port": 5432}`: `app:p"w`, "\n{\"Password\": \"x\"}\n": ":x",
		"": "", `{"pass": "hunter2"}`: "", `{"password": 12345}`: "",
	} {
		name, password, err := parse(secret)
		if want == "" && (err == nil || strings.Contains(err.Error(), "hunter2")) ||
			want != "" && name+":"+password != want {
			t.Errorf("%q: got %q, %q, %v", secret, name, password, err)
		}
	}
}

func TestABinarySecretIsRead(t *testing.T) {
	testenv.Isolate()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"SecretBinary": "aHVudGVyMg=="}`)
	}))
	defer server.Close()
	t.Setenv("AWS_ENDPOINT_URL", server.URL)
	if secret, err := Read(t.Context(), "key", "--mask-key-secret"); secret != "hunter2" {
		t.Fatalf("got %q, %v", secret, err)
	}
}

// Signing makes no request.
func TestIAMTokenIsForTheHostUserAndRegion(t *testing.T) {
	testenv.Isolate()
	login, err := IAM(t.Context())
	require.NoError(t, err)
	for address, region := range map[string]string{
		"127.0.0.1:5433": "us-east-1",
		"shop.cluster-abc.eu-west-2.rds.amazonaws.com:5432": "eu-west-2",
		"shop.global-abc.global.rds.amazonaws.com:5432":     "us-east-1",
	} {
		_, token, err := login(t.Context(), address, "archiver")
		require.NoError(t, err)
		signed, err := url.Parse("https://" + token)
		require.NoError(t, err)
		if q := signed.Query(); signed.Host != address || q.Get("DBUser") != "archiver" ||
			!strings.HasSuffix(q.Get("X-Amz-Credential"), "/"+region+"/rds-db/aws4_request") {
			t.Error(token)
		}
	}
}
