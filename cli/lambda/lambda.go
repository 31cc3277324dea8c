// Package lambda runs compact, audit, load or forward on AWS Lambda. Each program cmd/lambda-* implements Function,
// and passes that to Main.
//
// An SQS message only wakes a function, which finds its work in the archive. So messages may come late, twice or in
// any order. No function wakes itself to go on with a backlog, since that would trip Lambda's recursion guard:
// a schedule does so.
package lambda

import (
	"context"
	"encoding/json"
	"io"
	"os"
	"time"

	awslambda "github.com/aws/aws-lambda-go/lambda"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/internal/health/emf"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests/lag"
)

// Function is one of waltrail's Lambda functions.
type Function interface {
	// AddFlags defines the function's settings. Their values come from WALTRAIL_* variables.
	AddFlags(a *cli.App, flags *pflag.FlagSet)
	// NewHandler is called by the first invocation that finds an archive, and again by the next if it fails.
	NewHandler(ctx context.Context, a *cli.App, archive store.Store) (Handler, error)
}

// Handler does the work of one invocation, given the bodies of the SQS messages that caused it.
// The metrics that it returns are published even if it also returns an error.
type Handler func(ctx context.Context, messages []string) ([]emf.Value, error)

// maxReserve is the most time that is kept back from a Handler, so that it can report before Lambda kills it.
const maxReserve = 10 * time.Second

// Main serves invocations. It returns, with an exit status, only if it cannot start.
func Main(function Function) int {
	return cli.Main("bootstrap", []string{"serve", "--json"}, func(a *cli.App) []*cobra.Command {
		s := &server{function: function, app: a, metricsLog: os.Stdout}
		command := &cobra.Command{Use: "serve", RunE: s.serve}
		function.AddFlags(a, command.Flags())
		cli.AddCloudWatch(command.Flags(), &s.cloudWatchName)
		return []*cobra.Command{command}
	})
}

// server is what one Lambda instance keeps between invocations.
type server struct {
	function Function
	app      *cli.App
	archive  store.Store
	// handler is nil until the archive exists.
	handler Handler

	// metricsLog takes the metrics, in CloudWatch's embedded format. cloudWatchName is the archive's name in them.
	metricsLog     io.Writer
	cloudWatchName string
}

func (s *server) serve(command *cobra.Command, _ []string) error {
	archive, err := s.app.OpenStore(command.Context())
	if err != nil {
		return err
	}
	s.archive = archive
	awslambda.Start(s.invoke)
	return nil
}

func (s *server) invoke(ctx context.Context, event json.RawMessage) error {
	if deadline, hasDeadline := ctx.Deadline(); hasDeadline {
		reserve := min(maxReserve, time.Until(deadline)/10)
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline.Add(-reserve))
		defer cancel()
	}

	if s.handler == nil {
		exists, err := s.archive.Exists(ctx, store.LabelKey)
		if err != nil {
			return err
		}
		if !exists {
			// S3's test event and the schedule come before the streamer's first write.
			return nil
		}
		if err := store.CheckArchive(ctx, s.archive); err != nil {
			return err
		}
		handler, err := s.function.NewHandler(ctx, s.app, s.archive)
		if err != nil {
			return err
		}
		s.handler = handler
	}

	metrics, err := s.handler(ctx, messageBodies(event))
	if len(metrics) > 0 {
		_ = emf.Write(s.metricsLog, s.cloudWatchName, metrics...)
	}
	return err
}

// messageBodies returns the bodies of an SQS event's messages. An event such as the console's test event has none.
func messageBodies(event json.RawMessage) []string {
	var batch struct {
		Records []struct{ Body string }
	}
	_ = json.Unmarshal(event, &batch)

	var bodies []string
	for _, record := range batch.Records {
		bodies = append(bodies, record.Body)
	}
	return bodies
}

// LagMetrics returns a function's lag as metrics whose names start with prefix, such as CompactLagSeconds.
func LagMetrics(prefix string, behind lag.Lag) []emf.Value {
	return []emf.Value{
		{Name: prefix + "LagSeconds", Unit: emf.Seconds, Value: behind.Seconds},
		{Name: prefix + "LagBytes", Unit: emf.Bytes, Value: float64(behind.Bytes), Detail: true},
	}
}
