package changefeed

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/functions/forward/checkpoint"
	"github.com/waltrail/waltrail/functions/forward/historycache"
	"github.com/waltrail/waltrail/functions/forward/routing"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/debezium"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/internal/testenv/storetest"
	"github.com/waltrail/waltrail/parquet/batchtest"
)

var row = batchtest.Row

// recording is an Output that keeps what it gets, and applies it as a sink would.
type recording struct {
	// items are written as "op table before>after", and numbered are the same with their seq and step.
	items    []string
	numbered []string
	reports  []report
	// rows has each row's values by its table and id.
	rows map[string]string
	// misfits lists the items that come out of order, or do not fit the rows.
	misfits           []string
	lastSeq, lastStep int64
}

// report is a position, and the number of items before it.
type report struct {
	position checkpoint.Position
	items    int
}

func text(values change.Row) string { return strings.Join(batchtest.Texts(values), ",") }

func (r *recording) Take(_ context.Context, item Item) error {
	table := item.Table.RootTable().Name.Name
	line := fmt.Sprintf("%c %s", item.Op, table)
	if len(item.Before) > 0 || len(item.After) > 0 {
		line += " " + text(item.Before) + ">" + text(item.After)
	}
	r.items = append(r.items, line)
	r.numbered = append(r.numbered, fmt.Sprintf("%d.%d %s", item.Seq, item.Step, line))

	fits := item.Seq > r.lastSeq || item.Seq == r.lastSeq && item.Step > r.lastStep
	r.lastSeq = item.Seq
	r.lastStep = item.Step
	if len(item.Before) > 0 {
		key := table + "/" + string(item.Before[0].Text)
		fits = fits && r.rows[key] != ""
		delete(r.rows, key)
	}
	if len(item.After) > 0 {
		r.rows[table+"/"+string(item.After[0].Text)] = text(item.After)
	}
	if !fits {
		r.misfits = append(r.misfits, line)
	}
	return nil
}

func (r *recording) Reach(_ context.Context, position checkpoint.Position) error {
	r.reports = append(r.reports, report{position: position, items: len(r.items)})
	return nil
}

// fixture is an archive, and the feed of a sink that gets truncates as deletes.
type fixture struct {
	*batchtest.Archive
	t        *testing.T
	settings routing.Settings
	feed     *Feed
}

func newFixture(t *testing.T) *fixture {
	archive := batchtest.New(t, storetest.NewMemory())
	history := historycache.New(archive.Store)
	t.Cleanup(history.Close)
	return &fixture{
		Archive: archive,
		t:       t,
		feed:    New(archive.Store, history, slog.New(slog.DiscardHandler)),
		settings: routing.Settings{
			Encoding:  debezium.Options{Format: debezium.Envelope},
			Truncates: routing.TruncateAsDeletes,
		},
	}
}

// read returns what follows a position, up to the newest batch.
func (f *fixture) read(from checkpoint.Position) *recording {
	f.t.Helper()
	newest, err := store.Batches.Newest(f.t.Context(), f.Store, 0)
	require.NoError(f.t, err)

	output := &recording{rows: map[string]string{}}
	router := routing.New(f.settings, "shop", f.feed.history, f.feed.logger)
	span := Range{From: from, LastBatch: newest, LastSeq: math.MaxInt64}
	require.NoError(f.t, f.feed.Read(f.t.Context(), span, router, output))
	return output
}

func (f *fixture) gap() {
	f.Mark(change.Change{Op: change.Gap}, change.Marker{Stale: "the slot was lost"})
}

// addUncopied records a table that has rows from before the capture.
func (f *fixture) addUncopied(id int64, name string) *change.Table {
	return f.Alter(batchtest.Table(id, name, "note"), change.Marker{Stale: "it has not been copied yet"})
}
