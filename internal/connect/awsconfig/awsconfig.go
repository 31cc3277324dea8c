// Package awsconfig loads the AWS settings that every client shares.
package awsconfig

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/smithy-go"

	"github.com/waltrail/waltrail/internal/problem"
)

// replyTimeout turns a server that never answers into an error that is retried.
const replyTimeout = time.Minute

// LoadFor is Load in the region of a resource, if that is named by its ARN.
func LoadFor(ctx context.Context, resource string) (aws.Config, error) {
	loaded, err := Load(ctx)
	if name, err := arn.Parse(resource); err == nil {
		loaded.Region = name.Region
	}
	return loaded, err
}

// KMSKey reads an ARN, or kms: and then a key id, alias or ARN. It reports false for anything else.
func KMSKey(reference string) (string, bool) {
	if scheme, id, found := strings.Cut(reference, ":"); found && strings.EqualFold(scheme, "kms") {
		return strings.TrimPrefix(id, "//"), true
	}
	return reference, arn.IsARN(reference)
}

// Load reads the usual AWS variables, files and roles.
func Load(ctx context.Context) (aws.Config, error) {
	client := awshttp.NewBuildableClient().
		WithTransportOptions(func(t *http.Transport) { t.ResponseHeaderTimeout = replyTimeout })
	loaded, err := config.LoadDefaultConfig(ctx, config.WithHTTPClient(client), config.WithDefaultRegion("us-east-1"))
	if err != nil {
		return loaded, problem.New("check AWS_PROFILE and the AWS configuration files", err)
	}
	return loaded, nil
}

// ErrorCode returns the code that a service answered with, or "".
func ErrorCode(err error) string {
	if answer, found := errors.AsType[smithy.APIError](err); found {
		return answer.ErrorCode()
	}
	return ""
}
