// Package awsconfig loads the AWS settings that every client shares.
package awsconfig

import (
	"context"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"

	"github.com/waltrail/waltrail/internal/problem"
)

// replyTimeout turns a server that never answers into an error that is retried.
const replyTimeout = time.Minute

// Load reads the usual AWS variables, files and roles.
func Load(ctx context.Context) (aws.Config, error) {
	client := awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) { t.ResponseHeaderTimeout = replyTimeout })
	loaded, err := config.LoadDefaultConfig(ctx, config.WithHTTPClient(client), config.WithDefaultRegion("us-east-1"))
	if err != nil {
		return loaded, problem.New(err, "check AWS_PROFILE and the AWS configuration files")
	}
	return loaded, nil
}
