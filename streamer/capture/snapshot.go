package capture

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/pace"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/streamer"
)

// silence is how long an archive may lack changes and not grow, before its streamer counts as absent.
const silence = 20 * time.Second

// Comparison implements streamer.Snapshot.
type Comparison struct {
	source  *Source
	view    View
	tables  []*change.Table
	layouts map[*change.Table]*Layout
	// end is the archive's checkpoint, as it has been since moved.
	end      json.RawMessage
	moved    time.Time
	throttle pace.Throttle
	close    func()
}

// Snapshot opens a view of the captured tables.
func (source *Source) Snapshot(ctx context.Context) (streamer.Snapshot, error) {
	catalog, err := source.Database.Catalog(ctx)
	if err != nil {
		return nil, err
	}
	view, err := source.Database.Freeze(ctx, nil)
	if err != nil {
		return nil, err
	}
	c := &Comparison{
		source:   source,
		view:     view,
		layouts:  map[*change.Table]*Layout{},
		throttle: pace.NewThrottle(source.CopyRate),
		close:    sync.OnceFunc(view.Close),
	}
	for _, layout := range catalog.Tables {
		table := source.plain(&layout, func(name string) int32 { return int32(layout.Position(name)) + 1 })
		c.tables = append(c.tables, table)
		c.layouts[table] = &layout
	}
	return c, nil
}

// LSN implements streamer.Snapshot, as do the methods below.
func (c *Comparison) LSN() int64              { return c.view.Horizon().End }
func (c *Comparison) SinceLSN() int64         { return c.view.Horizon().Visible }
func (c *Comparison) Tables() []*change.Table { return c.tables }
func (c *Comparison) Close()                  { c.close() }

func (c *Comparison) Read(ctx context.Context, table *change.Table, share float64, visit func(change.Row) error) error {
	layout := *c.layouts[table]
	unpaid := 0
	layout.Columns = table.Columns
	return c.view.Read(ctx, &layout, share, func(row change.Row) (err error) {
		for _, value := range row {
			unpaid += len(value.Text) + 1
		}
		if unpaid >= 64<<10 {
			err = c.throttle.Take(ctx, unpaid)
			unpaid = 0
		}
		return cmp.Or(err, visit(row))
	})
}

func (c *Comparison) Reached(ctx context.Context, end streamer.Position) (bool, error) {
	var stored checkpoint
	if err := json.Unmarshal(end.Checkpoint, &stored); err != nil {
		return false, fmt.Errorf("read the checkpoint: %w", err)
	}
	if !bytes.Equal(c.end, end.Checkpoint) {
		c.end = end.Checkpoint
		c.moved = time.Now()
		// An idle streamer seldom writes a batch. This also fails if the log does not continue the archive.
		quiet, err := c.source.Database.Quiet(ctx, stored.Place, c.LSN())
		// Nothing may be left of a transaction that the snapshot has, and yet it counts only once the archive says that it ended.
		if quiet = quiet && (!end.Unfinished || end.LSN >= c.LSN()); err != nil || quiet {
			c.end = nil
			return quiet, err
		}
	}
	if time.Since(c.moved) > silence {
		return false, problem.Temporary(
			"start the streamer, or run `waltrail stream --once` first",
			errors.New("the database has changes that are not archived"),
		)
	}
	return false, nil
}
