package secrets

import (
	"net/url"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSecretsAsPeopleStoreThem(t *testing.T) {
	for secret, want := range map[string]string{
		"hunter2":     ":hunter2",
		"hunter2\r\n": ":hunter2",
		" spaced ":    ": spaced ",
		"{not json":   ":{not json",
		"12345":       ":12345",

		`{"username": "app", "password": "p\"w", "port": 5432}`: `app:p"w`,
		"\n{\"Password\": \"x\"}\n":                             ":x",
	} {
		name, password, err := parse(secret)
		require.NoError(t, err, secret)
		require.Equal(t, want, name+":"+password)
	}

	for _, secret := range []string{"", `{"pass": "hunter2"}`, `{"password": 12345}`} {
		_, _, err := parse(secret)
		require.Error(t, err, secret)
		require.NotContains(t, err.Error(), "hunter2")
	}
}

// Signing makes no request, and the credentials come from the environment.
func TestIAMTokenIsForTheHostUserAndRegion(t *testing.T) {
	for name, value := range map[string]string{
		"AWS_ACCESS_KEY_ID":           "test",
		"AWS_SECRET_ACCESS_KEY":       "testtest",
		"AWS_REGION":                  "us-east-1",
		"AWS_PROFILE":                 "",
		"AWS_DEFAULT_PROFILE":         "",
		"AWS_CONFIG_FILE":             os.DevNull,
		"AWS_SHARED_CREDENTIALS_FILE": os.DevNull,
		"AWS_EC2_METADATA_DISABLED":   "true",
	} {
		t.Setenv(name, value)
	}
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

		require.Equal(t, address, signed.Host)
		require.Equal(t, "archiver", signed.Query().Get("DBUser"))
		require.Regexp(t, "/"+region+"/rds-db/aws4_request$", signed.Query().Get("X-Amz-Credential"))
	}
}
