package streamer

import (
	"context"
	"errors"

	"github.com/waltrail/waltrail/internal/change"
)

// Snapshot is a source's rows at one position, to compare an archive with.
type Snapshot interface {
	// LSN is the position: the snapshot has the transactions that committed before it.
	LSN() int64
	// SinceLSN is below LSN if the snapshot may lack some of the transactions from there on.
	SinceLSN() int64
	// Tables returns the schemas of the tables that hold captured rows. They have no table or schema ids.
	Tables() []*change.Table
	// Read visits about a share, from 0 to 1, of the rows of one of Tables.
	// If the caller has set the table's Omitted or Filter, it may leave out those values and rows.
	Read(ctx context.Context, table *change.Table, share float64, visit func(change.Row) error) error
	// Reached reports whether an archive that ends at a position has all that the snapshot has.
	// If not, it asks the streamer to cut a batch soon, where the source has a way to.
	Reached(ctx context.Context, end Position) (bool, error)
	// Close may be called more than once.
	Close()
}

// Documents is a Snapshot whose tables have whichever columns the archive has taken out of their documents.
type Documents interface {
	Snapshot
	// Shape gives one of Tables the columns of its table schema in the archive.
	Shape(table, archived *change.Table)
}

// ErrOutdated means that a table can only be read from a newer snapshot.
var ErrOutdated = errors.New("it was altered or locked after the snapshot was taken")
