package streamer

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/sync/errgroup"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/health/vitals"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/parquet"
)

// Defaults of Options.
const (
	DefaultFlushInterval = 5 * time.Second
	DefaultBatchSize     = 16 << 20
)

const (
	// stopGrace is how long uploads go on after a stop. Container platforms kill after 30 s.
	stopGrace = 25 * time.Second
	// oncePatience is how long a run with Once retries while it makes no progress.
	oncePatience = 5 * time.Minute
)

// StaleTableError is the error of a run with Once that has archived everything but a table that it cannot copy.
type StaleTableError struct{ Cause error }

func (e StaleTableError) Error() string { return e.Cause.Error() }
func (e StaleTableError) Unwrap() error { return e.Cause }

// Options tune Run. Zero values mean the defaults.
type Options struct {
	// FlushInterval is the longest that a change waits for its batch.
	FlushInterval time.Duration
	// BatchSize is in bytes before compression.
	BatchSize int64
	// Once stops when the source has caught up.
	Once   bool
	Logger *slog.Logger
	// Vitals is kept up to date.
	Vitals *vitals.Stream
}

func (o *Options) applyDefaults() {
	o.FlushInterval = cmp.Or(o.FlushInterval, DefaultFlushInterval)
	o.BatchSize = cmp.Or(o.BatchSize, DefaultBatchSize)
	o.Logger = cmp.Or(o.Logger, slog.Default())
	o.Vitals = cmp.Or(o.Vitals, vitals.New())
}

// Run streams source into the archive, and reconnects after failures, until ctx ends.
// A failure before the first connection is returned at once, since it is most likely a wrong setting.
func Run(ctx context.Context, source Source, archive store.Store, options Options) error {
	options.applyDefaults()
	s := &streamer{source: source, store: archive, Options: options, taken: map[string]bool{}}

	// Uploads outlast ctx by stopGrace, so that a stop can commit the last batch.
	uploads, abandonUploads := context.WithCancel(context.WithoutCancel(ctx))
	defer abandonUploads()
	unregister := context.AfterFunc(ctx, func() { time.AfterFunc(stopGrace, abandonUploads) })
	defer unregister()

	pause := newBackOff()
	connected := false
	lastProgress := time.Now()
	for {
		log, err := s.session(ctx, uploads)
		connected = connected || log != nil
		if s.wasRebased(ctx, log, err) {
			s.Logger.Info("an erasure has added a batch, so streaming resumes behind that")
			continue
		}
		if err != nil {
			s.Vitals.Disconnected(err)
		}
		if log != nil && log.committed.Load() {
			pause.Reset()
			lastProgress = time.Now()
		}

		stoppedWhileConnecting := log == nil && ctx.Err() != nil
		outOfPatience := s.Once && time.Since(lastProgress) > oncePatience
		switch {
		case err == nil, stoppedWhileConnecting:
			return nil
		case uploads.Err() != nil:
			return problem.Newf("the source still has those changes, so start again",
				"the last batch could not be uploaded within %s", stopGrace)
		case problem.IsPermanent(err), !connected, outOfPatience:
			return err
		case ctx.Err() != nil:
			return nil
		}

		wait := pause.NextBackOff()
		s.Logger.Warn("streaming was interrupted", "error", err, "retry_in", wait.Round(time.Millisecond))
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return nil
		}
	}
}

func newBackOff() *backoff.ExponentialBackOff {
	pause := backoff.NewExponentialBackOff()
	pause.InitialInterval = 100 * time.Millisecond
	pause.MaxInterval = 15 * time.Second
	return pause
}

// streamer is what Run keeps from one connection to the next.
type streamer struct {
	Options
	source Source
	store  store.Store
	// probed means that the store has shown that it honours conditional writes.
	probed bool
	// taken has the keys of requests that were accepted but could not be deleted, so that none is accepted twice.
	taken map[string]bool
}

// session streams over one connection. The log is nil if it never got that far.
func (s *streamer) session(ctx, uploads context.Context) (*Log, error) {
	identity, err := s.source.Identify(ctx)
	if err != nil {
		return nil, err
	}
	head, err := s.findHead(ctx, identity)
	if err != nil {
		return nil, err
	}
	if err := s.checkSource(head, identity); err != nil {
		return nil, err
	}

	var log *Log
	open := func(ctx context.Context) (*Log, error) {
		var err error
		log, err = openLog(ctx, uploads, s.store, head, identity, s.Options)
		if err == nil {
			head = nil // it holds its whole file, which may be large
			s.Vitals.Connected()
		}
		return log, err
	}
	readEntries := func(ctx context.Context) (map[string]json.RawMessage, error) {
		state, err := readState(ctx, s.store, head)
		if err != nil {
			return nil, err
		}
		return state.entries, nil
	}
	err = s.source.Stream(ctx, Archive{
		ID:              head.Archive,
		Store:           s.store,
		Once:            s.Once,
		Vitals:          s.Vitals,
		Serve:           s.serve,
		RequestInterval: min(12*s.FlushInterval, time.Minute),
		ReadState:       readEntries,
		Open:            open,
	})
	if log != nil {
		log.close()
	}
	return log, err
}

// wasRebased reports whether a session ended only because Rebase took its next batch's number. The newest batch then
// has the whole state, and is empty and no further in the source than the session was.
func (s *streamer) wasRebased(ctx context.Context, log *Log, cause error) bool {
	if log == nil || !errors.Is(cause, store.ErrConflict) {
		return false
	}
	head, err := readHead(ctx, s.store, 0)
	if err != nil || head == nil {
		return false
	}
	return head.StateBase == head.Number && head.LastSeq < head.FirstSeq && head.EndLSN == log.Durable()
}

// findHead returns the newest batch, and starts the archive if it has none. The first call also tests the store.
func (s *streamer) findHead(ctx context.Context, identity change.Identity) (*parquet.Batch, error) {
	var probe errgroup.Group
	if !s.probed {
		probe.Go(func() error { return store.PrepareArchive(ctx, s.store) })
	}
	head, readErr := readHead(ctx, s.store, 0)
	if err := probe.Wait(); err != nil {
		return nil, err
	}
	s.probed = true

	if readErr != nil {
		return nil, readErr
	}
	if head == nil {
		return s.startArchive(ctx, identity)
	}
	return head, nil
}

// checkSource refuses a database that may not continue the archive. One of the same name on another server may,
// after a gap, unless the archive has already moved away from that server.
func (s *streamer) checkSource(head *parquet.Batch, identity change.Identity) error {
	switch {
	case head.Source.Same(identity):
		return nil
	case head.Source.Kind != identity.Kind || head.Source.Name != identity.Name:
		return problem.Newf("give this database an archive of its own, or correct --source",
			"the archive at %s belongs to another database: %s %q (%s), not %q (%s)",
			s.store.Location(""), head.Source.Kind, head.Source.Name, head.Source.ID, identity.Name, identity.ID)
	case slices.Contains(head.Former, identity.ID):
		return problem.Newf(
			"correct --source, and run `waltrail teardown` on this server; to move back to it, use `waltrail handover`",
			"the archive at %s has moved on from this server (%s) to another (%s)",
			s.store.Location(""), identity.ID, head.Source.ID)
	}
	return nil
}

// serve implements Archive.Serve. A request that cannot be read or deleted does not hold up the others.
func (s *streamer) serve(ctx context.Context, take func(request.Request) error) error {
	pending, failed := request.Pending(ctx, s.store)
	for _, r := range pending {
		if !s.taken[r.Object] {
			if err := take(r); err != nil {
				return err
			}
		}
		if err := s.store.Delete(ctx, r.Object); err != nil {
			s.taken[r.Object] = true
			failed = err
		} else {
			delete(s.taken, r.Object)
		}
	}
	return failed
}

// startArchive commits the first batch. It is empty, and fixes the archive's id and where it begins.
func (s *streamer) startArchive(ctx context.Context, identity change.Identity) (*parquet.Batch, error) {
	start, err := s.source.Start(ctx)
	if err != nil {
		// A second streamer may have started this archive meanwhile, and claimed the source for it.
		if head, _ := readHead(ctx, s.store, 0); head != nil {
			return head, nil
		}
		return nil, err
	}
	footer := parquet.BatchFooter{
		Archive:      strings.ToLower(rand.Text()),
		Number:       1,
		Created:      time.Now().UTC(),
		Source:       identity,
		Epoch:        1,
		StartLSN:     start.LSN,
		EndLSN:       start.LSN,
		FirstSeq:     1,
		CompleteTime: start.Time,
		Checkpoint:   start.Checkpoint,
		StateBase:    1,
	}
	var file bytes.Buffer
	if err := parquet.NewBatchWriter().Finish(&file, footer, nil); err != nil {
		return nil, err
	}
	if err := commitBatch(ctx, s.store, footer, file.Bytes()); err != nil && !errors.Is(err, store.ErrConflict) {
		return nil, err
	}
	return parquet.ReadBatch(ctx, s.store, 1)
}
