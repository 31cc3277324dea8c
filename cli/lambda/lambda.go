// Package lambda runs a step as a Lambda function.
//
// A message only wakes a step, which finds its work in the archive. So their content, order and number do not matter.
// No function wakes itself, which would trip Lambda's recursion guard: a schedule keeps a backlog draining.
package lambda

import (
	"context"
	"encoding/json"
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

// Step does some work, given the bodies of the messages that woke it. It can return figures and an error.
type Step func(ctx context.Context, messages []string) ([]emf.Value, error)

// Function describes one.
type Function struct {
	// Flags defines the settings, which come from WALTRAIL_* variables.
	Flags func(*cli.App, *pflag.FlagSet)
	// New is called once the archive exists.
	New func(context.Context, *cli.App, store.Store) (Step, error)
}

// Main serves invocations, and returns an exit status only if it cannot.
func Main(f Function) int {
	return cli.Main("bootstrap", []string{"serve", "--json"}, func(a *cli.App) []*cobra.Command {
		h := &handler{Function: f, app: a}
		command := &cobra.Command{Use: "serve", RunE: func(command *cobra.Command, _ []string) (err error) {
			if h.archive, err = a.OpenStore(command.Context()); err == nil {
				awslambda.Start(h.invoke)
			}
			return err
		}}
		f.Flags(a, command.Flags())
		cli.AddCloudWatch(command.Flags(), &h.cloudWatch)
		return []*cobra.Command{command}
	})
}

type handler struct {
	Function
	app        *cli.App
	archive    store.Store
	cloudWatch string
	step       Step
}

func (h *handler) invoke(ctx context.Context, event json.RawMessage) error {
	// The step ends early enough to report, where Lambda would kill it.
	if deadline, set := ctx.Deadline(); set {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)-min(10*time.Second, time.Until(deadline)/10))
		defer cancel()
	}
	if h.step == nil {
		// S3's test event and the schedule come before the streamer's first write.
		if exists, err := h.archive.Exists(ctx, store.LabelKey); err != nil || !exists {
			return err
		}
		if err := store.CheckArchive(ctx, h.archive); err != nil {
			return err
		}
		step, err := h.New(ctx, h.app, h.archive)
		if err != nil {
			return err
		}
		h.step = step
	}
	figures, err := h.step(ctx, bodies(event))
	if len(figures) > 0 {
		_ = emf.Write(os.Stdout, h.cloudWatch, figures...)
	}
	return err
}

// bodies finds none in an event that is not from SQS, such as the console's test event.
func bodies(event json.RawMessage) (all []string) {
	var batch struct{ Records []struct{ Body string } }
	_ = json.Unmarshal(event, &batch)
	for _, record := range batch.Records {
		all = append(all, record.Body)
	}
	return all
}

// Lag returns a step's lag as figures.
func Lag(step string, behind lag.Lag) []emf.Value {
	return []emf.Value{
		{Name: step + "LagSeconds", Unit: emf.Seconds, Value: behind.Seconds},
		{Name: step + "LagBytes", Unit: emf.Bytes, Value: float64(behind.Bytes), Detail: true},
	}
}
