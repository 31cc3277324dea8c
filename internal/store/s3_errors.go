package store

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/waltrail/waltrail/internal/connect/awsconfig"
	"github.com/waltrail/waltrail/internal/problem"
)

func (s *S3) explain(action, key string, err error) error {
	if err == nil {
		return nil
	}
	wrap := func(cause error) error { return fmt.Errorf("%s %s: %w", action, s.Location(key), cause) }
	var status int
	var response *smithyhttp.ResponseError
	if errors.As(err, &response) {
		status = response.HTTPStatusCode()
	}
	switch code := awsconfig.ErrorCode(err); {
	case errors.Is(err, ErrExists), status == http.StatusPreconditionFailed:
		return wrap(ErrExists)
	case code == "NoSuchBucket", code == "InvalidBucketName":
		return problem.Newf("create it, or correct --archive", "bucket %q does not exist", s.bucket)
	case code == "NoSuchKey", code == "NoSuchVersion", code == "NotFound":
		return wrap(ErrNotFound)
	case code == "InvalidRequest" && s.lockPeriod > 0:
		return problem.New("turn Object Lock on for the bucket, or leave --object-lock out", wrap(err))
	case code == "InvalidObjectState":
		return problem.New(
			"restore the object, and let no lifecycle rule move the archive to a storage class that cannot be read at once",
			wrap(err),
		)
	case strings.HasPrefix(code, "KMS."):
		return problem.Temporary(
			"check that the KMS key of the bucket, or of the tier, is enabled and in the bucket's region",
			wrap(err),
		)
	case status == http.StatusForbidden:
		return problem.New(
			"check the AWS credentials, and that they may list the bucket, get, put and delete objects under the prefix, and use its KMS key",
			wrap(err),
		)
	case status == http.StatusMovedPermanently, code == "AuthorizationHeaderMalformed":
		return problem.New("set AWS_REGION to the bucket's region", wrap(err))
	case status == http.StatusNotImplemented:
		return problem.New(
			"use a store with conditional writes (If-None-Match), or try AWS_REQUEST_CHECKSUM_CALCULATION=when_required",
			wrap(err),
		)
	case status == http.StatusInsufficientStorage:
		return problem.New("the store is full: free space and run again, nothing is lost", wrap(err))
	case errors.Is(err, context.Canceled):
		return wrap(err)
	}
	return problem.Temporary("check the network, AWS_ENDPOINT_URL and the AWS credentials", wrap(err))
}
