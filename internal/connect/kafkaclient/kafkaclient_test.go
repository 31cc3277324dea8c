package kafkaclient

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/waltrail/waltrail/internal/connect/serviceurl"
)

func address(t *testing.T, text string) *serviceurl.Address {
	at, err := serviceurl.Parse(text, "")
	require.NoError(t, err)
	return at
}

func TestMechanisms(t *testing.T) {
	for text, want := range map[string]string{
		"kafka://ann:pw@127.0.0.1":                    "PLAIN",
		"kafka://ann:pw@127.0.0.1?sasl=SCRAM_SHA_256": "SCRAM-SHA-256",
		"kafka://ann:pw@127.0.0.1?sasl=scram-sha-512": "SCRAM-SHA-512",
		"kafka://127.0.0.1?sasl=aws-msk-iam":          "AWS_MSK_IAM",
	} {
		mechanism, err := mechanismOf(address(t, text))
		require.NoError(t, err)
		require.Equal(t, want, mechanism.Name())
	}

	mechanism, err := mechanismOf(address(t, "kafka://127.0.0.1"))
	require.NoError(t, err)
	require.Nil(t, mechanism)
}

func TestBadAddresses(t *testing.T) {
	_, err := Options(address(t, "kafka://127.0.0.1?sasl=plain"))
	require.ErrorContains(t, err, "needs a login")
	_, err = Options(address(t, "kafka://ann:pw@127.0.0.1?sasl=other"))
	require.ErrorContains(t, err, "names no mechanism")
	_, err = Registry(address(t, "kafka://127.0.0.1"))
	require.ErrorContains(t, err, "not a web address")
	_, err = Registry(address(t, "https://127.0.0.1?tls=false"))
	require.ErrorContains(t, err, "has no option")
}

func TestRegistryErrorNamesTheStatus(t *testing.T) {
	require.ErrorContains(t, RegistryError(&sr.ResponseError{StatusCode: 502}), "502 Bad Gateway")
	require.NoError(t, RegistryError(nil))
}
