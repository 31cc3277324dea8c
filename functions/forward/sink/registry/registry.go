// Package registry registers Avro schemas with a Confluent-compatible schema registry.
// Package forwardcmd calls New, and gives the result to the event encoder.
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

// Register adds a schema to a subject, unless it is there already, and returns the schema's id.
type Register func(ctx context.Context, subject, schema string) (int, error)

// chosenByRegistry stands for a schema's id or version.
const chosenByRegistry = -1

// New returns the Register of the registry at an address, which it does not contact yet.
func New(address *serviceurl.Address) (Register, error) {
	client, err := kafkaclient.Registry(address)
	if err != nil {
		return nil, err
	}

	return func(ctx context.Context, subject, schema string) (int, error) {
		id, err := client.RegisterSchema(ctx, subject, sr.Schema{Schema: schema}, chosenByRegistry, chosenByRegistry)
		answer, answered := errors.AsType[*sr.ResponseError](err)
		if answered && answer.StatusCode == http.StatusConflict {
			return 0, problem.Newf("set that subject's compatibility to NONE, or give the sink another topic",
				"the registry finds the new schema of %s incompatible", subject)
		}
		if err != nil {
			return 0, problem.Temporary("check the registry's address and login",
				fmt.Errorf("register the schema of %s: %w", subject, kafkaclient.RegistryError(err)))
		}
		return id, nil
	}, nil
}
