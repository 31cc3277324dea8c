// Package secrets gets passwords and keys from AWS, for the sources, the sinks and the masks. Its main type is Login,
// which asks anew for each connection, so that a rotated password needs no restart.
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

// Login returns the user name and password for the server at address (host:port). user is the one that the connection
// string names.
type Login = func(ctx context.Context, address, user string) (name, password string, err error)

// Read returns a secret from Secrets Manager, whether it is stored as text or as binary. Errors refer to it as flag.
func Read(ctx context.Context, id, flag string) (string, error) {
	config, err := awsconfig.LoadFor(ctx, id)
	if err != nil {
		return "", err
	}

	client := secretsmanager.NewFromConfig(config)
	secret, err := client.GetSecretValue(ctx, &secretsmanager.GetSecretValueInput{SecretId: &id})
	if err != nil {
		fix := "check " + flag + ", and that these credentials have secretsmanager:GetSecretValue on it " +
			"and kms:Decrypt on its key"
		return "", problem.Temporary(fix, fmt.Errorf("read the secret: %w", err))
	}
	return cmp.Or(aws.ToString(secret.SecretString), string(secret.SecretBinary)), nil
}

// Password returns a Login that reads a secret. The secret is either the password itself, or JSON with "password" and
// perhaps "username", as RDS stores it.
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

// errNoPassword also stands in for the JSON parser's errors, which may quote the secret.
var errNoPassword = problem.Newf(
	`store the password itself, or JSON such as {"username": "…", "password": "…"}`,
	"the secret holds no password as text",
)

// parse returns the login in a secret. The name is empty if the secret has none.
func parse(secret string) (name, password string, err error) {
	var login struct{ Username, Password string }
	isJSONObject := strings.HasPrefix(strings.TrimSpace(secret), "{") && json.Valid([]byte(secret))
	if !isJSONObject {
		login.Password = strings.TrimRight(secret, "\r\n")
	} else if err := json.Unmarshal([]byte(secret), &login); err != nil {
		return "", "", errNoPassword
	}

	if login.Password == "" {
		return "", "", errNoPassword
	}
	return login.Username, login.Password, nil
}

// rdsRegion captures the region in the name of an RDS host.
var rdsRegion = regexp.MustCompile(`\.([a-z]+(?:-[a-z]+)+-[0-9]+)\.rds\.amazonaws\.com\b`)

// IAM returns a Login whose password is a token for RDS IAM authentication. The token must be signed for the database's
// region, which is taken from the host's name if that has one.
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
