package streamer

import (
	"context"
	"errors"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
)

// Proof compares a snapshot with an archive that ends at a position, and returns the marker to record.
// If that has Stale set, they differ, and a gap is recorded instead of a handover.
type Proof func(snapshot Snapshot, end Position) (change.Marker, error)

// Successor is a source that can continue the archive of another server.
type Successor interface {
	Source
	// TakeOver sets up capture, passes a snapshot to prove, and starts a new epoch at that snapshot.
	TakeOver(ctx context.Context, archive Archive, prove Proof) error
}

// Handover continues an archive on another server. No streamer may be running.
func Handover(ctx context.Context, source Successor, archive store.Store, options Options, prove Proof) error {
	options.Once = true
	options.applyDefaults()
	identity, err := source.Identify(ctx)
	if err != nil {
		return err
	}
	head, err := readHead(ctx, archive, 0)
	if err != nil {
		return err
	}

	switch {
	case head == nil:
		return problem.Newf("start it with `waltrail run`", "the archive at %s is empty", archive.Location(""))
	case head.Source.Kind != identity.Kind || head.Source.Name != identity.Name:
		return problem.Newf("give the new database the same name, which the warehouse's names depend on",
			"the archive is of %s database %q, not %q", head.Source.Kind, head.Source.Name, identity.Name)
	case head.CompleteSeq != head.LastSeq:
		return problem.Newf("give --previous, or run `waltrail stream --once` on the old server",
			"the archive ends inside a transaction")
	}

	var log *Log
	open := func(ctx context.Context) (*Log, error) {
		var err error
		log, err = openLog(ctx, ctx, archive, head, identity, options)
		return log, err
	}
	err = source.TakeOver(ctx, Archive{ID: head.Archive, Vitals: options.Vitals, Open: open}, prove)
	if log != nil {
		log.close()
	}
	if errors.Is(err, store.ErrConflict) {
		return problem.New("stop the streamer on the old server, and hand over again", err)
	}
	return err
}
