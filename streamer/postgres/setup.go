package postgres

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/waltrail/waltrail/internal/connect/pgconnect"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/streamer/scaffold"
)

// scriptFix is the next step for a role that may not set something up itself.
const scriptFix = "have an administrator run the SQL from `waltrail init --print`"

// eventTriggers is how many event triggers a complete set-up has.
const eventTriggers = 3

// Script returns the SQL that Init would run, for an administrator to run instead.
func (s *Source) Script() string { return s.sql.script }

// Init creates whichever of the publications, the event trigger and the slot are missing.
func (s *Source) Init(ctx context.Context) error {
	if _, err := s.Identify(ctx); err != nil {
		return err
	}
	if _, err := s.setUp(ctx, anyArchive); err != nil {
		return err
	}
	catalog, err := s.describe(ctx, s.pool, nil)
	if err != nil {
		return err
	}

	s.warnAbout(ctx, catalog)
	s.logger.Info(
		"the database keeps its WAL from now on: start `waltrail run` soon, or undo this with `waltrail teardown`",
		"slot", s.options.Slot)
	return nil
}

// Teardown removes the slot, the triggers and the publications.
func (s *Source) Teardown(ctx context.Context) error {
	err := s.dropEverything(ctx)
	if pgconnect.Code(err) == pgerrcode.InsufficientPrivilege {
		return problem.New("run teardown as the role that ran init, or as a superuser", err)
	}
	return err
}

func (s *Source) dropEverything(ctx context.Context) error {
	for _, at := range slices.Compact([]*server{s.upstream, s.server}) {
		if err := at.locate(ctx); err != nil {
			return err
		}
		if err := s.whileSlotIsBusy(ctx, func() error { return s.dropSlot(ctx, at) }); err != nil {
			return s.explain(err)
		}
	}

	// The event trigger goes first, or it would put the session triggers back.
	if _, err := s.pool.Exec(ctx, s.sql.dropEventTrigger); err != nil {
		return err
	}
	// Those go one by one, since dropping them with their function would lock every table at once.
	if _, _, err := s.fixTables(ctx, s.sql.dropSessionTriggers); err != nil {
		return err
	}
	_, err := s.pool.Exec(ctx, s.sql.teardown)
	return err
}

// setUp creates what is missing, on behalf of the archive with this id. It reports whether the slot is new.
func (s *Source) setUp(ctx context.Context, archive string) (created bool, err error) {
	conn, err := s.connect(ctx)
	if err != nil {
		return false, err
	}
	defer conn.Close(context.WithoutCancel(ctx))
	done := s.reportWait("waiting for the database's open transactions to end")
	defer done()
	// The lock keeps two set-ups apart, and ends with the connection.
	if _, err := conn.Exec(ctx, "SELECT pg_advisory_lock(hashtextextended($1, 0))", s.options.Slot); err != nil {
		return false, err
	}

	if s.upstream.isStandby {
		if err := s.refuseSlotOnPrimary(ctx); err != nil {
			return false, err
		}
	}
	slot, err := s.readSlot(ctx, archive)
	if err != nil {
		return false, err
	}
	if err := s.checkTableCount(ctx); err != nil {
		return false, err
	}
	if slot.exists && !slot.lost {
		return false, s.installTriggers(ctx, conn)
	}

	archiveExists := archive != newArchive && archive != anyArchive
	if archiveExists && s.options.StopAtGap {
		return false, scaffold.GapError(slotWasLost)
	}
	if slot.lost {
		if err := s.dropSlot(ctx, s.upstream); err != nil {
			return false, err
		}
	}
	if err := s.createEverything(ctx, conn); err != nil {
		return false, err
	}
	return true, nil
}

// createEverything sets up a database that has no slot. The slot comes last, since a refusal must not leave one
// behind that fills the disk.
func (s *Source) createEverything(ctx context.Context, conn *pgx.Conn) error {
	if err := s.checkReadable(ctx); err != nil {
		return err
	}
	if _, err := conn.Exec(ctx, s.sql.publications); err != nil {
		return s.explainSetUp("create the publications", err)
	}
	if err := s.installTriggers(ctx, conn); err != nil {
		return err
	}
	if err := s.publishAll(ctx); err != nil {
		return err
	}
	if err := s.claim(ctx, newArchive); err != nil {
		return err
	}

	err := s.createSlot(ctx, func() error {
		upstream, err := s.upstream.connect(ctx)
		if err != nil {
			return err
		}
		defer upstream.Close(context.WithoutCancel(ctx))
		_, err = upstream.Exec(ctx, s.sql.slot)
		return err
	})
	if err != nil {
		return s.explainSetUp("create the slot", err)
	}
	s.logger.Info("replication slot created", "slot", s.options.Slot)
	s.warnOfNewSlot(ctx)
	return nil
}

// reportWait logs a message if the function that it returns is not called soon.
func (s *Source) reportWait(message string) (done func()) {
	timer := time.AfterFunc(10*time.Second, func() { s.logger.Info(message) })
	return func() { timer.Stop() }
}

// explainSetUp adds the action, and the next step if one is known, to an error.
func (s *Source) explainSetUp(action string, err error) error {
	err = fmt.Errorf("%s: %w", action, err)
	switch pgconnect.Code(err) {
	case pgerrcode.InsufficientPrivilege:
		database := pgconnect.Identifier(s.config.Database)
		role := pgconnect.Identifier(s.config.User)
		return problem.New(fmt.Sprintf("GRANT CREATE ON DATABASE %s TO %s, or %s", database, role, scriptFix), err)
	case pgerrcode.ConfigurationLimitExceeded:
		const fix = "drop an unused slot or raise max_replication_slots: " +
			"waltrail needs one, and a second while it copies"
		return problem.New(fix, err)
	}
	return err
}

func (s *Source) installTriggers(ctx context.Context, conn *pgx.Conn) error {
	if err := s.installEventTrigger(ctx, conn); err != nil {
		return err
	}
	return s.installSessionTrigger(ctx, conn)
}

// installEventTrigger creates or updates the event trigger. A role that may not is left with polling.
func (s *Source) installEventTrigger(ctx context.Context, conn *pgx.Conn) error {
	if s.options.NoEventTrigger {
		return nil
	}
	const query = `
		SELECT max(p.prosrc), count(e.oid) FROM pg_proc p LEFT JOIN pg_event_trigger e ON e.evtfoid = p.oid
		WHERE p.proname = $1 AND p.pronamespace = to_regnamespace('waltrail')`
	var body *string
	var triggers int
	if err := conn.QueryRow(ctx, query, s.options.Slot+"_watch").Scan(&body, &triggers); err != nil {
		return err
	}
	if triggers == eventTriggers && *body == s.sql.triggerBody {
		return nil
	}

	_, err := conn.Exec(ctx, s.sql.trigger)
	switch {
	case pgconnect.Code(err) != pgerrcode.InsufficientPrivilege:
		return err
	case triggers > 0:
		s.logger.Warn("the event trigger is for other table patterns or another version", "fix", scriptFix)
	default:
		s.logger.Info("this role cannot create the event trigger, so schema changes are found by polling",
			"fix", scriptFix)
	}
	return nil
}
