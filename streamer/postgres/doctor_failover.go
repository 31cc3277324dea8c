package postgres

import (
	"context"
	"fmt"
)

// standbyFix is what a standby needs to keep a copy of the slot.
const standbyFix = "on each standby set sync_replication_slots = on, hot_standby_feedback = on, " +
	"a primary_slot_name, and a dbname in primary_conninfo"

// checkFailover finds out whether the stream could go on, with no gap, after a standby is promoted.
func (e *examination) checkFailover(ctx context.Context) error {
	const query = `SELECT
		greatest((SELECT count(*) FROM pg_replication_slots WHERE slot_type = 'physical'),
			(SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'walsender' AND datname IS NULL)),
		coalesce(current_setting('synchronized_standby_slots', true), ''),
		coalesce((SELECT (to_jsonb(s) ->> 'failover')::bool FROM pg_replication_slots s WHERE slot_name = $1), true)`
	var standbys int
	var waitsFor string
	var isFailoverSlot bool
	if err := e.pool.QueryRow(ctx, query, e.options.Slot).Scan(&standbys, &waitsFor, &isFailoverSlot); err != nil {
		return err
	}

	switch {
	case e.upstream.isStandby:
		e.finef("the slot is on the standby, and survives the promotion of that one only")
	case standbys == 0:
		e.finef("the server has no streaming standby")
	case e.version < 170000:
		e.warnf("upgrade to PostgreSQL 17; on 16, stream with --standby from the one that would be promoted",
			"a promoted standby lacks the slot, which means a gap and new copies")
	case !isFailoverSlot:
		alter := fmt.Sprintf("ALTER_REPLICATION_SLOT %s (FAILOVER true)", e.options.Slot)
		e.warnf(`stop the streamer, and run: psql "dbname=… replication=database" -c "`+alter+`"`,
			"the slot is not copied to standbys")
	case waitsFor == "":
		e.warnf("list the standbys' physical slots in synchronized_standby_slots; "+standbyFix,
			"the stream can get ahead of the standbys, and a promotion is then a gap")
	default:
		e.checkSynced(ctx)
	}
	return nil
}

// checkSynced asks the other hosts of --source for their copies of the slot.
func (e *examination) checkSynced(ctx context.Context) {
	others := e.addresses()[1:]
	if len(others) == 0 {
		e.warnf("list them in --source, as in postgres://user@a,b/shop; "+standbyFix,
			"--source has one host, so the standbys' copies of the slot were not checked")
	}
	for _, address := range others {
		synced, err := e.hasSyncedSlot(ctx, address)
		if err != nil {
			e.warnf("start it, or take it out of --source", "%s could not be asked: %v", address, err)
		} else if !synced {
			e.warnf(standbyFix, "%s has no lasting copy of the slot yet", address)
		}
	}
}

func (e *examination) hasSyncedSlot(ctx context.Context, address string) (bool, error) {
	conn, err := e.connectAt(ctx, &address)
	if err != nil {
		return false, err
	}
	defer conn.Close(ctx)

	const query = `SELECT EXISTS (SELECT FROM pg_replication_slots
		WHERE slot_name = $1 AND synced AND NOT temporary AND invalidation_reason IS NULL)`
	var synced bool
	err = conn.QueryRow(ctx, query, e.options.Slot).Scan(&synced)
	return synced, err
}
