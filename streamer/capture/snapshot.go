package capture

import (
	"bytes"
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
const (
	// silence is how long an archive may lack changes and not grow, before its streamer counts as absent.
	silence = 20 * time.Second
	// throttleBytes is how much a comparison reads between two waits for its throttle.
	throttleBytes = 64 << 10
)

// Comparison is a View as a streamer.Snapshot, for the diff command.
type Comparison struct {
	source  *Source
	view    View
	tables  []*change.Table
	layouts map[*change.Table]*Layout
	// end is the archive's checkpoint as Reached last saw it, and moved is when that changed.
	end      json.RawMessage
	moved    time.Time
	throttle pace.Throttle
	close    func()
}

// Snapshot opens a view of the captured tables.
func (source *Source) Snapshot(ctx context.Context) (streamer.Snapshot, error) {
	catalog, err := source.Database.ListTables(ctx)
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
		table := source.plainSchema(&layout, func(name string) int32 { return int32(layout.Position(name)) + 1 })
		c.tables = append(c.tables, table)
		c.layouts[table] = &layout
	}
	return c, nil
}

// LSN implements streamer.Snapshot.
func (c *Comparison) LSN() int64 { return c.view.Visibility().End }

// SinceLSN implements streamer.Snapshot.
func (c *Comparison) SinceLSN() int64 { return c.view.Visibility().Visible }

// Tables implements streamer.Snapshot.
func (c *Comparison) Tables() []*change.Table { return c.tables }

// Close implements streamer.Snapshot.
func (c *Comparison) Close() { c.close() }

// Read implements streamer.Snapshot.
func (c *Comparison) Read(ctx context.Context, table *change.Table, share float64, visit func(change.Row) error) error {
	layout := *c.layouts[table]
	layout.Columns = table.Columns
	unthrottled := 0
	return c.view.Read(ctx, &layout, share, func(row change.Row) error {
		for _, value := range row {
			unthrottled += len(value.Text) + 1
		}
		if unthrottled >= throttleBytes {
			if err := c.throttle.Take(ctx, unthrottled); err != nil {
				return err
			}
			unthrottled = 0
		}
		return visit(row)
	})
}

// Reached implements streamer.Snapshot.
func (c *Comparison) Reached(ctx context.Context, end streamer.Position) (bool, error) {
	var stored savedPosition
	if err := json.Unmarshal(end.Checkpoint, &stored); err != nil {
		return false, fmt.Errorf("read the checkpoint: %w", err)
	}

	if !bytes.Equal(c.end, end.Checkpoint) {
		c.end = end.Checkpoint
		c.moved = time.Now()
		// An idle streamer seldom writes a batch, so the source is asked whether anything is left to archive.
		// That also fails if its log does not continue the archive.
		quiet, err := c.source.Database.Quiet(ctx, stored.Follower, c.LSN())
		// Even with all its changes archived, a transaction counts only once a batch says that it has ended.
		awaitsCommit := end.Unfinished && end.LSN < c.LSN()
		reached := quiet && !awaitsCommit
		if err != nil || reached {
			c.end = nil
			return reached, err
		}
	}

	if time.Since(c.moved) > silence {
		return false, problem.Temporary("start the streamer, or run `waltrail stream --once` first",
			errors.New("the database has changes that are not archived"))
	}
	return false, nil
}
