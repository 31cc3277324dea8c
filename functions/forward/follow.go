package forward

import (
	"context"
	"errors"
	"time"

	"github.com/waltrail/waltrail/functions/forward/checkpoint"
	"github.com/waltrail/waltrail/internal/pace"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
)

// Follow sends each batch as it appears, until ctx ends. It looks for one every interval, and outlasts any outage.
// It returns an error that only a person can mend, unless persist tells it to keep trying then too.
func (f *Forwarder) Follow(ctx context.Context, interval time.Duration, persist bool) (Result, error) {
	f.beginCall(0)
	defer f.endCall()

	pause := newBackOff()
	var sentBatch int64
	for ctx.Err() == nil {
		newest, err := f.followUntilIdle(ctx, sentBatch, interval)
		switch {
		case ctx.Err() != nil:
		case err == nil:
			sentBatch = newest
			pause.Reset()
		case needsPerson(err) && !persist:
			return f.result, err
		default:
			f.options.Logger.Error("forwarding failed, and goes on shortly", "error", err)
			_ = pace.Sleep(ctx, pause.NextBackOff())
		}
	}
	f.result.CaughtUp = true
	return f.result, nil
}

// needsPerson reports whether a retry cannot help. It can if a file is missing, which may just have been merged away.
func needsPerson(err error) bool {
	return problem.IsPermanent(err) && !errors.Is(err, store.ErrNotFound)
}

// followUntilIdle waits for a batch after sentBatch, and then sends under one lease. It returns the last batch sent.
func (f *Forwarder) followUntilIdle(ctx context.Context, sentBatch int64, interval time.Duration) (int64, error) {
	newest, err := f.awaitBatch(ctx, sentBatch, interval)
	if err != nil {
		return 0, err
	}
	defer f.history.Close()

	err = f.withLease(ctx, newest, func(lease *checkpoint.Lease) error {
		for {
			if err := f.catchUp(lease, newest); err != nil {
				return err
			}

			// The lease is given up when no batch comes for its length, so that an idle forwarder writes nothing.
			idle, cancel := context.WithTimeout(lease.Context, f.options.Lease)
			next, err := f.awaitBatch(idle, lease.Position().Batch-1, interval)
			cancel()
			if errors.Is(err, context.DeadlineExceeded) && lease.Context.Err() == nil {
				return nil
			}
			if err != nil {
				return err
			}
			newest = next
		}
	})
	return newest, err
}

// maxListInterval bounds the wait for a next batch that has expired already, which only a listing gets past.
// A listing costs twelve times as much as asking for one key.
const maxListInterval = 10 * time.Second

// awaitBatch waits for a batch after the known one, and returns the number of the newest.
func (f *Forwarder) awaitBatch(ctx context.Context, known int64, interval time.Duration) (int64, error) {
	// Callers tell a timeout by ctx's own error, which a store may have replaced with its own.
	fail := func(err error) (int64, error) {
		if ctx.Err() != nil {
			return 0, ctx.Err()
		}
		return 0, err
	}

	listInterval := min(maxListInterval, f.options.Lease/2)
	listed := time.Now()
	for {
		nextExists, err := f.archive.Exists(ctx, store.Batches.Key(known+1))
		if err != nil {
			return fail(err)
		}
		if nextExists || known == 0 || time.Since(listed) >= listInterval {
			newest, err := store.Batches.Newest(ctx, f.archive, known)
			if err != nil {
				return fail(err)
			}
			if newest > known {
				return newest, nil
			}
			listed = time.Now()
		}
		if err := pace.Sleep(ctx, interval); err != nil {
			return fail(err)
		}
	}
}
