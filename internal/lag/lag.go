// Package lag measures how far a step is behind the one before it.
package lag

import (
	"context"
	"errors"
	"time"

	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
)

// Lag is what a step has yet to take.
type Lag struct {
	// Seconds is the age of the oldest of it.
	Seconds float64 `json:"seconds"`
	// Bytes is the source's log that it covers.
	Bytes int64 `json:"bytes"`
}

func since(created time.Time) float64 { return max(0, time.Since(created).Seconds()) }

// Compact returns the lag of a compactor that has consumed the batches up to head.
func Compact(ctx context.Context, archive store.Store, head manifests.Batch) (Lag, error) {
	newest, err := store.Batches.Newest(ctx, archive, head.Number)
	if err != nil || newest == head.Number {
		return Lag{}, err
	}
	first, firstErr := parquet.ReadBatch(ctx, archive, head.Number+1)
	last, lastErr := parquet.ReadBatch(ctx, archive, newest)
	if err := errors.Join(firstErr, lastErr); err != nil {
		return Lag{}, err
	}
	return Lag{since(first.Created), max(0, last.EndLSN-first.StartLSN)}, nil
}

// Behind returns the lag of a step that has dealt with the manifests up to done.
func Behind(ctx context.Context, archive store.Store, done int64) (Lag, error) {
	newest, err := store.Manifests.Newest(ctx, archive, done)
	if err != nil || newest == done {
		return Lag{}, err
	}
	next, nextErr := manifests.Read(ctx, archive, done+1)
	from, fromErr := manifests.OpenAt(ctx, archive, max(1, done))
	to, toErr := manifests.OpenAt(ctx, archive, newest)
	if err := errors.Join(nextErr, fromErr, toErr); err != nil {
		return Lag{}, err
	}
	return Lag{since(next.Created), max(0, to.Head.EndLSN-from.Head.EndLSN)}, nil
}
