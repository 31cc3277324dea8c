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

	"github.com/waltrail/waltrail/internal/pgconnect"
)

// sharedSnapshot is one view of the database, open on several connections, and its place in the stream.
type sharedSnapshot struct {
	conns []*pgx.Conn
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
func (s *session) takeSnapshot(ctx context.Context, view *sharedSnapshot) error {
	if err := s.call(ctx, func() { s.passage = &passage{} }); err != nil {
		return err
	}
	lsn, err := s.exportSnapshot(ctx, view)
	if err != nil {
		return errors.Join(err, s.call(ctx, func() { s.passage = nil }))
	}
	if err := s.call(ctx, func() { s.passage.snapshot = lsn }); err != nil {
		return err
	}
	err = s.passMarker(ctx, nil)
	if err := errors.Join(err, s.call(ctx, func() { view.fromSeq, s.passage = s.passage.seq(), nil })); err != nil {
		return err
	}
	if view.fromSeq == 0 {
		return errors.New("the stream ran too far ahead while the snapshot was taken")
	}
	return nil
}

func (s *session) exportSnapshot(ctx context.Context, view *sharedSnapshot) (lsn int64, err error) {
	exporter, err := s.connectReplication(ctx)
	if err != nil {
		return 0, err
	}
	defer exporter.close()
	defer s.reportWait("a copy is waiting for the database's open transactions to end")()
	slot, err := pglogrepl.CreateReplicationSlot(ctx, exporter.conn, "waltrail_copy_"+strings.ToLower(rand.Text()), "pgoutput",
		pglogrepl.CreateReplicationSlotOptions{Temporary: true, SnapshotAction: "EXPORT_SNAPSHOT"})
	if err != nil {
		return 0, s.explainSetUp("take a snapshot", err)
	}
	for range s.options.CopyWorkers {
		conn, err := s.connect(ctx)
		if err != nil {
			return 0, err
		}
		view.conns = append(view.conns, conn)
		_, err = conn.Exec(ctx, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET TRANSACTION SNAPSHOT "+pgconnect.Literal(slot.SnapshotName)+
			"; SET lock_timeout = '2s'; SET max_parallel_workers_per_gather = 0; SET synchronize_seqscans = off; SAVEPOINT unlocked")
		if err != nil {
			return 0, fmt.Errorf("import the snapshot: %w", err)
		}
	}
	if err := view.conns[0].QueryRow(ctx, "SELECT now()").Scan(&view.time); err != nil {
		return 0, err
	}
	point, err := pglogrepl.ParseLSN(slot.ConsistentPoint)
	return int64(point), err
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
