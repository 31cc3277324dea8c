// Package kafkaclient turns a serviceurl.Address into a client for Kafka or for its schema registry. The Kafka sink and
// the Kafka source both use it, so they accept the same addresses.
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

// Options returns the client's options for an address. A login turns TLS on, unless the address says tls=false.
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
	if err != nil {
		return nil, err
	}
	if config != nil {
		options = append(options, kgo.DialTLSConfig(config))
	}
	return options, nil
}

// Connect returns a client that has reached a broker. Without that check, a wrong address would make producing and
// fetching retry for ever, and not say why.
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

// mechanismOf returns the SASL mechanism for an address, or nil if it has no login.
func mechanismOf(at *serviceurl.Address) (sasl.Mechanism, error) {
	name := strings.ReplaceAll(at.Option("sasl"), "_", "-")
	if name == "aws-msk-iam" {
		return aws.ManagedStreamingIAM(iamLogin), nil
	}
	if !at.HasLogin() {
		if name == "" {
			return nil, nil
		}
		const fix = "write user:password@ before the host, or name a secret"
		return nil, problem.Newf(fix, "the option sasl needs a login, unless it is aws-msk-iam")
	}

	// The client calls these for each new connection, so a rotated password is picked up.
	plainLogin := func(ctx context.Context) (plain.Auth, error) {
		user, password, err := at.Login(ctx)
		return plain.Auth{User: user, Pass: password}, err
	}
	scramLogin := func(ctx context.Context) (scram.Auth, error) {
		user, password, err := at.Login(ctx)
		return scram.Auth{User: user, Pass: password}, err
	}
	switch name {
	case "", "plain":
		return plain.Plain(plainLogin), nil
	case "scram-sha-256":
		return scram.Sha256(scramLogin), nil
	case "scram-sha-512":
		return scram.Sha512(scramLogin), nil
	}
	const fix = "write plain, scram-sha-256, scram-sha-512 or aws-msk-iam"
	return nil, problem.Newf(fix, "the option sasl names no mechanism")
}

// iamLogin returns the process's AWS credentials, for Amazon MSK.
func iamLogin(ctx context.Context) (aws.Auth, error) {
	config, err := awsconfig.Load(ctx)
	if err != nil {
		return aws.Auth{}, err
	}
	keys, err := config.Credentials.Retrieve(ctx)
	return aws.Auth{AccessKey: keys.AccessKeyID, SecretKey: keys.SecretAccessKey, SessionToken: keys.SessionToken}, err
}
