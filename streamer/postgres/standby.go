package postgres

import (
	"context"
	"time"

	"github.com/waltrail/waltrail/internal/pace"
	"github.com/waltrail/waltrail/internal/problem"
)

// checkStandby refuses a standby that cannot decode the primary with this system id.
func (s *Source) checkStandby(ctx context.Context, system, database string) error {
	if err := s.upstream.locate(ctx); err != nil {
		return err
	}
	const query = `SELECT current_setting('server_version_num')::int, current_setting('hot_standby_feedback')::bool,
		current_database(), ` + walLevelColumns
	var (
		version  int
		feedback bool
		name     string
		level    walLevel
	)
	row := s.upstream.pool.QueryRow(ctx, query)
	if err := row.Scan(&version, &feedback, &name, &level.set, &level.effective); err != nil {
		return err
	}
	own, err := s.upstream.identifySystem(ctx)
	if err != nil {
		return err
	}

	switch {
	case own != system || name != database:
		return problem.Newf("give the same database on a physical standby",
			"--standby is not a replica of --source")
	case version < 160000:
		return problem.Newf("leave --standby out",
			"PostgreSQL %d cannot decode on a standby: that takes 16 or later", version/10000)
	case level.effective != "" && !level.isLogical():
		return problem.Newf("set wal_level = logical on the primary, since a slot on a standby cannot raise it",
			"the standby's effective_wal_level is %q, not \"logical\"", level.effective)
	case !feedback || !level.isLogical():
		return problem.Newf("set both on the standby, and give it a primary_slot_name",
			"the standby needs hot_standby_feedback = on and wal_level = logical")
	}
	return nil
}

// refuseSlotOnPrimary keeps a move to a standby from abandoning a slot on the primary, where it would fill the disk.
func (s *Source) refuseSlotOnPrimary(ctx context.Context) error {
	const query = "SELECT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = $1)"
	var exists bool
	if err := s.pool.QueryRow(ctx, query, s.options.Slot).Scan(&exists); err != nil {
		return err
	}
	if exists {
		return problem.Newf("leave --standby out, or run `waltrail teardown` first: the archive then records a gap",
			"replication slot %q is on the primary", s.options.Slot)
	}
	return nil
}

// createSlot runs an action that creates a slot upstream, which waits for the transactions that are open.
// On a standby that must come after everything done on the primary. There it also waits until the primary logs its
// running transactions, so the primary is asked to.
func (s *Source) createSlot(ctx context.Context, create func() error) error {
	stopReporting := s.reportOpenTransactions(ctx, "a snapshot is waiting for an open transaction to end")
	defer stopReporting()
	if !s.upstream.isStandby {
		return create()
	}
	if err := s.awaitReplay(ctx); err != nil {
		return err
	}

	waiting, done := context.WithCancel(ctx)
	defer done()
	go func() {
		// A role that may not ask for that record waits for the server's own, every 15 s.
		for pace.Sleep(waiting, 200*time.Millisecond) == nil {
			if _, err := s.pool.Exec(ctx, "SELECT pg_log_standby_snapshot()"); err != nil {
				return
			}
		}
	}()
	return create()
}

// awaitReplay waits until the standby has replayed what the primary has flushed so far.
func (s *Source) awaitReplay(ctx context.Context) error {
	var lsn string
	if err := s.pool.QueryRow(ctx, "SELECT pg_current_wal_flush_lsn()::text").Scan(&lsn); err != nil {
		return err
	}
	const query = "SELECT pg_last_wal_replay_lsn() >= $1::text::pg_lsn"
	replayed := false
	for !replayed {
		if err := s.upstream.pool.QueryRow(ctx, query, lsn).Scan(&replayed); err != nil {
			return err
		}
		if err := pace.Sleep(ctx, 20*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}
