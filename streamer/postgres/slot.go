package postgres

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgerrcode"

	"github.com/waltrail/waltrail/internal/connect/pgconnect"
	"github.com/waltrail/waltrail/internal/health/vitals"
	"github.com/waltrail/waltrail/internal/pace"
	"github.com/waltrail/waltrail/internal/problem"
)

// A slot feeds one archive, or each would miss what the other confirmed. A comment on the publication for updates says which.
const (
	claimPrefix = "waltrail archive "
	// anyArchive passes every claim, and newArchive none.
	anyArchive = "*"
	newArchive = ""
)

// slotPatience covers the moment that a server takes to notice that a killed streamer is gone.
const slotPatience = 5 * time.Second

const slotIsLost = "s.wal_status = 'lost' OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL OR to_jsonb(s) ->> 'conflicting' = 'true'"

const slotWasLost = "the replication slot was dropped, had lost its WAL, or is not on this server"

type slotState struct {
	exists, lost, claimed bool
	confirmed             int64
}

// readSlot refuses a slot that cannot feed the archive with this id.
func (s *Source) readSlot(ctx context.Context, archive string) (slotState, error) {
	var (
		slot         slotState
		ours         bool
		comment      string
		publications int
	)
	err := s.upstream.pool.QueryRow(ctx, `
		SELECT s.slot_name IS NOT NULL, coalesce(s.database = current_database() AND s.plugin = 'pgoutput', false),
			coalesce(`+slotIsLost+`, false), coalesce(s.confirmed_flush_lsn - '0/0', 0)
		FROM (SELECT) one LEFT JOIN pg_replication_slots s ON s.slot_name = $1`, s.options.Slot).Scan(&slot.exists, &ours, &slot.lost, &slot.confirmed)
	if err == nil {
		err = s.pool.QueryRow(ctx, `SELECT coalesce(max(obj_description(oid, 'pg_publication')) FILTER (WHERE pubname = $2), ''), count(*)
			FROM pg_publication WHERE pubname IN ($1, $2)`, s.sql.inserts, s.sql.updates).
			Scan(&comment, &publications)
	}
	owner, claimed := strings.CutPrefix(comment, claimPrefix)
	slot.claimed = claimed
	switch {
	case err != nil || !slot.exists:
		return slot, err
	case !ours:
		return slot, problem.Newf(
			"choose another name with --slot",
			"replication slot %q belongs to another database or program",
			s.options.Slot,
		)
	case claimed && archive != anyArchive && archive != owner:
		return slot, problem.Newf(
			"correct --archive; or give a second archive its own --slot; or, if that archive is given up, run `waltrail teardown`",
			"replication slot %q is in use by another archive (id %s)",
			s.options.Slot,
			owner,
		)
	case publications < 2:
		return slot, problem.Newf(
			"run `waltrail teardown` and start again: the archive records a gap and copies the tables anew",
			"the publications of replication slot %q were dropped",
			s.options.Slot,
		)
	}
	return slot, nil
}

// Slot says what the slot costs the server.
func (s *Source) Slot(ctx context.Context) (slot vitals.Slot, err error) {
	if err := s.upstream.locateOnce(ctx); err != nil {
		return slot, err
	}
	err = s.upstream.pool.QueryRow(ctx, `
		SELECT CASE WHEN s.slot_name IS NULL THEN 'missing' WHEN `+slotIsLost+` THEN 'lost' WHEN s.active THEN 'active' ELSE 'inactive' END,
			greatest(wal.lsn - s.confirmed_flush_lsn, 0), greatest(wal.lsn - s.restart_lsn, 0), s.safe_wal_size, coalesce(age(s.catalog_xmin), 0), wal.lsn - '0/0'
		FROM (SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END) wal(lsn)
		LEFT JOIN pg_replication_slots s ON s.slot_name = $1`, s.options.Slot).
		Scan(&slot.State, &slot.LagBytes, &slot.HeldBytes, &slot.SafeBytes, &slot.XminAge, &slot.End)
	return slot, s.upstream.explain(err)
}

// claim records which archive the slot feeds.
func (s *Source) claim(ctx context.Context, archive string) error {
	comment := "NULL"
	if archive != newArchive {
		comment = pgconnect.Literal(claimPrefix + archive)
	}
	_, err := s.pool.Exec(ctx, "COMMENT ON PUBLICATION "+s.sql.updates+" IS "+comment)
	if pgconnect.Code(err) == pgerrcode.InsufficientPrivilege {
		return problem.Newf(
			fmt.Sprintf("ALTER PUBLICATION %s OWNER TO %s", s.sql.updates, pgconnect.Identifier(s.config.User)),
			"role %q cannot note which archive the slot feeds",
			s.config.User,
		)
	}
	return err
}

func (s *Source) dropSlot(ctx context.Context, at *server) error {
	_, err := at.pool.Exec(ctx, `SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots
		WHERE slot_name = $1 AND database = current_database() AND plugin = 'pgoutput'`, s.options.Slot)
	return err
}

// whileSlotIsBusy repeats an action for a short while if another process holds the slot.
func (s *Source) whileSlotIsBusy(ctx context.Context, action func() error) error {
	for deadline := time.Now().Add(slotPatience); ; {
		err := action()
		if pgconnect.Code(err) != pgerrcode.ObjectInUse {
			return err
		}
		if time.Now().After(deadline) {
			return problem.Temporary(
				"stop the other streamer first, or give a second archive its own --slot",
				fmt.Errorf("the slot is in use: %w", err),
			)
		}
		if err := pace.Sleep(ctx, 50*time.Millisecond); err != nil {
			return err
		}
	}
}
