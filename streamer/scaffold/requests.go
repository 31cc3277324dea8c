package scaffold

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/streamer"
)

// ServeRequests passes the copies that each pending request asks for to accept, on the loop.
// A request is deleted only once the batch that records it is durable. Failures are logged: the request stays,
// and is tried again at the next call.
func (l *Loop) ServeRequests(
	ctx context.Context,
	archive streamer.Archive,
	logger *slog.Logger,
	accept func([]request.Copy),
) {
	l.serving.Lock()
	defer l.serving.Unlock()

	err := archive.Serve(ctx, func(r request.Request) error {
		return l.Call(ctx, func() error {
			accept(r.Copies)
			l.log.Complete()
			// An erasure sends a request with no copies just for this, so that it can delete the older batches.
			l.log.Rebase()
			return l.Flush()
		})
	})
	if err != nil && ctx.Err() == nil {
		logger.Warn("a request for a copy could not be taken", "error", err)
	}
}

// basesPerRetention is how many copies a table with a retention period gets in that time.
// Its history is kept for up to one such part of the period longer.
const basesPerRetention = 4

// BaseIsDue reports whether a table needs a new copy, so that its older changes can expire.
// Churned is when a row was first updated or deleted since the last such copy, in microseconds, or 0 if none was.
// FormerRetention is the period that the table had under an earlier name. Its changes from then are its successor's
// past, and need one more copy to expire.
func BaseIsDue(table *change.Table, churned, formerRetention int64) bool {
	retention := cmp.Or(table.RetentionMillis, formerRetention)
	if churned == 0 || retention == 0 {
		return false
	}
	return time.Since(time.UnixMicro(churned)).Milliseconds() >= retention/basesPerRetention
}

// ChurnedLongAgo is a time of churn that makes a copy due at once, for a table that has just got a retention period.
const ChurnedLongAgo = 1
