// Package lag measures how far a step is behind the one before it.
package lag

import (
	"context"
	"errors"
	"sync/atomic"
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
	return Lag{since(first.Created), last.Source.LogBytes(first.StartLSN, last.EndLSN)}, nil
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
	return Lag{since(next.Created), to.Source.LogBytes(from.Head.EndLSN, to.Head.EndLSN)}, nil
}

// Steps measures the steps of a process that runs them all.
type Steps struct {
	archive store.Store
	// loaded is the last manifest that the warehouse has caught up with. Until one is known, it is the newest at the start.
	loaded atomic.Pointer[int64]
}

// NewSteps returns the measure of an archive's steps.
func NewSteps(archive store.Store) *Steps { return &Steps{archive: archive} }

// Loaded notes that the warehouse has caught up with a manifest.
func (s *Steps) Loaded(manifest int64) { s.loaded.Store(&manifest) }

// Read returns each step's lag by its name.
func (s *Steps) Read(ctx context.Context) (map[string]Lag, error) {
	sealed, sealsErr := store.Seals.Newest(ctx, s.archive, 0)
	catalog, err := manifests.Open(ctx, s.archive)
	if err := errors.Join(sealsErr, err); err != nil {
		return nil, err
	}
	s.loaded.CompareAndSwap(nil, &catalog.Number)
	compact, compactErr := Compact(ctx, s.archive, catalog.Head)
	audit, auditErr := Behind(ctx, s.archive, sealed)
	load, loadErr := Behind(ctx, s.archive, *s.loaded.Load())
	if err := errors.Join(compactErr, auditErr, loadErr); err != nil {
		return nil, err
	}
	return map[string]Lag{"compact": compact, "audit": audit, "load": load}, nil
}
