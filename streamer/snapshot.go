package streamer

import (
	"context"
	"errors"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
)

// Snapshot is a source's rows at one exact position, to compare an archive with.
type Snapshot interface {
	// LSN is the position: the snapshot has the transactions that committed before it.
	LSN() int64
	// SinceLSN is below LSN if the snapshot may lack some of the transactions from there on.
	SinceLSN() int64
	// Tables describes those that hold captured rows. The descriptions have no ids.
	Tables() []*change.Table
	// Read visits about a share, from 0 to 1, of the rows of one of Tables.
	Read(ctx context.Context, table *change.Table, share float64, visit func(change.Row) error) error
	// Reached reports whether an archive that ends at a position has all that the snapshot has. If not, it hurries the streamer.
	Reached(ctx context.Context, end Position) (bool, error)
	// Close may be called more than once.
	Close()
}

// Documents is a Snapshot whose tables have whichever columns the archive has taken out of their documents.
type Documents interface {
	Snapshot
	// Shape gives one of Tables the columns of its description in the archive.
	Shape(table, archived *change.Table)
}

// ErrOutdated means that a table can only be read from a newer snapshot.
var ErrOutdated = errors.New("it was altered or locked after the snapshot was taken")

// Proof compares a snapshot with an archive that ends at a position. It returns the marker to record: a gap's, if that has Stale.
type Proof func(snapshot Snapshot, end Position) (change.Marker, error)

// Successor is a source that can continue the archive of another server.
type Successor interface {
	Source
	// TakeOver sets up capture, has a snapshot proved, and starts a new epoch at that snapshot.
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
	switch {
	case err != nil:
		return err
	case head == nil:
		return problem.Newf("start it with `waltrail run`", "the archive at %s is empty", archive.Location(""))
	case head.Source.Kind != identity.Kind || head.Source.Name != identity.Name:
		return problem.Newf(
			"give the new database the same name, which the warehouse's names depend on",
			"the archive is of %s database %q, not %q",
			head.Source.Kind,
			head.Source.Name,
			identity.Name,
		)
	case head.CompleteSeq != head.LastSeq:
		return problem.Newf(
			"give --previous, or run `waltrail stream --once` on the old server",
			"the archive ends inside a transaction",
		)
	}
	var log *Log
	err = source.TakeOver(
		ctx,
		Archive{ID: head.Archive, Vitals: options.Vitals, Open: func(ctx context.Context) (_ *Log, err error) {
			log, err = openLog(ctx, ctx, archive, head, identity, options)
			return log, err
		}},
		prove,
	)
	if log != nil {
		log.close()
	}
	if errors.Is(err, store.ErrConflict) {
		return problem.New("stop the streamer on the old server, and hand over again", err)
	}
	return err
}
