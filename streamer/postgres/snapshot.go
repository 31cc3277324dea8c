package postgres

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/waltrail/waltrail/internal/connect/pgconnect"
	"github.com/waltrail/waltrail/internal/pace"
)

// sharedSnapshot is one view of the database, open on several connections, and its position in the stream.
type sharedSnapshot struct {
	conns []*rowConn
	lsn   int64
	time  time.Time
	// fromSeq is the first change that the snapshot does not see.
	fromSeq int64
}

func (v *sharedSnapshot) close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	for _, conn := range v.conns {
		_ = conn.Close(ctx)
	}
}

// takeSnapshot opens a snapshot for a copy, and waits until the stream has passed it, to learn its fromSeq.
// Until ctx ends, it calls giveWay if another session waits for one of the snapshot's locks.
func (s *session) takeSnapshot(ctx context.Context, view *sharedSnapshot, giveWay context.CancelCauseFunc) error {
	if err := s.loop.Do(ctx, func() { s.locator = &snapshotLocator{} }); err != nil {
		return err
	}
	if err := s.exportSnapshot(ctx, view, s.options.CopyWorkers); err != nil {
		stopped := s.loop.Do(ctx, func() { s.locator = nil })
		return errors.Join(err, stopped)
	}
	go func() { giveWay(view.watchForWaiters(ctx, s.upstream)) }()

	if err := s.loop.Do(ctx, func() { s.locator.snapshot = view.lsn }); err != nil {
		return err
	}
	// The watermark commits after the snapshot, so the locator sees at least one transaction that the snapshot lacks.
	failed := s.awaitWatermark(ctx, nil)
	stopped := s.loop.Do(ctx, func() {
		view.fromSeq = s.locator.seq()
		s.locator = nil
	})
	if err := errors.Join(failed, stopped); err != nil {
		return err
	}
	if view.fromSeq == 0 {
		return errors.New("the stream ran too far ahead while the snapshot was taken")
	}
	return nil
}

// exportSnapshot opens a snapshot on so many connections. It comes from a temporary slot, since no other kind
// matches an exact position in the WAL. The caller must close the view, even after an error.
func (s *Source) exportSnapshot(ctx context.Context, view *sharedSnapshot, connections int) error {
	exporter, err := s.upstream.connectReplication(ctx)
	if err != nil {
		return err
	}
	defer exporter.close()

	var slot pglogrepl.CreateReplicationSlotResult
	err = s.createSlot(ctx, func() (err error) {
		name := "waltrail_copy_" + strings.ToLower(rand.Text())
		options := pglogrepl.CreateReplicationSlotOptions{Temporary: true, SnapshotAction: "EXPORT_SNAPSHOT"}
		slot, err = pglogrepl.CreateReplicationSlot(ctx, exporter.conn, name, "pgoutput", options)
		return err
	})
	if err != nil {
		return s.explainSetUp("take a snapshot", err)
	}

	// tableReader.locked returns to the savepoint.
	importSnapshot := "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; " +
		"SET TRANSACTION SNAPSHOT " + pgconnect.Literal(slot.SnapshotName) + "; " +
		"SET lock_timeout = '2s'; SET max_parallel_workers_per_gather = 0; SET synchronize_seqscans = off; " +
		"SAVEPOINT unlocked"
	largeRow := make(chan struct{}, 1)
	for range connections {
		conn, err := s.upstream.connectForRows(ctx, largeRow)
		if err != nil {
			return err
		}
		view.conns = append(view.conns, conn)
		if _, err := conn.Exec(ctx, importSnapshot); err != nil {
			return fmt.Errorf("import the snapshot: %w", err)
		}
	}

	if err := view.conns[0].QueryRow(ctx, "SELECT now()").Scan(&view.time); err != nil {
		return err
	}
	point, err := pglogrepl.ParseLSN(slot.ConsistentPoint)
	view.lsn = int64(point)
	return err
}

// errGaveWay is why a snapshot was given up, so as not to keep the application waiting.
var errGaveWay = errors.New("the snapshot was given up because another session waited for one of its locks")

// watchForWaiters returns errGaveWay as soon as another session waits for one of the snapshot's connections.
func (v *sharedSnapshot) watchForWaiters(ctx context.Context, at *server) error {
	var pids []int32
	for _, conn := range v.conns {
		pids = append(pids, pgconnect.BackendPID(conn.PgConn()))
	}

	const query = `SELECT EXISTS (SELECT FROM pg_locks
		WHERE CASE WHEN NOT granted THEN pg_blocking_pids(pid) && $1 END)`
	for {
		if err := pace.Sleep(ctx, 100*time.Millisecond); err != nil {
			return err
		}
		var waiting bool
		// Cancelling a query would cost the pool its connection.
		if err := at.pool.QueryRow(context.WithoutCancel(ctx), query, pids).Scan(&waiting); err != nil {
			return at.explain(err)
		}
		if waiting {
			return errGaveWay
		}
	}
}

// snapshotLocator turns a snapshot's LSN into a seq. It remembers where recent transactions start in the archive,
// because the stream may pass the snapshot before the server has returned its LSN.
type snapshotLocator struct {
	starts []transactionStart
	// forgotten is the LSN of the last transaction that starts no longer has.
	forgotten int64
	// snapshot is the snapshot's LSN, or 0 until that is known.
	snapshot int64
}

// transactionStart is a transaction's commit LSN, and the seq of its first change.
type transactionStart struct {
	lsn, seq int64
}

// maxStarts bounds a locator's memory. When it is reached, the older half is forgotten.
const maxStarts = 1 << 18

// note remembers a transaction, unless the answer is known already. L may be nil.
func (l *snapshotLocator) note(lsn, seq int64) {
	if l == nil {
		return
	}
	passed := l.snapshot != 0 && len(l.starts) > 0 && l.starts[len(l.starts)-1].lsn >= l.snapshot
	if passed {
		return
	}
	if len(l.starts) == maxStarts {
		l.forgotten = l.starts[maxStarts/2-1].lsn
		l.starts = slices.Delete(l.starts, 0, maxStarts/2)
	}
	l.starts = append(l.starts, transactionStart{lsn: lsn, seq: seq})
}

// seq returns where the first transaction that the snapshot does not see starts, or 0 if that is not known.
func (l *snapshotLocator) seq() int64 {
	i := slices.IndexFunc(l.starts, func(start transactionStart) bool { return start.lsn >= l.snapshot })
	if i < 0 || l.forgotten >= l.snapshot {
		return 0
	}
	return l.starts[i].seq
}
