package postgres

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/pace"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/streamer"
)

// comparison is a snapshot of the captured tables, for diff and handover. It implements streamer.Snapshot.
type comparison struct {
	source   *Source
	view     sharedSnapshot
	catalog  *sourceCatalog
	tables   []*change.Table
	facts    map[*change.Table]*tableFacts
	sizes    map[uint32]tableSize
	throttle pace.Throttle
	// life ends when the comparison is closed, or another session waits for one of its locks.
	life  context.Context
	close func()
}

// Snapshot opens a view of the captured tables. It gives way to any statement that waits for it.
func (s *Source) Snapshot(ctx context.Context) (streamer.Snapshot, error) {
	return s.openComparison(ctx)
}

func (s *Source) openComparison(ctx context.Context) (*comparison, error) {
	c := &comparison{source: s, facts: map[*change.Table]*tableFacts{}, throttle: pace.NewThrottle(s.options.CopyRate)}
	if err := c.open(ctx); err != nil {
		c.view.close()
		return nil, err
	}

	life, end := context.WithCancelCause(ctx)
	socket := c.view.conns[0].PgConn().Conn()
	var watching sync.WaitGroup
	watching.Go(func() {
		end(c.view.watchForWaiters(life, s.upstream))
		if errors.Is(context.Cause(life), errGaveWay) {
			_ = socket.Close()
		}
	})
	c.life = life
	c.close = sync.OnceFunc(func() {
		end(nil)
		watching.Wait()
		c.view.close()
	})
	return c, nil
}

// open takes the snapshot, and lists its tables.
func (c *comparison) open(ctx context.Context) error {
	s := c.source
	if err := s.exportSnapshot(ctx, &c.view, 1); err != nil {
		return err
	}
	catalog, err := s.describe(ctx, c.view.conns[0], nil)
	if err != nil {
		return err
	}
	c.catalog = catalog

	var oids []uint32
	for _, facts := range catalog.Tables {
		if facts.Partitioned || facts.InsertFeed == "" || !s.filter.Takes(facts.names()...) {
			continue
		}
		table := tableSchema(facts, nil, nil, false)
		if facts.Root != nil {
			table.Root = &change.Root{Name: facts.Root.Name}
		}
		c.tables = append(c.tables, table)
		c.facts[table] = facts
		oids = append(oids, facts.OID)
	}
	c.sizes, err = s.upstream.measure(ctx, oids)
	return err
}

func (c *comparison) LSN() int64 { return c.view.lsn }

func (c *comparison) SinceLSN() int64 { return c.view.lsn }

func (c *comparison) Tables() []*change.Table { return c.tables }

func (c *comparison) Close() { c.close() }

// Read visits the rows in a random share of the table's ranges of pages.
func (c *comparison) Read(ctx context.Context, table *change.Table, share float64, visit func(change.Row) error) error {
	facts := c.facts[table]
	reader := c.source.newTableReader(c.view.conns[0], facts, table)
	row := make(change.Row, len(table.Columns))
	unthrottled := 0
	visitValues := func(values [][]byte) error {
		reader.arrange(row, values)
		for _, value := range values {
			unthrottled += len(value) + 1
		}
		if unthrottled >= bufferSize {
			if err := c.throttle.Take(c.life, unthrottled); err != nil {
				return err
			}
			unthrottled = 0
		}
		return visit(row)
	}

	size := c.sizes[facts.OID]
	sampled := int(math.Ceil(share * float64(size.ranges())))
	for _, index := range rand.Perm(int(size.ranges()))[:sampled] {
		failed, err := reader.locked(c.life, func() error {
			return reader.read(c.life, reader.columns, size.pageRange(int64(index)), nil, visitValues)
		})
		if errors.Is(context.Cause(c.life), errGaveWay) {
			return streamer.ErrOutdated
		}
		if err := errors.Join(failed, err, ctx.Err()); err != nil {
			return err
		}
	}
	return c.checkText(ctx, facts)
}

// checkText returns streamer.ErrOutdated if the table's values no longer print as they did at the snapshot.
// The server prints them by today's catalog, and renaming an enum label takes no lock on the table.
func (c *comparison) checkText(ctx context.Context, then *tableFacts) error {
	today, err := c.source.describe(ctx, c.source.pool, []uint32{then.OID})
	if err != nil {
		return err
	}
	for _, facts := range today.Tables {
		if facts.OID != then.OID {
			continue
		}
		for _, column := range facts.Columns {
			before := then.column(column.Num)
			if before != nil && changedText(*before, column) != "" {
				return streamer.ErrOutdated
			}
		}
	}
	return nil
}

func (c *comparison) Reached(ctx context.Context, end streamer.Position) (bool, error) {
	var stored resumePoint
	if err := json.Unmarshal(end.Checkpoint, &stored); err != nil {
		return false, fmt.Errorf("read the checkpoint: %w", err)
	}
	slot, err := c.source.Slot(ctx)
	if err != nil {
		return false, err
	}

	if slot.State != "active" {
		if err := c.source.Drained(ctx, end, c.view.lsn); err != nil {
			return false, problem.Temporary("start it, or run `waltrail stream --once` first",
				fmt.Errorf("no streamer is running, and %w", err))
		}
		return true, nil
	}

	// Only the slot's position shows that the archive's LSNs are this server's, and not from before a restore.
	confirmed := slot.End - slot.LagBytes
	if min(end.LSN, stored.CheckedLSN, confirmed) >= c.view.lsn {
		return true, nil
	}
	return false, c.source.Hurry(ctx)
}

// peekLimit bounds the messages that the server decodes to show that nothing is left.
const peekLimit = 50000

// Drained fails unless an archive that ends at a position has every row change before an LSN, or every one so far
// if that is 0. No streamer may be running.
func (s *Source) Drained(ctx context.Context, end streamer.Position, before int64) error {
	slot, err := s.readSlot(ctx, anyArchive)
	if err != nil {
		return err
	}
	var walEnd int64
	if err := s.pool.QueryRow(ctx, "SELECT pg_current_wal_insert_lsn() - '0/0'").Scan(&walEnd); err != nil {
		return err
	}
	if !slot.exists || slot.lost || slot.confirmed > end.LSN || walEnd < end.LSN {
		return fmt.Errorf("replication slot %q does not continue the archive", s.options.Slot)
	}

	const query = `
		WITH message AS (
			SELECT lsn - '0/0' AS lsn, xid::text, chr(get_byte(data, 0)) AS kind
			FROM pg_logical_slot_peek_binary_changes(
				$1, '0/0'::pg_lsn + nullif($2::numeric, 0), $3, 'proto_version', '1', 'publication_names', $4))
		SELECT (SELECT count(*) FROM message) >= $3
			OR EXISTS (SELECT FROM message GROUP BY xid HAVING bool_or(kind IN ('I', 'U', 'D', 'T')) AND max(lsn) > $5)`
	publications := s.sql.inserts + "," + s.sql.updates
	var pending bool
	err = s.upstream.pool.QueryRow(ctx, query, s.options.Slot, before, peekLimit, publications, end.LSN).Scan(&pending)
	if err != nil {
		return err
	}
	if pending {
		return errors.New("the database has changes that are not archived")
	}
	return nil
}
