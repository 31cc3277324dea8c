// Package secrets gets passwords and keys from AWS anew each time that it is asked, so that rotation needs no restart.
package secrets

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/feature/rds/auth"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"

	"github.com/waltrail/waltrail/internal/connect/awsconfig"
	"github.com/waltrail/waltrail/internal/problem"
)

// Login returns who to sign in as at a host:port, given the user in the connection string.
type Login = func(ctx context.Context, address, user string) (name, password string, err error)

// Read returns a secret in Secrets Manager, whether it is stored as text or as binary. Errors call it by flag.
func Read(ctx context.Context, id, flag string) (string, error) {
	config, err := awsconfig.LoadFor(ctx, id)
	if err != nil {
		return "", err
	}
	secret, err := secretsmanager.NewFromConfig(config).
		GetSecretValue(ctx, &secretsmanager.GetSecretValueInput{SecretId: &id})
	if err != nil {
		return "", problem.Temporary(
			"check "+flag+", and that these credentials have secretsmanager:GetSecretValue on it and kms:Decrypt on its key",
			fmt.Errorf("read the secret: %w", err),
		)
	}
	return cmp.Or(aws.ToString(secret.SecretString), string(secret.SecretBinary)), nil
}

// Password reads a secret that is the password, or JSON with "password" and perhaps "username", as RDS keeps it.
func Password(id, flag string) Login {
	return func(ctx context.Context, _, user string) (string, string, error) {
		secret, err := Read(ctx, id, flag)
		if err != nil {
			return "", "", err
		}
		name, password, err := parse(secret)
		if err != nil {
			return "", "", fmt.Errorf("%s: %w", flag, err)
		}
		return cmp.Or(name, user), password, nil
	}
}

func parse(secret string) (name, password string, err error) {
	var login struct{ Username, Password string }
	if !strings.HasPrefix(strings.TrimSpace(secret), "{") || !json.Valid([]byte(secret)) {
		login.Password = strings.TrimRight(secret, "\r\n")
	} else if json.Unmarshal([]byte(secret), &login) != nil {
		login.Password = ""
	}
	if login.Password == "" {
		return "", "", problem.Newf(
			`store the password itself, or JSON such as {"username": "…", "password": "…"}`,
			"the secret holds no password as text",
		)
	}
	return login.Username, login.Password, nil
}

var rdsRegion = regexp.MustCompile(`\.([a-z]+(?:-[a-z]+)+-[0-9]+)\.rds\.amazonaws\.com\b`)

// IAM signs a token for RDS IAM authentication. It must be for the database's region, which an RDS host's name has.
func IAM(ctx context.Context) (Login, error) {
	config, err := awsconfig.Load(ctx)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, address, user string) (string, string, error) {
		region := config.Region
		if match := rdsRegion.FindStringSubmatch(strings.ToLower(address)); match != nil {
			region = match[1]
		}
		token, err := auth.BuildAuthToken(ctx, address, region, user, config.Credentials)
		if err != nil {
			return "", "", problem.Temporary("check the AWS credentials", fmt.Errorf("sign in with IAM: %w", err))
		}
		return user, token, nil
	}, nil
}
