// Package fanout spreads loading over Lambda invocations, one for each table. cmd/lambda-load uses its Dispatcher.
//
// An invocation that is woken by a seal or by the schedule finds the tables that are due, and sends a message for
// each to a FIFO queue, which invokes the same function. Each table is a message group of its own, so tables load in
// parallel but no table twice at once. An invocation that loads a table sends nothing, so there is no loop.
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
	// tablePrefix starts the body of a message that names a table. The table's id follows.
	tablePrefix = "load table "
	// messagesPerRequest is the limit of SQS's SendMessageBatch.
	messagesPerRequest = 10
)

// Loader is the part of load.Loader that a Dispatcher uses.
type Loader interface {
	Plan(ctx context.Context) (load.Backlog, error)
	RunTable(ctx context.Context, table int64) (load.Result, error)
}

// sender is the part of sqs.Client that a Dispatcher uses.
type sender interface {
	SendMessageBatch(
		ctx context.Context, input *sqs.SendMessageBatchInput, options ...func(*sqs.Options),
	) (*sqs.SendMessageBatchOutput, error)
}

// Dispatcher handles the invocations of the load function.
type Dispatcher struct {
	loader   Loader
	client   sender
	queueURL string
}

// New returns a Dispatcher that sends its messages to the FIFO queue at queueURL.
func New(ctx context.Context, loader Loader, queueURL string) (*Dispatcher, error) {
	awsConfig, err := awsconfig.Load(ctx)
	if err != nil {
		return nil, err
	}
	return &Dispatcher{loader: loader, client: sqs.NewFromConfig(awsConfig), queueURL: queueURL}, nil
}

// Handle is a lambda.Handler. It loads the tables that the messages name. If they name none, it queues those that
// are due.
func (d *Dispatcher) Handle(ctx context.Context, messages []string) ([]emf.Value, error) {
	tables := namedTables(messages)
	if len(tables) == 0 {
		return d.dispatch(ctx)
	}

	var failures []error
	for _, table := range tables {
		if _, err := d.loader.RunTable(ctx, table); err != nil {
			failures = append(failures, err)
		}
	}
	return nil, errors.Join(failures...)
}

// namedTables returns the table ids in the messages that send wrote, and ignores any other message.
func namedTables(messages []string) []int64 {
	var tables []int64
	for _, message := range messages {
		id, hasPrefix := strings.CutPrefix(message, tablePrefix)
		if !hasPrefix {
			continue
		}
		if table, err := strconv.ParseInt(id, 10, 64); err == nil {
			tables = append(tables, table)
		}
	}
	return tables
}

// dispatch queues the tables that are due. A plan can fail in part, and the tables that it did find are still queued.
func (d *Dispatcher) dispatch(ctx context.Context) ([]emf.Value, error) {
	backlog, planErr := d.loader.Plan(ctx)
	if backlog.Manifest == 0 {
		return nil, planErr
	}
	metrics := []emf.Value{
		{Name: "StaleTables", Unit: emf.Count, Value: float64(backlog.Stale)},
		{Name: "TablesToLoad", Unit: emf.Count, Value: float64(len(backlog.Tables)), Detail: true},
	}

	for tables := range slices.Chunk(backlog.Tables, messagesPerRequest) {
		if err := d.send(ctx, tables); err != nil {
			const fix = "check that WALTRAIL_TABLE_QUEUE is a FIFO queue's URL, " +
				"and that this role has sqs:SendMessage on it"
			sendErr := problem.Temporary(fix, fmt.Errorf("queue tables for loading: %w", err))
			return metrics, errors.Join(planErr, sendErr)
		}
	}
	return metrics, planErr
}

// send queues a message for each table, in one request.
func (d *Dispatcher) send(ctx context.Context, tables []int64) error {
	input := &sqs.SendMessageBatchInput{QueueUrl: &d.queueURL}
	for _, table := range tables {
		id := strconv.FormatInt(table, 10)
		input.Entries = append(input.Entries, types.SendMessageBatchRequestEntry{
			Id:             &id,
			MessageGroupId: &id,
			// A table may be due again within the five minutes in which SQS drops duplicates.
			MessageDeduplicationId: aws.String(rand.Text()),
			MessageBody:            aws.String(tablePrefix + id),
		})
	}

	sent, err := d.client.SendMessageBatch(ctx, input)
	if err != nil {
		return err
	}
	if len(sent.Failed) > 0 {
		return errors.New(aws.ToString(sent.Failed[0].Code))
	}
	return nil
}
