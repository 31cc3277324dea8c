package capture

import (
	"context"
	"slices"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/streamer"
)

// basesPerRetention is how many copies a table with a retention gets in that time. History is kept for one such part longer.
const basesPerRetention = 4

// BaseIsDue reports whether a table needs a copy behind which its past can expire. Churned is as in Table.
func BaseIsDue(table *change.Table, churned int64) bool {
	return churned != 0 && table.RetentionMillis != 0 &&
		time.Since(time.UnixMicro(churned)).Milliseconds() >= table.RetentionMillis/basesPerRetention
}

func (s *Session) serve(ctx context.Context, archive streamer.Archive) {
	s.serving.Lock()
	defer s.serving.Unlock()
	_ = s.call(ctx, func() error { s.renewBases(); return nil }) // it fails only with ctx
	err := archive.Serve(ctx, func(r request.Request) error {
		return s.call(ctx, func() error {
			for _, wish := range r.Copies {
				s.accept(wish)
			}
			s.log.Complete()
			s.log.Rebase()
			return s.log.Flush(s.position())
		})
	})
	if err != nil && ctx.Err() == nil {
		s.Logger.Warn("a request for a copy could not be taken", "error", err)
	}
}

func (s *Session) accept(wish request.Copy) {
	tables := s.Captured()
	i := slices.IndexFunc(tables, func(t *Table) bool { return t.ID == wish.Table })
	if i < 0 {
		s.Logger.Warn("a copy was requested of a table that is not captured", "table_id", wish.Table)
		return
	}
	switch t := tables[i]; {
	case s.Database != nil && wish.Differs:
		s.stale(t, change.Marker{What: "copy requested", Requested: true, Stale: StaleDiffers})
	case s.Database != nil:
		s.emit(change.Schema, t.Described, change.Marker{What: "copy requested", Requested: true})
		s.owe(t, false)
	case t.Stale:
		s.Logger.Warn(
			"a stale table starts again with no rows",
			"table",
			t.Layout.Name.String(),
			"next",
			"have the connector take a snapshot of it",
		)
		s.emit(change.Schema, t.Described, change.Marker{What: "start again", Empty: true})
		t.Owed = false
		t.Stale = false
		s.save(t)
	default:
		s.Logger.Warn(
			"this source cannot copy a table",
			"table",
			t.Layout.Name.String(),
			"next",
			"have the connector take a snapshot of it",
		)
	}
}

// renewBases asks for the copies behind which a table's past can expire.
func (s *Session) renewBases() {
	for _, t := range s.Captured() {
		if s.Database != nil && !t.Owed && BaseIsDue(t.Described, t.Churned) {
			s.emit(change.Schema, t.Described, change.Marker{What: "copy for retention", Requested: true})
			t.Churned = 0
			s.owe(t, false)
		}
	}
}
