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

// A slot must feed only one archive, or each would miss what the other confirmed.
// So an archive claims it, with a comment on the publication for updates.
const (
	claimPrefix = "waltrail archive "
	// In place of an archive's id, anyArchive accepts every claim, and newArchive none.
	anyArchive = "*"
	newArchive = ""
)

// slotPatience covers the moment that a server takes to notice that a killed streamer is gone.
const slotPatience = 5 * time.Second

// slotIsLost is an SQL condition on pg_replication_slots s. Older servers lack the columns that it reads as JSON.
const slotIsLost = "s.wal_status = 'lost' OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL " +
	"OR to_jsonb(s) ->> 'conflicting' = 'true'"

// slotWasLost is the reason for the gap that a new slot leaves.
const slotWasLost = "the replication slot was dropped, had lost its WAL, or is not on this server"

type slotState struct {
	exists, lost, claimed bool
	// confirmed is the LSN that the slot streams from.
	confirmed int64
}

// readSlot returns the slot's state. It refuses a slot that cannot feed the archive with this id.
func (s *Source) readSlot(ctx context.Context, archive string) (slotState, error) {
	const slotQuery = `
		SELECT s.slot_name IS NOT NULL, coalesce(s.database = current_database() AND s.plugin = 'pgoutput', false),
			coalesce(` + slotIsLost + `, false), coalesce(s.confirmed_flush_lsn - '0/0', 0)
		FROM (SELECT) one LEFT JOIN pg_replication_slots s ON s.slot_name = $1`
	name := s.options.Slot
	var slot slotState
	var ours bool
	err := s.upstream.pool.QueryRow(ctx, slotQuery, name).Scan(&slot.exists, &ours, &slot.lost, &slot.confirmed)
	if err != nil {
		return slot, err
	}

	const claimQuery = `
		SELECT coalesce(max(obj_description(oid, 'pg_publication')) FILTER (WHERE pubname = $2), ''), count(*)
		FROM pg_publication WHERE pubname IN ($1, $2)`
	var comment string
	var publications int
	err = s.pool.QueryRow(ctx, claimQuery, s.sql.inserts, s.sql.updates).Scan(&comment, &publications)
	if err != nil {
		return slot, err
	}
	owner, claimed := strings.CutPrefix(comment, claimPrefix)
	slot.claimed = claimed

	switch {
	case !slot.exists:
		return slot, nil
	case !ours:
		return slot, problem.Newf("choose another name with --slot",
			"replication slot %q belongs to another database or program", name)
	case claimed && archive != anyArchive && archive != owner:
		const fix = "correct --archive; or give a second archive its own --slot; " +
			"or, if that archive is given up, run `waltrail teardown`"
		return slot, problem.Newf(fix, "replication slot %q is in use by another archive (id %s)", name, owner)
	case publications < 2:
		// Nothing that was written since they were dropped can be decoded.
		slot.lost = true
	}
	return slot, nil
}

// Slot returns the slot's state, how far it lags, and how much WAL it makes the server keep.
func (s *Source) Slot(ctx context.Context) (vitals.Slot, error) {
	var slot vitals.Slot
	if err := s.upstream.locateOnce(ctx); err != nil {
		return slot, err
	}
	const query = `
		SELECT
			CASE WHEN s.slot_name IS NULL THEN 'missing' WHEN ` + slotIsLost + ` THEN 'lost'
				WHEN s.active THEN 'active' ELSE 'inactive' END,
			greatest(wal.lsn - s.confirmed_flush_lsn, 0), greatest(wal.lsn - s.restart_lsn, 0), s.safe_wal_size,
			coalesce(age(s.catalog_xmin), 0), wal.lsn - '0/0'
		FROM (SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END) wal(lsn)
		LEFT JOIN pg_replication_slots s ON s.slot_name = $1`
	row := s.upstream.pool.QueryRow(ctx, query, s.options.Slot)
	err := row.Scan(&slot.State, &slot.LagBytes, &slot.RetainedBytes, &slot.SafeBytes, &slot.XminAge, &slot.End)
	return slot, s.upstream.explain(err)
}

// claim records which archive the slot feeds. With newArchive it removes the record.
func (s *Source) claim(ctx context.Context, archive string) error {
	comment := "NULL"
	if archive != newArchive {
		comment = pgconnect.Literal(claimPrefix + archive)
	}
	_, err := s.pool.Exec(ctx, "COMMENT ON PUBLICATION "+s.sql.updates+" IS "+comment)
	if pgconnect.Code(err) == pgerrcode.InsufficientPrivilege {
		fix := fmt.Sprintf("ALTER PUBLICATION %s OWNER TO %s", s.sql.updates, pgconnect.Identifier(s.config.User))
		return problem.Newf(fix, "role %q cannot note which archive the slot feeds", s.config.User)
	}
	return err
}

// advanceSlot makes the slot skip everything before lsn.
func (s *Source) advanceSlot(ctx context.Context, lsn int64) error {
	const query = "SELECT pg_replication_slot_advance($1, '0/0'::pg_lsn + $2::numeric)"
	return s.whileSlotIsBusy(ctx, func() error {
		_, err := s.upstream.pool.Exec(ctx, query, s.options.Slot, lsn)
		return err
	})
}

func (s *Source) dropSlot(ctx context.Context, at *server) error {
	_, err := at.pool.Exec(ctx, `SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots
		WHERE slot_name = $1 AND database = current_database() AND plugin = 'pgoutput'`, s.options.Slot)
	return err
}

// whileSlotIsBusy repeats an action for a short while if another process holds the slot.
func (s *Source) whileSlotIsBusy(ctx context.Context, action func() error) error {
	deadline := time.Now().Add(slotPatience)
	for {
		err := action()
		if pgconnect.Code(err) != pgerrcode.ObjectInUse {
			return err
		}
		if time.Now().After(deadline) {
			return problem.Temporary("stop the other streamer first, or give a second archive its own --slot",
				fmt.Errorf("the slot is in use: %w", err))
		}
		if err := pace.Sleep(ctx, 50*time.Millisecond); err != nil {
			return err
		}
	}
}

// checkSlotName refuses a name that could not stand unquoted in SQL, with any of the set-up's suffixes.
func checkSlotName(name string) error {
	if !validSlot.MatchString(name) {
		return problem.Newf("use at most 55 letters, digits and underscores, starting with a letter",
			"%q cannot name a slot", name)
	}
	return nil
}
