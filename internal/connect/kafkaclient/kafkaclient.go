// Package kafkaclient reaches Kafka and its schema registry, for the sink and the source alike.
package kafkaclient

import (
	"context"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/aws"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/waltrail/waltrail/internal/connect/awsconfig"
	"github.com/waltrail/waltrail/internal/connect/serviceurl"
	"github.com/waltrail/waltrail/internal/problem"
)

// Options turns TLS on for any login, unless the address says otherwise.
func Options(at *serviceurl.Address) ([]kgo.Opt, error) {
	options := []kgo.Opt{
		kgo.SeedBrokers(strings.Split(at.Host, ",")...),
		kgo.ClientID("waltrail"),
		kgo.DisableClientMetrics(),
	}
	mechanism, err := mechanismOf(at)
	if err != nil {
		return nil, err
	}
	if mechanism != nil {
		options = append(options, kgo.SASL(mechanism))
	}
	config, err := at.TLS(mechanism != nil)
	if config != nil {
		options = append(options, kgo.DialTLSConfig(config))
	}
	return options, err
}

// Connect returns a client that has reached a broker. Otherwise producing and fetching would retry for ever, and not say why.
func Connect(ctx context.Context, options ...kgo.Opt) (*kgo.Client, error) {
	client, err := kgo.NewClient(options...)
	if err != nil {
		return nil, problem.New("write the brokers as host:port,host:port", err)
	}
	if err := client.Ping(ctx); err != nil {
		client.Close()
		return nil, problem.Temporary("check the brokers' addresses, the login, and the options tls and sasl", err)
	}
	return client, nil
}

func mechanismOf(at *serviceurl.Address) (sasl.Mechanism, error) {
	scramLogin := func(ctx context.Context) (auth scram.Auth, err error) {
		auth.User, auth.Pass, err = at.Login(ctx)
		return auth, err
	}
	switch name := strings.ReplaceAll(at.Option("sasl"), "_", "-"); {
	case name == "" && !at.HasLogin():
		return nil, nil
	case name == "aws-msk-iam":
		return aws.ManagedStreamingIAM(iamLogin), nil
	case !at.HasLogin():
		return nil, problem.Newf(
			"write user:password@ before the host, or name a secret",
			"the option sasl needs a login, unless it is aws-msk-iam",
		)
	case name == "", name == "plain":
		return plain.Plain(func(ctx context.Context) (auth plain.Auth, err error) {
			auth.User, auth.Pass, err = at.Login(ctx)
			return auth, err
		}), nil
	case name == "scram-sha-256":
		return scram.Sha256(scramLogin), nil
	case name == "scram-sha-512":
		return scram.Sha512(scramLogin), nil
	}
	return nil, problem.Newf(
		"write plain, scram-sha-256, scram-sha-512 or aws-msk-iam",
		"the option sasl names no mechanism",
	)
}

func iamLogin(ctx context.Context) (aws.Auth, error) {
	config, err := awsconfig.Load(ctx)
	if err != nil {
		return aws.Auth{}, err
	}
	keys, err := config.Credentials.Retrieve(ctx)
	return aws.Auth{AccessKey: keys.AccessKeyID, SecretKey: keys.SecretAccessKey, SessionToken: keys.SessionToken}, err
}
