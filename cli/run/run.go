// Package run does every step in one process.
package run

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// Step is a job that catches up and returns.
type Step struct {
	Name string
	Run  func(context.Context) error
	// Finish, if set, replaces Run for the last time.
	Finish func(context.Context) error
}

// Options say what to run.
type Options struct {
	Stream func(context.Context) error
	// Forward runs all the while, or with Once only at the end, beside the other steps.
	Forward Step
	// Every Interval, First runs, and then the others side by side.
	First    Step
	Others   []Step
	Interval time.Duration
	// Once means that Stream returns when it has caught up, after which the steps run a last time.
	Once   bool
	Logger *slog.Logger
}

// Run ends when the stream does. A failing step does not end it, since the database would then keep its WAL.
func Run(ctx context.Context, options Options) error {
	stepping, stop := context.WithCancel(ctx)
	var background sync.WaitGroup
	background.Go(func() {
		for {
			select {
			case <-stepping.Done():
				return
			case <-time.After(options.Interval):
			}
			_ = options.round(func(step Step) error {
				if err := step.Run(stepping); err != nil && stepping.Err() == nil {
					options.Logger.Error("a step failed, and runs again later", "step", step.Name, "error", err)
				}
				return nil
			})
		}
	})
	if !options.Once {
		background.Go(func() { _ = options.Forward.Run(stepping) }) // it logs its failures, and goes on
	}
	err := options.Stream(ctx)
	stop()
	background.Wait()
	if err != nil || !options.Once {
		return err
	}
	options.Others = append(options.Others, options.Forward)
	return options.round(func(step Step) error {
		if step.Finish == nil {
			step.Finish = step.Run
		}
		if err := step.Finish(ctx); err != nil && ctx.Err() == nil {
			return fmt.Errorf("%s: %w", step.Name, err)
		}
		return nil
	})
}

func (o Options) round(do func(Step) error) error {
	if err := do(o.First); err != nil {
		return err
	}
	var group errgroup.Group
	for _, step := range o.Others {
		group.Go(func() error { return do(step) })
	}
	return group.Wait()
}
