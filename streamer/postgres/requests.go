package postgres

import (
	"context"
	"slices"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/pace"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/streamer"
	"github.com/waltrail/waltrail/streamer/capture"
)

// hurryToken, sent through the WAL, makes the streamer look at its requests and the catalog, and cut a batch.
const hurryToken = "hurry"

// hurryPause bounds the batches that hurrying can cause.
const hurryPause = 500 * time.Millisecond

// Hurry makes a streamer that runs elsewhere look at its requests now.
func (s *Source) Hurry(ctx context.Context) error { return s.emitToken(ctx, hurryToken) }

func (s *session) keepServing(ctx context.Context, archive streamer.Archive) {
	for pace.Sleep(ctx, hurryPause) == nil {
		select {
		case <-s.wantHurry:
			if _, err := s.refresh(ctx, true); err == nil {
				// The loop learns of a failure from the log.
				_ = s.call(ctx, func() { _ = s.log.Cut(s.position()) })
			}
		case <-time.After(archive.RequestInterval):
		case <-ctx.Done():
			return
		}
		s.serveRequests(ctx, archive)
	}
}

func (s *session) serveRequests(ctx context.Context, archive streamer.Archive) {
	s.serving.Lock()
	defer s.serving.Unlock()
	err := archive.Serve(ctx, func(r request.Request) (err error) {
		if stopped := s.call(ctx, func() {
			s.tracker.accept(r.Copies)
			s.log.Complete()
			s.log.Rebase()
			err = s.log.Flush(s.position())
		}); stopped != nil {
			return stopped
		}
		return err
	})
	if err != nil && ctx.Err() == nil {
		s.logger.Warn("a request for a copy could not be taken", "error", err)
	}
}

// accept notes the copies as owed. A table stays usable meanwhile, unless all of it is in doubt.
func (t *tracker) accept(copies []request.Copy) {
	oids := map[int64]uint32{}
	for oid, e := range t.entries {
		oids[e.ID] = oid
	}
	for _, wish := range copies {
		e := t.entries[oids[wish.Table]]
		if !e.captured() || e.Table.Partitioned {
			t.source.logger.Warn("a copy was requested of a table that is not captured", "table_id", wish.Table)
			continue
		}
		byKey := len(wish.Keys) > 0 && len(e.Repair)+len(wish.Keys) <= request.MaxKeys && e.Facts != nil && newKeyOrder(e.Facts, e.Table) != nil &&
			slices.Equal(wish.KeyColumns, e.Table.Key) &&
			!slices.ContainsFunc(wish.Keys, func(key request.Key) bool { return len(key) != len(e.Table.Key) })
		if byKey {
			t.emit(change.Schema, e.Table, change.Marker{What: "repair requested", Requested: true})
			e.Repair = append(slices.Clip(e.Repair), wish.Keys...)
			t.wantCopy.Raise()
		} else {
			marker := change.Marker{What: "copy requested", Requested: true}
			if wish.Differs {
				marker.Stale = capture.StaleDiffers
			}
			t.emit(change.Schema, e.Table, marker)
			t.owe(e)
		}
		t.save(oids[wish.Table])
	}
}

// renewBases asks for the copies behind which a table's past can expire.
func (t *tracker) renewBases() {
	for _, oid := range t.oids() {
		e := t.entries[oid]
		if !e.captured() || e.owed() || !capture.BaseIsDue(e.Table, e.Churned) {
			continue
		}
		t.emit(change.Schema, e.Table, change.Marker{What: "copy for retention", Requested: true})
		t.owe(e)
		e.Churned = 0
		t.save(oid)
	}
}
