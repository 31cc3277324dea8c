// Package registry registers Avro schemas with a Confluent-compatible schema registry.
package registry

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/waltrail/waltrail/internal/connect/kafkaclient"
	"github.com/waltrail/waltrail/internal/connect/serviceurl"
	"github.com/waltrail/waltrail/internal/problem"
)

// New returns a function that gives a schema's id.
func New(at *serviceurl.Address) (func(ctx context.Context, subject, schema string) (int, error), error) {
	client, err := kafkaclient.Registry(at)
	return func(ctx context.Context, subject, schema string) (int, error) {
		id, err := client.RegisterSchema(ctx, subject, sr.Schema{Schema: schema}, -1, -1)
		if answer, found := errors.AsType[*sr.ResponseError](err); found && answer.StatusCode == http.StatusConflict {
			return 0, problem.Newf(
				"set that subject's compatibility to NONE, or give the sink another topic",
				"the registry finds the new schema of %s incompatible",
				subject,
			)
		} else if err != nil {
			return 0, problem.Temporary(
				"check the registry's address and login",
				fmt.Errorf("register the schema of %s: %w", subject, kafkaclient.RegistryError(err)),
			)
		}
		return id, nil
	}, err
}
