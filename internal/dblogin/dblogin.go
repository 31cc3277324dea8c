// Package dblogin gets a database's password from AWS anew each time that it is asked, so that rotation needs no restart.
package dblogin

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/feature/rds/auth"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"

	"github.com/waltrail/waltrail/internal/awsconfig"
	"github.com/waltrail/waltrail/internal/problem"
)

// Func returns who to sign in as at a host:port, given the user in the connection string.
type Func = func(ctx context.Context, address, user string) (name, password string, err error)

// Secret reads a secret that is the password, or JSON with "password" and perhaps "username", as RDS keeps it.
func Secret(ctx context.Context, id string) (Func, error) {
	config, err := awsconfig.Load(ctx)
	if err != nil {
		return nil, err
	}
	if name, err := arn.Parse(id); err == nil {
		config.Region = name.Region
	}
	client := secretsmanager.NewFromConfig(config)
	return func(ctx context.Context, _, user string) (string, string, error) {
		secret, err := client.GetSecretValue(ctx, &secretsmanager.GetSecretValueInput{SecretId: &id})
		if err != nil {
			return "", "", problem.Temporary(fmt.Errorf("read the database's password: %w", err), "check --source-secret, and that these credentials have secretsmanager:GetSecretValue on it")
		}
		name, password, err := parse(aws.ToString(secret.SecretString))
		return cmp.Or(name, user), password, err
	}, nil
}

func parse(secret string) (name, password string, err error) {
	var login struct{ Username, Password string }
	if !strings.HasPrefix(strings.TrimSpace(secret), "{") || !json.Valid([]byte(secret)) {
		login.Password = strings.TrimRight(secret, "\r\n")
	} else if json.Unmarshal([]byte(secret), &login) != nil {
		login.Password = ""
	}
	if login.Password == "" {
		return "", "", problem.Newf(`store the password itself, or JSON such as {"username": "…", "password": "…"}`, "the secret in --source-secret holds no password as text")
	}
	return login.Username, login.Password, nil
}

// IAM signs a token for RDS IAM authentication.
func IAM(ctx context.Context) (Func, error) {
	config, err := awsconfig.Load(ctx)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, address, user string) (string, string, error) {
		token, err := auth.BuildAuthToken(ctx, address, config.Region, user, config.Credentials)
		if err != nil {
			return "", "", problem.Temporary(fmt.Errorf("sign in with IAM: %w", err), "check the AWS credentials")
		}
		return user, token, nil
	}, nil
}
