package postgres

import (
	"context"
	"fmt"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/waltrail/waltrail/internal/connect/pgconnect"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/streamer/scaffold"
)

// scriptFix is the next step for a role that may not set something up itself.
const scriptFix = "have an administrator run the SQL from `waltrail init --print`"

// eventTriggers is how many event triggers a complete set-up has.
const eventTriggers = 4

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
	// Where the slot was there already, this role may be able to do what the streamer's cannot.
	if _, err := s.updateMembership(ctx); err != nil {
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

// setUp creates what is missing, on behalf of the archive with this id. It reports whether the slot is new.
func (s *Source) setUp(ctx context.Context, archive string) (created bool, err error) {
	conn, err := s.connect(ctx)
	if err != nil {
		return false, err
	}
	defer conn.Close(context.WithoutCancel(ctx))
	done := s.reportOpenTransactions(ctx, "the set-up is waiting for an open transaction to end")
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
	slot, err := s.readSlotAfterRestore(ctx, archive)
	if err != nil {
		return false, err
	}
	if err := s.checkTableCount(ctx); err != nil {
		return false, err
	}
	if slot.exists && !slot.lost {
		if err := s.installKey(ctx, conn); err != nil {
			return false, err
		}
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
	if err := s.createAllButSlot(ctx, conn); err != nil {
		return false, err
	}
	// The slot comes last, since a refusal must not leave one behind that fills the disk. It reports its own wait.
	done()
	if err := s.createOwnSlot(ctx); err != nil {
		return false, err
	}
	return true, nil
}

// readSlotAfterRestore is readSlot, once no restore is replacing the set-up that the slot needs.
func (s *Source) readSlotAfterRestore(ctx context.Context, archive string) (slotState, error) {
	slot, err := s.readSlot(ctx, archive)
	if err != nil || !slot.exists {
		return slot, err
	}
	if err := s.awaitRestore(ctx); err != nil {
		return slot, err
	}
	return s.readSlot(ctx, archive)
}

// createAllButSlot sets up a database that has no slot.
func (s *Source) createAllButSlot(ctx context.Context, conn *pgx.Conn) error {
	if err := s.checkReadable(ctx); err != nil {
		return err
	}
	if err := s.installKey(ctx, conn); err != nil {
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
	if _, err := conn.Exec(ctx, s.sql.publishUpdates); err != nil {
		return s.explainSetUp("publish updates", err)
	}
	return s.claim(ctx, newArchive)
}

// createOwnSlot creates the slot that feeds the archive.
func (s *Source) createOwnSlot(ctx context.Context) error {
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

// installKey creates the schema waltrail and the key in it, unless there is a key. A role that may not goes without.
func (s *Source) installKey(ctx context.Context, conn *pgx.Conn) error {
	installed, err := s.readInstallation(ctx)
	if err != nil {
		return err
	}
	found, err := s.querySecret(ctx, installed)
	if err != nil {
		return err
	}
	if found != nil && found.key != nil {
		return nil
	}
	_, err = conn.Exec(ctx, s.sql.key)
	if pgconnect.Code(err) == pgerrcode.InsufficientPrivilege {
		return nil
	}
	return err
}

// installTriggers creates or updates the triggers, and then upgrades the rest of an earlier release's set-up.
func (s *Source) installTriggers(ctx context.Context, conn *pgx.Conn) error {
	found, err := s.readInstallation(ctx)
	if err != nil {
		return err
	}
	if err := s.installEventTrigger(ctx, conn, found); err != nil {
		return err
	}
	if err := s.installSessionTrigger(ctx, conn); err != nil {
		return err
	}
	if !found.outdated {
		return nil
	}
	return s.upgrade(ctx, conn)
}

// installEventTrigger creates or updates the event trigger. A role that may not is left with polling.
func (s *Source) installEventTrigger(ctx context.Context, conn *pgx.Conn, found installation) error {
	mustUpgrade := found.outdated && found.eventTriggers > 0
	isCurrent := found.eventTriggers == eventTriggers && found.triggerBody == s.sql.triggerBody
	if isCurrent || s.options.NoEventTrigger && !mustUpgrade {
		return nil
	}

	// The key comes again, so that it and the trigger have one owner. If either is refused, both are rolled back.
	_, err := conn.Exec(ctx, s.sql.key+"\n"+s.sql.trigger)
	switch {
	case pgconnect.Code(err) != pgerrcode.InsufficientPrivilege:
		return err
	case mustUpgrade:
		// The upgrade says what to do.
	case found.eventTriggers > 0:
		s.logger.Warn("the event trigger is for other table patterns or another version", "fix", scriptFix)
	default:
		s.logger.Info("this role cannot create the event trigger, so schema changes are found by polling",
			"fix", scriptFix)
	}
	return nil
}
