// Package compact turns batches into history, merges small files, and deletes what sealed manifests have given up.
package compact

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/waltrail/waltrail/functions/removal"
	"github.com/waltrail/waltrail/internal/pace"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/manifests/lag"
	"github.com/waltrail/waltrail/tables/history"
)

// Defaults of Options.
const (
	DefaultKeepBatches = 7 * 24 * time.Hour
	DefaultKeepMerged  = 6 * time.Hour
	DefaultFileSize    = 256 << 20
)

// Options tune a Compactor. Zero values mean the defaults.
type Options struct {
	// KeepBatches is how long a batch stays at least.
	KeepBatches time.Duration
	// KeepMerged is how long a merged file stays, for readers that started before the merge.
	KeepMerged time.Duration
	// FileSize is what merges aim for.
	FileSize int64
	Logger   *slog.Logger
}

// Result says what a run did.
type Result struct {
	Manifests    int64 `json:"manifests"`
	Batches      int   `json:"batches"`
	Changes      int64 `json:"changes"`
	FilesAdded   int   `json:"files_added"`
	FilesMerged  int   `json:"files_merged"`
	FilesDeleted int   `json:"files_deleted"`
	// BatchesDeleted counts the expired ones.
	BatchesDeleted int `json:"batches_deleted"`
	// ErasureWaitsFor is set while an erasure is not finished.
	ErasureWaitsFor string `json:"erasure_waits_for,omitempty"`
	// CaughtUp is false if the deadline left work undone.
	CaughtUp bool `json:"caught_up"`
	// Lag is that work.
	Lag lag.Lag `json:"lag"`
}

// Compactor compacts one archive. It saves requests by remembering the catalog between runs, which must not overlap.
type Compactor struct {
	archive store.Store
	options Options
	catalog *manifests.Catalog
	// sealed is the newest manifest known to have a seal.
	sealed  int64
	sweptAt time.Time
}

// New returns a compactor. Any number of them may work on an archive at once.
func New(archive store.Store, options Options) *Compactor {
	options.KeepBatches = cmp.Or(options.KeepBatches, DefaultKeepBatches)
	options.KeepMerged = cmp.Or(options.KeepMerged, DefaultKeepMerged)
	options.FileSize = cmp.Or(options.FileSize, DefaultFileSize)
	options.Logger = cmp.Or(options.Logger, slog.Default())
	return &Compactor{archive: archive, options: options}
}

// Run commits manifests until it has consumed the batches that were there at its start, or until ctx's deadline is near.
func (c *Compactor) Run(ctx context.Context) (result Result, err error) {
	if err := c.refresh(ctx); err != nil {
		return result, err
	}
	newest, err := store.Batches.Newest(ctx, c.archive, c.catalog.Head.Number)
	for pacer := pace.New(ctx); err == nil && !result.CaughtUp && pacer.Next(); {
		known := c.catalog.Number
		if result.CaughtUp, err = c.step(ctx, pacer, newest, &result); err != nil {
			c.catalog = nil
			c.sweptAt = time.Time{}
			// Whatever went wrong is no matter if another compactor has done the step.
			if c.refresh(ctx) == nil && c.catalog.Number > known {
				err = nil
			}
		}
	}
	if err == nil && result.CaughtUp {
		err = c.sweep(ctx)
	} else if err == nil {
		result.Lag, err = lag.Compact(ctx, c.archive, c.catalog.Head)
	}
	return result, err
}

// refresh learns the newest seal and then the newest manifest, in that order so that the first is never ahead.
func (c *Compactor) refresh(ctx context.Context) error {
	seal, err := manifests.NewestSeal(ctx, c.archive, c.sealed)
	if err != nil {
		return err
	}
	var known int64
	if c.catalog != nil {
		known = c.catalog.Number
	}
	newest, err := store.Manifests.Newest(ctx, c.archive, known)
	if err == nil && (c.catalog == nil || newest > known) {
		c.catalog, err = manifests.OpenAt(ctx, c.archive, newest)
	}
	if err != nil || seal == nil {
		return err
	}
	sealed, err := manifests.Read(ctx, c.archive, seal.Manifest)
	if err != nil {
		return err
	}
	if sealed.SHA256 != seal.ManifestSHA256 {
		return store.Damaged(store.Manifests.Key(seal.Manifest), store.ErrAltered)
	}
	c.sealed = seal.Manifest
	return nil
}

// step commits at most one manifest. It reports whether nothing is left to do.
func (c *Compactor) step(ctx context.Context, pacer *pace.Pacer, newest int64, result *Result) (done bool, err error) {
	builder, err := history.NewBuilder(c.catalog, c.archive, c.archive)
	if err != nil {
		return false, err
	}
	m := builder.Manifest
	if err := c.expire(ctx, m, result); err != nil {
		return false, err
	}
	if err := c.moveHorizons(ctx, m); err != nil {
		return false, err
	}
	// An erasure that is stuck must not keep new batches waiting. Only rewriting needs its request.
	rule, stuck := removal.Read(ctx, c.archive, c.catalog)
	mayRewrite := stuck == nil
	if mayRewrite {
		optional, cancel := pacer.Optional(ctx)
		defer cancel()
		if result.ErasureWaitsFor, stuck = c.erase(optional, m, rule); stuck != nil && optional.Err() != nil {
			result.ErasureWaitsFor = "the next run"
			stuck = nil
		}
	}
	if err := builder.Consume(ctx, newest, pacer.Early); err != nil {
		return false, err
	}
	// Merging waits for the backlog, since fresh changes matter more than tidy files.
	if c.catalog.Head.Number+int64(len(m.Batches)) >= newest && mayRewrite {
		if done, err = c.merge(ctx, builder, pacer, rule); err != nil {
			return false, err
		}
	}
	if len(m.Batches)+len(m.Removed)+len(m.Purge)+len(m.Horizons) == 0 && m.Floor+m.Cleared == 0 && m.Erasure == nil {
		return done, stuck
	}

	firstSeq := c.catalog.Head.LastSeq
	// Applying it first keeps a manifest that breaks the rules out of the log.
	if _, err = m.Encode(); err == nil {
		err = c.catalog.Apply(m)
	}
	if err != nil {
		return false, problem.New(
			"report this as a bug; the batches are kept",
			fmt.Errorf("build manifest %d: %w", m.Number, err),
		)
	}
	if err := m.Commit(ctx, c.archive); err != nil {
		return false, err
	}
	result.Manifests++
	result.Batches += len(m.Batches)
	result.Changes += c.catalog.Head.LastSeq - firstSeq
	result.FilesAdded += len(m.Added)
	result.FilesMerged += len(m.Removed)
	c.options.Logger.Debug(
		"manifest committed",
		"manifest",
		m.Number,
		"batches",
		len(m.Batches),
		"added",
		len(m.Added),
		"removed",
		len(m.Removed),
	)
	// What this manifest has set in motion goes on in the next.
	settled := stuck == nil && m.Erasure == nil && len(m.Horizons) == 0 && result.ErasureWaitsFor == ""
	return done && settled && len(c.plannedMerges(rule)) == 0, nil
}
