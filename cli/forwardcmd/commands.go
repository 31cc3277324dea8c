// Package forwardcmd has the commands that feed sinks: forward, replay and dead-letters. Package commands adds them to
// the program, and `run` and the Lambda function use its Flags, which turn typed settings into a list of Sink.
// It is the only package that chooses among the services.
package forwardcmd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/functions/forward"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
)

// All returns the commands.
func All(a *cli.App) []*cobra.Command {
	return []*cobra.Command{newForwardCommand(a), newReplayCommand(a), newDeadLettersCommand(a)}
}

// task is what to do for one sink. The forwarder comes first, so that a method expression fits.
type task = func(*forward.Forwarder, context.Context) (forward.Result, error)

// Each runs a task for every sink at once. One that fails holds up no other.
func Each(ctx context.Context, archive store.Store, sinks []Sink, run task) ([]forward.Result, error) {
	results := make([]forward.Result, len(sinks))
	errs := make([]error, len(sinks))
	var running sync.WaitGroup
	for i, s := range sinks {
		running.Go(func() {
			result, err := run(forward.New(archive, s.Options), ctx)
			results[i] = result
			if err != nil {
				errs[i] = fmt.Errorf("sink %s: %w", s.Name, err)
			}
		})
	}
	running.Wait()
	return results, errors.Join(errs...)
}

// sendReport is the output of a command that has sent events.
type sendReport struct {
	Sinks []forward.Result `json:"sinks"`
}

func (r sendReport) String() string {
	var text strings.Builder
	for _, s := range r.Sinks {
		remark := cli.StoppedEarly(s.CaughtUp)
		fmt.Fprintf(&text, "%s: sent %d events, up to seq %d%s\n", s.Sink, s.Events, s.Seq, remark)
	}
	return text.String()
}

// runAndReport runs a task for each sink, and prints the results. It fails if a sink has rejected any events.
func runAndReport(ctx context.Context, a *cli.App, sinks []Sink, run task) error {
	stdoutTaken := slices.ContainsFunc(sinks, func(s Sink) bool { return s.usesStdout })
	if stdoutTaken {
		a.EndProgress()
	}
	archive, err := a.OpenArchive(ctx)
	if err != nil {
		return err
	}

	// After an interrupt, what was done until then is still reported.
	results, err := Each(ctx, archive, sinks, run)
	if err != nil && ctx.Err() == nil {
		return err
	}
	if stdoutTaken {
		for _, r := range results {
			a.Logger.Info("sent", "sink", r.Sink, "events", r.Events, "seq", r.Seq, "caught_up", r.CaughtUp)
		}
	} else if err := cli.PrintResult(a, sendReport{Sinks: results}); err != nil {
		return err
	}

	for _, r := range results {
		if r.Rejected > 0 && ctx.Err() == nil {
			return problem.Newf("`waltrail dead-letters` says why, and sends them again with --resend",
				"sink %s rejected %d events", r.Sink, r.Rejected)
		}
	}
	return nil
}
