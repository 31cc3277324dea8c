// Package run runs the streamer and all the functions in one process, for the command run.
// Options says what to run, and each function is a Job.
package run

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/waltrail/waltrail/streamer"
)

// Job is one of the functions: compact, audit, load or forward.
type Job struct {
	Name string
	// Run is called while the stream runs.
	Run func(context.Context) error
	// Finish, if set, is called in place of Run in the last round of Options.Once.
	Finish func(context.Context) error
}

// Options say what to run.
type Options struct {
	// Stream is the streamer.
	Stream func(context.Context) error
	// Forward runs for as long as Stream does. With Once it runs only in the last round, beside Others.
	Forward Job
	// A round runs First, and then Others side by side. Interval is the pause before each round.
	First    Job
	Others   []Job
	Interval time.Duration
	// Once means that Stream returns when it has caught up, after which there is one last round.
	Once   bool
	Logger *slog.Logger
}

// Run returns when the stream has ended and the jobs have stopped. A job that fails while the stream runs is logged
// and tried again: ending the stream for it would make the database keep its WAL.
func Run(ctx context.Context, options Options) error {
	err := options.streamBesideJobs(ctx)
	// One table that cannot be copied must not keep the others from the later steps.
	_, staleTable := errors.AsType[streamer.StaleTableError](err)
	if options.Once && (err == nil || staleTable) {
		return errors.Join(options.lastRound(ctx), err)
	}
	return err
}

func (o Options) streamBesideJobs(ctx context.Context) error {
	jobsCtx, stopJobs := context.WithCancel(ctx)
	var jobs sync.WaitGroup
	jobs.Go(func() { o.repeatRounds(jobsCtx) })
	if !o.Once {
		// The forwarder logs its own failures, and goes on.
		jobs.Go(func() { _ = o.Forward.Run(jobsCtx) })
	}

	err := o.Stream(ctx)
	stopJobs()
	jobs.Wait()
	return err
}

// repeatRounds runs rounds until ctx ends.
func (o Options) repeatRounds(ctx context.Context) {
	runAndLog := func(job Job) error {
		err := job.Run(ctx)
		if err != nil && ctx.Err() == nil {
			o.Logger.Error("a step failed, and runs again later", "step", job.Name, "error", err)
		}
		return nil
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(o.Interval):
			_ = round(o.First, o.Others, runAndLog)
		}
	}
}

// lastRound lets every job catch up, and returns the first failure. Being interrupted is not one.
func (o Options) lastRound(ctx context.Context) error {
	return round(o.First, append(o.Others, o.Forward), func(job Job) error {
		finish := job.Finish
		if finish == nil {
			finish = job.Run
		}
		err := finish(ctx)
		if err != nil && ctx.Err() == nil {
			return fmt.Errorf("%s: %w", job.Name, err)
		}
		return nil
	})
}

// round calls do for first and, if that succeeds, for the others side by side.
func round(first Job, others []Job, do func(Job) error) error {
	if err := do(first); err != nil {
		return err
	}
	var group errgroup.Group
	for _, job := range others {
		group.Go(func() error { return do(job) })
	}
	return group.Wait()
}
