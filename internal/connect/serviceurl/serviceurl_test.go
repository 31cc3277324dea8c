package serviceurl

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func mustParse(t *testing.T, text string) *Address {
	a, err := Parse(text, "")
	require.NoError(t, err)
	return a
}

func TestParse(t *testing.T) {
	a := mustParse(t, " Kafka://ann:p%40ss@127.0.0.1:9092/shop/?SASL=Plain ")
	require.Equal(t, []string{"kafka", "127.0.0.1:9092", "shop"}, []string{a.Scheme, a.Host, a.Path})
	require.Equal(t, "plain", a.Option("sasl"))
	user, password, err := a.Login(t.Context())
	require.NoError(t, err)
	require.Equal(t, "ann:p@ss", user+":"+password)

	require.NoError(t, a.Allow("/", "sasl"))
	require.ErrorContains(t, a.Allow("sasl"), "has no path")
	require.ErrorContains(t, a.Allow("/", "tls"), `no option "sasl"; it takes tls`)

	require.Equal(t, "stdout", mustParse(t, "-").Scheme)
	require.Equal(t, "sqs", mustParse(t, "arn:aws:sqs:us-east-1:123456789012:queue").Scheme)
}

func TestAnUnescapedPasswordIsRefusedAndNotQuoted(t *testing.T) {
	for _, password := range []string{"1/secret", "1#secret", "1?secret", "%secret"} {
		_, err := Parse("kafka://ann:"+password+"@127.0.0.1", "")
		require.ErrorContains(t, err, "not a URL", password)
		require.NotContains(t, err.Error(), "secret")
	}
}

func TestTLS(t *testing.T) {
	for _, test := range []struct {
		query         string
		byDefault, on bool
	}{
		{"", false, false},
		{"", true, true},
		{"tls=TRUE", false, true},
		{"tls=false", true, false},
	} {
		config, err := mustParse(t, "kafka://127.0.0.1?"+test.query).TLS(test.byDefault)
		require.NoError(t, err)
		require.Equal(t, test.on, config != nil, "%+v", test)
	}

	for query, want := range map[string]string{
		"":               "holds no certificate",
		"tls=maybe":      "write tls=true or tls=false",
		"tls=false":      "are both given",
		"ca=missing.pem": "missing.pem",
	} {
		a := mustParse(t, "kafka://127.0.0.1?"+query)
		a.RootCA = []byte("not PEM")
		_, err := a.TLS(false)
		require.ErrorContains(t, err, want)
	}
}
