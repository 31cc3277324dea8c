// Package streamertest gives the unit tests of sources a real streamer.Log with no database behind it.
// Its main type is Source.
package streamertest

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/streamer"
)

// Identity is that of a Source unless it is given another.
var Identity = change.Identity{Kind: "postgres", ID: "1", Name: "shop"}

// Logger discards everything.
var Logger = slog.New(slog.DiscardHandler)

// StartLSN is where a Source's archive begins.
const StartLSN = 100

// Source is a streamer.Source whose Stream is a function.
type Source struct {
	Identity   change.Identity
	StreamFunc func(ctx context.Context, archive streamer.Archive) error
}

// Identify implements streamer.Source.
func (s Source) Identify(context.Context) (change.Identity, error) {
	return cmp.Or(s.Identity, Identity), nil
}

// Start implements streamer.Source.
func (Source) Start(context.Context) (streamer.Position, error) { return At(StartLSN), nil }

// Stream implements streamer.Source.
func (s Source) Stream(ctx context.Context, archive streamer.Archive) error {
	return s.StreamFunc(ctx, archive)
}

// Close implements streamer.Source.
func (Source) Close() {}

// At returns a position with an empty checkpoint.
func At(lsn int64) streamer.Position {
	return streamer.Position{LSN: lsn, Time: time.Unix(lsn, 0).UTC(), Checkpoint: json.RawMessage("{}")}
}

// WithLog opens the log of an archive, which is started if the store is empty, and closes it when use returns.
func WithLog(t *testing.T, s store.Store, options streamer.Options, use func(*streamer.Log, streamer.Archive)) {
	t.Helper()
	stream := func(ctx context.Context, archive streamer.Archive) error {
		log, err := archive.Open(ctx)
		if err != nil {
			return err
		}
		use(log, archive)
		return nil
	}
	options.Logger = Logger
	require.NoError(t, streamer.Run(t.Context(), Source{StreamFunc: stream}, s, options))
}

// WithFakeClock is synctest.Test for a test that writes batches. The test must not call Changes.
//
// The zstd encoder and decoders are shared by the whole process, and their channels would belong to the first bubble
// that used them. So the encoder is started outside, and decoding is left until afterwards.
func WithFakeClock(t *testing.T, test func(*testing.T)) {
	t.Helper()
	writer := parquet.NewBatchWriter()
	require.NoError(t, writer.Append(&change.Change{Seq: 1, Op: change.Message}))
	require.NoError(t, writer.Finish(new(bytes.Buffer), parquet.BatchFooter{}, nil))
	synctest.Test(t, test)
}

// Batches returns all of an archive's batches.
func Batches(t *testing.T, s store.Store) []*parquet.Batch {
	t.Helper()
	newest, err := store.Batches.Newest(t.Context(), s, 0)
	require.NoError(t, err)
	var batches []*parquet.Batch
	for number := int64(1); number <= newest; number++ {
		batch, err := parquet.ReadBatch(t.Context(), s, number)
		require.NoError(t, err)
		batches = append(batches, batch)
	}
	return batches
}

// Change is an archived change in a form that is easy to compare.
type Change struct {
	Seq   int64
	Op    change.Op
	Table *change.Table
	// Before and After have the rows' values between commas, with "null" for NULL and "-" for one that is absent.
	Before, After string
	// Marker is set for the operations that are markers.
	Marker change.Marker
}

// Changes returns all of an archive's changes.
func Changes(t *testing.T, s store.Store) []Change {
	t.Helper()
	var changes []Change
	collect := func(c *change.Change) (err error) {
		found := Change{Seq: c.Seq, Op: c.Op, Table: c.Table, Before: spell(c.Before), After: spell(c.After)}
		switch c.Op {
		case change.Schema, change.CopyBegin, change.CopyEnd, change.Gap, change.Handover:
			found.Marker, err = change.ParseMarker(c.Details)
		}
		changes = append(changes, found)
		return err
	}
	for _, batch := range Batches(t, s) {
		require.NoError(t, batch.Scan(collect))
	}
	return changes
}

// Ops returns the changes' operations, a letter each.
func Ops(changes []Change) string {
	var ops []byte
	for _, c := range changes {
		ops = append(ops, byte(c.Op))
	}
	return string(ops)
}

func spell(row change.Row) string {
	var values []string
	for _, value := range row {
		switch value.Presence {
		case change.Absent:
			values = append(values, "-")
		case change.Null:
			values = append(values, "null")
		default:
			values = append(values, string(value.Text))
		}
	}
	return strings.Join(values, ",")
}
