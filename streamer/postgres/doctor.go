package postgres

import (
	"context"
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/jackc/pgx/v5"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/connect/pgconnect"
	"github.com/waltrail/waltrail/internal/health/cost"
	"github.com/waltrail/waltrail/internal/problem"
)

// examination gathers findings. It changes nothing in the database.
type examination struct {
	*Source
	findings []problem.Finding
	workload *cost.Workload
	version  int
	// fullCost is the WAL a day that whole old rows would add.
	fullCost float64
}

func (e *examination) note(check string, severity problem.Severity, fix, format string, args ...any) {
	e.findings = append(
		e.findings,
		problem.Finding{Check: check, Severity: severity, Detail: fmt.Sprintf(format, args...), Fix: fix},
	)
}

// Examine checks the server, the role and the tables. The workload, from the server's statistics, is nil if it could not get that far.
func (s *Source) Examine(ctx context.Context) ([]problem.Finding, *cost.Workload) {
	e := &examination{Source: s}
	for _, check := range []struct {
		name, fine string
		run        func(context.Context) error
	}{
		{"settings", "the version, wal_level and the right to replicate are in order", e.checkServer},
		{"capacity", "there are slots and walsenders to spare", e.checkCapacity},
		{"privileges", "the role can read and publish every table, and row-level security hides nothing", e.checkPrivileges},
		{"slot", "it is in order", e.checkSlot},
		{"WAL limit", "max_slot_wal_keep_size protects the disk", e.checkWALLimit},
		{"transactions", "none has been open for over ten minutes", e.checkTransactions},
		{"failover", "a standby has the slot, and the stream waits for it", e.checkFailover},
		{"tables", "all are logged and have a replica identity", e.checkTables},
		{"personal data", "the rules fit, and no column without one looks personal", e.checkPersonalData},
	} {
		before := len(e.findings)
		if err := check.run(ctx); err != nil {
			e.findings = append(
				e.findings,
				problem.Found(check.name, s.explain(err), "run doctor again; if this stays, check the server's log"),
			)
		} else if len(e.findings) == before {
			e.note(check.name, problem.Fine, "", "%s", check.fine)
		}
		if e.version == 0 {
			break
		}
	}
	if e.workload != nil {
		e.note(
			"old values",
			problem.Fine,
			"",
			"REPLICA IDENTITY FULL on every table would put whole old rows in history, for about %s more WAL a day",
			humanize.Bytes(uint64(e.fullCost)),
		)
	}
	return e.findings, e.workload
}

func (e *examination) checkServer(ctx context.Context) error {
	if err := e.locate(ctx); err != nil {
		return err
	}
	var standbys string
	if err := e.pool.QueryRow(ctx, "SELECT current_setting('server_version_num')::int, current_setting('synchronous_standby_names')").
		Scan(&e.version, &standbys); err != nil {
		return err
	}
	if strings.Contains(standbys, "*") {
		e.note(
			"settings",
			problem.Warning,
			"list the standbys by name",
			"synchronous_standby_names has *, so commits may wait for waltrail's next batch",
		)
	}
	_, err := e.Identify(ctx)
	return err
}

func (e *examination) checkCapacity(ctx context.Context) error {
	var slots, senders int
	err := e.upstream.pool.QueryRow(ctx, `SELECT
		current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_replication_slots WHERE slot_name <> $1 AND NOT temporary),
		current_setting('max_wal_senders')::int - (SELECT count(*) FROM pg_stat_replication WHERE application_name IS DISTINCT FROM $2)`,
		e.options.Slot, e.config.RuntimeParams["application_name"]).Scan(&slots, &senders)
	if err == nil && min(slots, senders) < 2 {
		e.note(
			"capacity",
			problem.Failure,
			"raise max_replication_slots and max_wal_senders and restart, or drop an unused slot",
			"%d slots and %d walsenders are free: waltrail needs one of each, and a second while it copies",
			slots,
			senders,
		)
	}
	return err
}

func (e *examination) checkPrivileges(ctx context.Context) error {
	var mayCreate, superuser, watched bool
	var publications int
	err := e.pool.QueryRow(ctx, `SELECT has_database_privilege(current_database(), 'CREATE'), `+e.sql.watch+` IS NOT NULL,
		EXISTS (SELECT FROM pg_roles WHERE rolsuper AND rolname = current_user OR rolname = 'rds_superuser' AND pg_has_role(oid, 'MEMBER')),
		(SELECT count(*) FROM pg_publication WHERE pubname IN ($1, $2))`, e.sql.inserts, e.sql.updates).
		Scan(&mayCreate, &watched, &superuser, &publications)
	if err != nil {
		return err
	}
	const script = "have an administrator run the SQL from `waltrail init --print`"
	if !watched && !superuser && !e.options.NoEventTrigger {
		e.note(
			"privileges",
			problem.Warning,
			script,
			"there is no event trigger, so schema changes are found by polling and some cost a copy",
		)
	}
	if publications < 2 && !mayCreate {
		e.note("privileges", problem.Failure, script, "role %q may not create the publications", e.config.User)
	}
	if !superuser && !watched {
		rows, _ := e.pool.Query(ctx, `SELECT t.nspname, t.relname FROM (`+e.sql.wanted+`) t JOIN pg_class c USING (oid)
			WHERE c.relkind = 'r' AND NOT pg_has_role(c.relowner, 'USAGE') AND NOT EXISTS (SELECT FROM pg_publication_tables p
				WHERE (p.pubname, p.schemaname, p.tablename) = ($1, t.nspname, t.relname)) ORDER BY 1, 2`, e.sql.inserts)
		names, err := pgx.CollectRows(rows, pgx.RowToStructByPos[change.Name])
		if err != nil {
			return err
		}
		if len(names) > 0 {
			e.note(
				"privileges",
				problem.Failure,
				"make it a member of the owning role, or "+script,
				"role %q may not publish %s",
				e.config.User,
				listNames(names),
			)
		}
	}
	return e.checkReadable(ctx)
}

func (e *examination) checkSlot(ctx context.Context) error {
	if _, err := e.readSlot(ctx, anyArchive); err != nil {
		return err
	}
	slot, err := e.Slot(ctx)
	held := humanize.Bytes(uint64(slot.HeldBytes))
	switch {
	case err != nil:
		return err
	case slot.State == "missing":
		e.note("slot", problem.Fine, "", "there is none yet; run creates %s", e.options.Slot)
	case slot.State == "lost":
		e.note(
			"slot",
			problem.Failure,
			"waltrail run --on-gap copy records the gap and copies every table again",
			"%s has lost its WAL",
			e.options.Slot,
		)
	case slot.State == "inactive":
		e.note(
			"slot",
			problem.Warning,
			"waltrail run; or, if the archive is given up, waltrail teardown",
			"no streamer reads %s, which keeps %s of WAL",
			e.options.Slot,
			held,
		)
	default:
		e.note("slot", problem.Fine, "", "%s is being read, and keeps %s of WAL", e.options.Slot, held)
	}
	return nil
}

func (e *examination) checkWALLimit(ctx context.Context) error {
	var megabytes int64
	var idle string
	err := e.upstream.pool.QueryRow(ctx, `SELECT setting::int8, coalesce(current_setting('idle_replication_slot_timeout', true), '0')
		FROM pg_settings WHERE name = 'max_slot_wal_keep_size'`).
		Scan(&megabytes, &idle)
	const fix = "ALTER SYSTEM SET max_slot_wal_keep_size = '50GB' (or as much as the disk can spare); SELECT pg_reload_conf()"
	switch {
	case err != nil:
		return err
	case megabytes < 0:
		e.note(
			"WAL limit",
			problem.Warning,
			fix,
			"max_slot_wal_keep_size is unlimited, so a stopped streamer can fill the disk",
		)
	case megabytes < 1024:
		e.note(
			"WAL limit",
			problem.Warning,
			fix,
			"max_slot_wal_keep_size is %d MB, so a short stop or one large transaction causes a gap",
			megabytes,
		)
	}
	if idle != "0" {
		e.note(
			"WAL limit",
			problem.Warning,
			"raise it above the longest stop that you allow for, or set it to 0",
			"idle_replication_slot_timeout loses the slot after %s without a streamer",
			idle,
		)
	}
	return nil
}

func (e *examination) checkTransactions(ctx context.Context) error {
	rows, _ := e.pool.Query(ctx, `SELECT what, date_trunc('second', now() - began)::text, fix FROM (
			SELECT 'the transaction of process ' || pid, xact_start, format('end it, or SELECT pg_terminate_backend(%s)', pid) FROM pg_stat_activity WHERE backend_xid IS NOT NULL
			UNION ALL SELECT 'a prepared transaction', prepared, format('COMMIT PREPARED %L, or ROLLBACK PREPARED', gid) FROM pg_prepared_xacts) open(what, began, fix)
		WHERE began < now() - interval '10 min' ORDER BY began LIMIT 3`)
	var what, age, fix string
	_, err := pgx.ForEachRow(rows, []any{&what, &age, &fix}, func() error {
		e.note(
			"transactions",
			problem.Warning,
			fix,
			"%s has been open for %s, which keeps WAL and delays copies",
			what,
			age,
		)
		return nil
	})
	return err
}

func (e *examination) checkFailover(ctx context.Context) error {
	var standbys int
	var waitsFor string
	var follows bool
	err := e.pool.QueryRow(ctx, `SELECT
		greatest((SELECT count(*) FROM pg_replication_slots WHERE slot_type = 'physical'),
			(SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'walsender' AND datname IS NULL)),
		coalesce(current_setting('synchronized_standby_slots', true), ''),
		coalesce((SELECT (to_jsonb(s) ->> 'failover')::bool FROM pg_replication_slots s WHERE slot_name = $1), true)`, e.options.Slot).Scan(&standbys, &waitsFor, &follows)
	const onStandby = "on each standby set sync_replication_slots = on, hot_standby_feedback = on, a primary_slot_name, and a dbname in primary_conninfo"
	switch {
	case err != nil:
		return err
	case e.upstream.isStandby:
		e.note("failover", problem.Fine, "", "the slot is on the standby, and survives the promotion of that one only")
	case standbys == 0:
		e.note("failover", problem.Fine, "", "the server has no streaming standby")
	case e.version < 170000:
		e.note(
			"failover",
			problem.Warning,
			"upgrade to PostgreSQL 17; on 16, stream with --standby from the one that would be promoted",
			"a promoted standby lacks the slot, which means a gap and new copies",
		)
	case !follows:
		e.note(
			"failover",
			problem.Warning,
			fmt.Sprintf(
				`stop the streamer, and run: psql "dbname=… replication=database" -c "ALTER_REPLICATION_SLOT %s (FAILOVER true)"`,
				e.options.Slot,
			),
			"the slot is not copied to standbys",
		)
	case waitsFor == "":
		e.note(
			"failover",
			problem.Warning,
			"list the standbys' physical slots in synchronized_standby_slots; "+onStandby,
			"the stream can get ahead of the standbys, and a promotion is then a gap",
		)
	default:
		e.checkSynced(ctx, onStandby)
	}
	return nil
}

// checkSynced asks the other hosts of --source for their copies of the slot.
func (e *examination) checkSynced(ctx context.Context, fix string) {
	hosts := e.addresses()[1:]
	if len(hosts) == 0 {
		e.note(
			"failover",
			problem.Warning,
			"list them in --source, as in postgres://user@a,b/shop; "+fix,
			"--source has one host, so the standbys' copies of the slot were not checked",
		)
	}
	for _, address := range hosts {
		var ready bool
		conn, err := e.connectAt(ctx, &address)
		if err == nil {
			err = conn.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = $1 AND synced AND NOT temporary AND invalidation_reason IS NULL)", e.options.Slot).
				Scan(&ready)
			_ = conn.Close(ctx)
		}
		if err != nil {
			e.note(
				"failover",
				problem.Warning,
				"start it, or take it out of --source",
				"%s could not be asked: %v",
				address,
				err,
			)
		} else if !ready {
			e.note("failover", problem.Warning, fix, "%s has no lasting copy of the slot yet", address)
		}
	}
}

// activity is a table's, by the server's statistics.
type activity struct {
	bytes, rowBytes         float64
	insertsADay, writesADay float64
}

func (e *examination) checkTables(ctx context.Context) error {
	catalog, err := e.describe(ctx, e.pool, nil)
	if err != nil {
		return err
	}
	// Counters outlast a clean restart, so the rates err on the high side.
	rows, _ := e.pool.Query(ctx, `
		SELECT c.oid, size, coalesce(size / nullif(greatest(c.reltuples, 0), 0), 100), s.n_tup_ins / days, (s.n_tup_upd + s.n_tup_del) / days
		FROM pg_stat_all_tables s JOIN pg_class c ON c.oid = s.relid LEFT JOIN pg_class t ON t.oid = c.reltoastrelid,
			CAST((c.relpages::float8 + coalesce(t.relpages, 0)) * current_setting('block_size')::int AS float8) size,
			(SELECT greatest(extract(epoch FROM now() - coalesce(stats_reset, pg_postmaster_start_time())) / 86400, 1)::float8
				FROM pg_stat_database WHERE datname = current_database()) since(days)`)
	var oid uint32
	var a activity
	activities := map[uint32]activity{}
	if _, err := pgx.ForEachRow(rows, []any{&oid, &a.bytes, &a.rowBytes, &a.insertsADay, &a.writesADay}, func() error {
		activities[oid] = a
		return nil
	}); err != nil {
		return err
	}
	e.workload = &cost.Workload{}
	for _, table := range catalog.Tables {
		if table.Partitioned || !e.filter.Takes(table.names()...) {
			continue
		}
		a := activities[table.OID]
		switch {
		case table.Unlogged:
			e.note(
				"tables",
				problem.Warning,
				"ALTER TABLE "+pgconnect.Table(table.Name)+" SET LOGGED, or leave it out with --exclude",
				"%s is unlogged, and so not archived",
				table.Name,
			)
			continue
		case table.insertOnly() && (table.InsertFeed != "" || !table.Full && len(table.Identity) == 0):
			e.note(
				"tables",
				problem.Warning,
				identityFix(table),
				"%s is insert-only: its updates and deletes are NOT archived. Logging their old rows would add about %s of WAL a day",
				table.Name,
				humanize.Bytes(uint64(a.writesADay*a.rowBytes)),
			)
		}
		e.workload.Add(a.bytes, a.insertsADay+a.writesADay, a.rowBytes)
		if !table.Full {
			e.fullCost += a.writesADay * a.rowBytes
		}
	}
	return e.checkTableCount(ctx)
}
