// Package fanout spreads loading over invocations, through a FIFO queue with a message group for each table.
package fanout

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/waltrail/waltrail/functions/load"
	"github.com/waltrail/waltrail/internal/connect/awsconfig"
	"github.com/waltrail/waltrail/internal/health/emf"
	"github.com/waltrail/waltrail/internal/problem"
)

const (
	tablePrefix = "load table "
	// perRequest is the limit of SendMessageBatch.
	perRequest = 10
)

// Step plans when it is woken, and loads when a message names a table. A loading invocation sends nothing, so there is no loop.
type Step struct {
	loader *load.Loader
	client *sqs.Client
	queue  string
}

// New takes the queue's URL.
func New(ctx context.Context, loader *load.Loader, queue string) (*Step, error) {
	config, err := awsconfig.Load(ctx)
	return &Step{loader, sqs.NewFromConfig(config), queue}, err
}

// Run is a wake.Step.
func (s *Step) Run(ctx context.Context, messages []string) ([]emf.Value, error) {
	var failures []error
	for _, message := range messages {
		id, named := strings.CutPrefix(message, tablePrefix)
		if table, err := strconv.ParseInt(id, 10, 64); named && err == nil {
			_, err := s.loader.RunTable(ctx, table)
			failures = append(failures, err)
		}
	}
	if len(failures) > 0 {
		return nil, errors.Join(failures...)
	}
	backlog, err := s.loader.Plan(ctx)
	if backlog.Manifest == 0 {
		return nil, err
	}
	return []emf.Value{
		{Name: "StaleTables", Unit: emf.Count, Value: float64(backlog.Stale)},
		{Name: "TablesToLoad", Unit: emf.Count, Value: float64(len(backlog.Tables)), Detail: true},
	}, errors.Join(err, s.send(ctx, backlog.Tables))
}

func (s *Step) send(ctx context.Context, tables []int64) error {
	for some := range slices.Chunk(tables, perRequest) {
		input := &sqs.SendMessageBatchInput{QueueUrl: &s.queue}
		for _, table := range some {
			id := strconv.FormatInt(table, 10)
			input.Entries = append(input.Entries, types.SendMessageBatchRequestEntry{
				Id:                     &id,
				MessageGroupId:         &id,
				MessageDeduplicationId: aws.String(rand.Text()),
				MessageBody:            aws.String(tablePrefix + id),
			})
		}
		sent, err := s.client.SendMessageBatch(ctx, input)
		if err == nil && len(sent.Failed) > 0 {
			err = errors.New(aws.ToString(sent.Failed[0].Code))
		}
		if err != nil {
			return problem.Temporary(
				"check that WALTRAIL_TABLE_QUEUE is a FIFO queue's URL, and that this role has sqs:SendMessage on it",
				fmt.Errorf("queue tables for loading: %w", err),
			)
		}
	}
	return nil
}
