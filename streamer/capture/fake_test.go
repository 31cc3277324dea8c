package capture

import (
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mask"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/streamer"
	"github.com/waltrail/waltrail/streamer/streamertest"
)

var (
	orders = change.Name{Schema: "shop", Name: "orders"}
	items  = change.Name{Schema: "shop", Name: "items"}
	notes  = change.Name{Schema: "shop", Name: "notes"}
)

// layoutOf returns a table of text columns, of which the first is the key.
func layoutOf(name change.Name, columns ...string) Layout {
	layout := Layout{Name: name, Key: columns[:1], FullBefore: true}
	for _, column := range columns {
		layout.Columns = append(layout.Columns, change.Column{Name: column, Type: change.Type{Kind: change.String}})
	}
	return layout
}

func rowOf(values ...string) change.Row {
	var row change.Row
	for _, value := range values {
		row = append(row, change.Text([]byte(value)))
	}
	return row
}

// script is a Follower that runs a function. Its position is a number, which the function's actions set.
type script struct {
	follow   func(context.Context) error
	position int
}

func (f *script) Follow(ctx context.Context) error { return f.follow(ctx) }

func (f *script) Position() json.RawMessage { return json.RawMessage(strconv.Itoa(f.position)) }

// fakeSource is a streamer.Source around a capture Source.
type fakeSource struct {
	streamertest.Source
	capture *Source
}

func (s fakeSource) Start(ctx context.Context) (streamer.Position, error) {
	return s.capture.Begin(ctx, streamertest.StartLSN, time.Unix(0, 0), json.RawMessage("0"))
}

// newSource returns a source with rules, as in the "tables" setting. The database may be nil.
func newSource(t *testing.T, database Database, rules string) *Source {
	keys, err := mask.NewKeyring(strings.Repeat("k", 32), "")
	require.NoError(t, err)
	options := streamer.SourceOptions{Logger: streamertest.Logger, CopyWorkers: 1, Keys: keys}.WithDefaults()
	if rules != "" {
		require.NoError(t, options.Tables.Set(rules))
	}
	filter, _ := options.NewSelection()
	return &Source{SourceOptions: options, Filter: filter, Dialect: change.MySQL, Database: database}
}

// streamOnce runs one session with Once, in which follow plays the follower, and returns the session's error.
func streamOnce(t *testing.T, source *Source, s store.Store, follow func(context.Context, *Session, *script) error) error {
	source.Resume = func(_ context.Context, session *Session, position json.RawMessage) (Follower, error) {
		f := &script{}
		f.follow = func(ctx context.Context) error { return follow(ctx, session, f) }
		return f, json.Unmarshal(position, &f.position)
	}
	var failure error
	fake := fakeSource{capture: source}
	fake.StreamFunc = func(ctx context.Context, archive streamer.Archive) error {
		failure = source.Stream(ctx, archive)
		return nil
	}
	require.NoError(t, streamer.Run(t.Context(), fake, s, streamer.Options{Once: true, Logger: streamertest.Logger}))
	return failure
}

// idle is a follower of a source on which nothing happens.
func idle(ctx context.Context, _ *Session, _ *script) error {
	<-ctx.Done()
	return ctx.Err()
}

// fakeDatabase has one table, whose rows are in key order. Split makes a range of every two rows.
type fakeDatabase struct {
	Database
	layout Layout
	rows   [][]string
	// beforeRead, if set, can fail the read of a range.
	beforeRead func(ctx context.Context, from request.Key) error
}

func (d *fakeDatabase) ListTables(context.Context) (TableList, error) {
	return TableList{Tables: []Layout{d.layout}}, nil
}

func (d *fakeDatabase) Visibility(context.Context) (VisibilityWindow, error) {
	return fakeView{}.Visibility(), nil
}

func (d *fakeDatabase) rowsAfter(key request.Key) [][]string {
	return slices.DeleteFunc(slices.Clone(d.rows), func(row []string) bool {
		return key != nil && row[0] <= string(key[0])
	})
}

func (d *fakeDatabase) Split(_ context.Context, _ *Layout, after request.Key, _ int64) (request.Key, error) {
	rest := d.rowsAfter(after)
	if len(rest) <= 2 {
		return nil, nil
	}
	return request.Key{[]byte(rest[1][0])}, nil
}

func (d *fakeDatabase) Read(ctx context.Context, _ *Layout, from, to request.Key, visit func(change.Row) error) error {
	if d.beforeRead != nil {
		if err := d.beforeRead(ctx, from); err != nil {
			return err
		}
	}
	for _, row := range d.rowsAfter(from) {
		if to != nil && row[0] > string(to[0]) {
			break
		}
		if err := visit(rowOf(row...)); err != nil {
			return err
		}
	}
	return nil
}

func (d *fakeDatabase) Freeze(context.Context, *Layout) (View, error) {
	return fakeView{database: d}, nil
}

type fakeView struct{ database *fakeDatabase }

func (fakeView) Visibility() VisibilityWindow {
	return VisibilityWindow{Visible: streamertest.StartLSN, End: streamertest.StartLSN}
}

func (v fakeView) Read(ctx context.Context, table *Layout, _ float64, visit func(change.Row) error) error {
	return v.database.Read(ctx, table, nil, nil, visit)
}

func (fakeView) Close() {}
