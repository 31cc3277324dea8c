package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/connect/pgconnect"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/streamer/capture"
)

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
		"slot",
		s.options.Slot,
	)
	return nil
}

// Teardown removes the slot, the event trigger and the publications.
func (s *Source) Teardown(ctx context.Context) error {
	var err error
	for _, at := range slices.Compact([]*server{s.upstream, s.server}) {
		if err == nil {
			err = at.locate(ctx)
		}
		if err == nil {
			err = s.explain(s.whileSlotIsBusy(ctx, func() error { return s.dropSlot(ctx, at) }))
		}
	}
	// Dropping them together would lock every table at once. The event trigger goes first, or it would put them back.
	if err == nil {
		_, err = s.pool.Exec(ctx, s.sql.dropEventTrigger)
	}
	if err == nil {
		_, _, err = s.fixTables(ctx, s.sql.dropSessionTriggers)
	}
	if err == nil {
		_, err = s.pool.Exec(ctx, s.sql.teardown)
	}
	if pgconnect.Code(err) == pgerrcode.InsufficientPrivilege {
		return problem.New("run teardown as the role that ran init, or as a superuser", err)
	}
	return err
}

// setUp creates what is missing, on behalf of an archive. It reports whether the slot is new.
func (s *Source) setUp(ctx context.Context, archive string) (created bool, err error) {
	conn, err := s.connect(ctx)
	if err != nil {
		return false, err
	}
	defer conn.Close(context.WithoutCancel(ctx))
	defer s.reportWait("waiting for the database's open transactions to end")()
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
	if (slot.lost || !slot.exists) && s.options.StopAtGap && archive != newArchive && archive != anyArchive {
		return false, capture.StopAtGap(slotWasLost)
	}
	if slot.lost {
		if err := s.dropSlot(ctx, s.upstream); err != nil {
			return false, err
		}
	}
	if slot.exists && !slot.lost {
		return false, s.installTriggers(ctx, conn)
	}

	// The slot comes last: a refusal must not leave one behind that fills the disk.
	if err := s.checkReadable(ctx); err != nil {
		return false, err
	}
	if _, err := conn.Exec(ctx, s.sql.publications); err != nil {
		return false, s.explainSetUp("create the publications", err)
	}
	if err := s.installTriggers(ctx, conn); err != nil {
		return false, err
	}
	if refused, err := s.updateMembership(ctx); err != nil || refused != nil {
		return false, errors.Join(err, refused)
	}
	if err := s.claim(ctx, newArchive); err != nil {
		return false, err
	}
	err = s.createSlot(ctx, func() error {
		upstream, err := s.upstream.connect(ctx)
		if err == nil {
			defer upstream.Close(context.WithoutCancel(ctx))
			_, err = upstream.Exec(ctx, s.sql.slot)
		}
		return err
	})
	if err != nil {
		return false, s.explainSetUp("create the slot", err)
	}
	s.logger.Info("replication slot created", "slot", s.options.Slot)
	return true, nil
}

// reportWait logs a message if the function that it returns is not called soon.
func (s *Source) reportWait(message string) (done func()) {
	timer := time.AfterFunc(10*time.Second, func() { s.logger.Info(message) })
	return func() { timer.Stop() }
}

func (s *Source) explainSetUp(action string, err error) error {
	err = fmt.Errorf("%s: %w", action, err)
	switch pgconnect.Code(err) {
	case pgerrcode.InsufficientPrivilege:
		return problem.New(
			fmt.Sprintf(
				"GRANT CREATE ON DATABASE %s TO %s, or have an administrator run the SQL from `waltrail init --print`",
				pgconnect.Identifier(s.config.Database),
				pgconnect.Identifier(s.config.User),
			),
			err,
		)
	case pgerrcode.ConfigurationLimitExceeded:
		return problem.New(
			"drop an unused slot or raise max_replication_slots: waltrail needs one, and a second while it copies",
			err,
		)
	}
	return err
}

func (s *Source) installTriggers(ctx context.Context, conn *pgx.Conn) error {
	if err := s.installEventTrigger(ctx, conn); err != nil {
		return err
	}
	return s.installSessionTrigger(ctx, conn)
}

func (s *Source) installEventTrigger(ctx context.Context, conn *pgx.Conn) error {
	if s.options.NoEventTrigger {
		return nil
	}
	var body *string
	var triggers int
	err := conn.QueryRow(ctx, `SELECT max(p.prosrc), count(e.oid) FROM pg_proc p LEFT JOIN pg_event_trigger e ON e.evtfoid = p.oid
		WHERE p.proname = $1 AND p.pronamespace = to_regnamespace('waltrail')`, s.options.Slot+"_watch").
		Scan(&body, &triggers)
	if err != nil || triggers == 3 && *body == s.sql.triggerBody {
		return err
	}
	_, err = conn.Exec(ctx, s.sql.trigger)
	switch {
	case pgconnect.Code(err) != pgerrcode.InsufficientPrivilege:
		return err
	case triggers > 0:
		s.logger.Warn(
			"the event trigger is for other table patterns or another version",
			"fix",
			"have an administrator run the SQL from `waltrail init --print`",
		)
	default:
		s.logger.Info("this role cannot create the event trigger, so schema changes are found by polling",
			"fix", "have an administrator run the SQL from `waltrail init --print`")
	}
	return nil
}

// fixTables runs the statements that a query returns, one by one so that locks do not pile up.
// It carries on past tables that the role may not change, or that are locked.
func (s *Source) fixTables(ctx context.Context, query string) (denied, busy []change.Name, err error) {
	type fix struct {
		OID uint32
		change.Name
		Statement string
	}
	rows, _ := s.pool.Query(ctx, query)
	fixes, err := pgx.CollectRows(rows, pgx.RowToStructByPos[fix])
	if err != nil {
		return nil, nil, err
	}
	for _, fix := range fixes {
		// A table that is being altered must not hold up the others.
		_, err := s.pool.Exec(ctx, "SET LOCAL lock_timeout = '1s'; "+fix.Statement)
		switch pgconnect.Code(err) {
		case pgerrcode.InsufficientPrivilege:
			denied = append(denied, fix.Name)
		case pgerrcode.LockNotAvailable, pgerrcode.DeadlockDetected:
			busy = append(busy, fix.Name)
		case pgerrcode.UndefinedTable,
			pgerrcode.InvalidSchemaName,
			pgerrcode.UndefinedObject,
			pgerrcode.DuplicateObject,
			pgerrcode.UniqueViolation:
			// Someone changed the catalog meanwhile, which the next poll notices.
		default:
			if err != nil {
				return nil, nil, fmt.Errorf("set up table %s: %w", fix.Name, err)
			}
		}
	}
	return denied, busy, nil
}

// updateMembership lists and unlists tables in the publications. Refused names those that it could not.
func (s *Source) updateMembership(ctx context.Context) (refused, err error) {
	switch denied, busy, err := s.fixTables(ctx, s.sql.membership); {
	case err != nil:
		return nil, err
	case len(denied) > 0:
		return problem.Newf(
			"make it their owner or a member of the owning role, leave them out with --exclude, or have an administrator run the SQL from `waltrail init --print`",
			"role %q may not publish %s",
			s.config.User,
			listNames(denied),
		), nil
	case len(busy) > 0:
		return problem.Temporary(
			"try again when that session is done",
			fmt.Errorf("cannot publish %s while another session locks it", listNames(busy)),
		), nil
	}
	return nil, nil
}

func listNames(names []change.Name) string {
	names = slices.Compact(names)
	var texts []string
	for _, name := range names[:min(len(names), 5)] {
		texts = append(texts, name.String())
	}
	if len(names) > len(texts) {
		texts = append(texts, fmt.Sprintf("%d more tables", len(names)-len(texts)))
	}
	return strings.Join(texts, ", ")
}
