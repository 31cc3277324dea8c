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
	"github.com/jackc/pgx/v5"

	"github.com/waltrail/waltrail/internal/connect/pgconnect"
	"github.com/waltrail/waltrail/internal/pace"
)

// sharedSnapshot is one view of the database, open on several connections, and its place in the stream.
type sharedSnapshot struct {
	conns []*pgx.Conn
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

// takeSnapshot exports a snapshot from a temporary slot, the only kind that matches an exact position in the WAL.
// It calls giveWay when someone waits for the snapshot, until ctx ends.
func (s *session) takeSnapshot(ctx context.Context, view *sharedSnapshot, giveWay context.CancelCauseFunc) error {
	if err := s.call(ctx, func() { s.passage = &passage{} }); err != nil {
		return err
	}
	err := s.exportSnapshot(ctx, view, s.options.CopyWorkers)
	if err != nil {
		return errors.Join(err, s.call(ctx, func() { s.passage = nil }))
	}
	go func() { giveWay(view.watchForWaiters(ctx, s.upstream)) }()
	if err := s.call(ctx, func() { s.passage.snapshot = view.lsn }); err != nil {
		return err
	}
	err = s.passMarker(ctx, nil)
	if err := errors.Join(err, s.call(ctx, func() {
		view.fromSeq = s.passage.seq()
		s.passage = nil
	})); err != nil {
		return err
	}
	if view.fromSeq == 0 {
		return errors.New("the stream ran too far ahead while the snapshot was taken")
	}
	return nil
}

func (s *Source) exportSnapshot(ctx context.Context, view *sharedSnapshot, connections int) error {
	exporter, err := s.upstream.connectReplication(ctx)
	if err != nil {
		return err
	}
	defer exporter.close()
	defer s.reportWait("a snapshot is waiting for the database's open transactions to end")()
	var slot pglogrepl.CreateReplicationSlotResult
	err = s.createSlot(ctx, func() (err error) {
		slot, err = pglogrepl.CreateReplicationSlot(
			ctx,
			exporter.conn,
			"waltrail_copy_"+strings.ToLower(rand.Text()),
			"pgoutput",
			pglogrepl.CreateReplicationSlotOptions{Temporary: true, SnapshotAction: "EXPORT_SNAPSHOT"},
		)
		return err
	})
	if err != nil {
		return s.explainSetUp("take a snapshot", err)
	}
	for range connections {
		conn, err := s.upstream.connect(ctx)
		if err != nil {
			return err
		}
		view.conns = append(view.conns, conn)
		_, err = conn.Exec(
			ctx,
			"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET TRANSACTION SNAPSHOT "+pgconnect.Literal(
				slot.SnapshotName,
			)+
				"; SET lock_timeout = '2s'; SET max_parallel_workers_per_gather = 0; SET synchronize_seqscans = off; SAVEPOINT unlocked",
		)
		if err != nil {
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

var errGaveWay = errors.New("it gave way to a statement that waited for it")

// watchForWaiters returns as soon as another session waits for one of the snapshot's connections.
func (v *sharedSnapshot) watchForWaiters(ctx context.Context, at *server) error {
	var pids []int32
	for _, conn := range v.conns {
		pids = append(pids, int32(conn.PgConn().PID()))
	}
	for waited := false; !waited; {
		if err := pace.Sleep(ctx, 100*time.Millisecond); err != nil {
			return err
		}
		// Cancelling a query would cost the pool its connection.
		err := at.pool.QueryRow(context.WithoutCancel(ctx), "SELECT EXISTS (SELECT FROM pg_locks WHERE CASE WHEN NOT granted THEN pg_blocking_pids(pid) && $1 END)", pids).
			Scan(&waited)
		if err != nil {
			return at.explain(err)
		}
	}
	return errGaveWay
}

// passage remembers where recent transactions start in the archive, because the stream
// may pass a snapshot before the server has told us the snapshot's LSN.
type passage struct {
	starts []transactionStart
	// forgotten is the LSN of the last transaction that starts no longer has.
	forgotten int64
	snapshot  int64
}

type transactionStart struct {
	lsn, seq int64
}

const maxStarts = 1 << 18

func (p *passage) note(lsn, seq int64) {
	if p == nil || p.snapshot != 0 && len(p.starts) > 0 && p.starts[len(p.starts)-1].lsn >= p.snapshot {
		return
	}
	if len(p.starts) == maxStarts {
		p.forgotten = p.starts[maxStarts/2-1].lsn
		p.starts = slices.Delete(p.starts, 0, maxStarts/2)
	}
	p.starts = append(p.starts, transactionStart{lsn, seq})
}

// seq returns where the first transaction that the snapshot does not see starts, or 0 if that is not known.
func (p *passage) seq() int64 {
	i := slices.IndexFunc(p.starts, func(start transactionStart) bool { return start.lsn >= p.snapshot })
	if i < 0 || p.forgotten >= p.snapshot {
		return 0
	}
	return p.starts[i].seq
}
