package postgres

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/waltrail/waltrail/internal/connect/pgconnect"
	"github.com/waltrail/waltrail/internal/problem"
)

// sessionTriggerFix is the next step for a role that may not set up the session trigger itself.
const sessionTriggerFix = "have an administrator run the SQL from `waltrail init --print --session-trigger`"

// installSessionTrigger creates the trigger's function, if it is asked for. Tables get the trigger as long as
// that exists.
func (s *Source) installSessionTrigger(ctx context.Context, conn *pgx.Conn) error {
	if !s.options.SessionTrigger {
		return nil
	}
	err := s.createSessionFunction(ctx, conn)
	if code := pgconnect.Code(err); code == pgerrcode.InsufficientPrivilege || code == pgerrcode.InvalidSchemaName {
		return problem.Newf(sessionTriggerFix, "role %q cannot create the session trigger", s.config.User)
	}
	if err != nil {
		return err
	}
	_, err = s.addSessionTriggers(ctx)
	return err
}

func (s *Source) createSessionFunction(ctx context.Context, conn *pgx.Conn) error {
	const query = `SELECT EXISTS (SELECT FROM pg_proc
		WHERE proname = $1 AND pronamespace = to_regnamespace('waltrail'))`
	var exists bool
	if err := conn.QueryRow(ctx, query, s.options.Slot+"_session").Scan(&exists); err != nil {
		return err
	}
	if exists {
		return nil
	}
	_, err := conn.Exec(ctx, s.sql.sessionFunction)
	return err
}

// triggerRetry is the wait before a locked table is tried again. It is long, since each try holds up its writers.
const triggerRetry = 10 * time.Minute

// addSessionTriggers gives the trigger to the tables that lack it. It carries on past those that are locked or
// another role's, since the archive is complete without. If any was locked, it returns when to try again.
func (s *Source) addSessionTriggers(ctx context.Context) (retryAt time.Time, err error) {
	denied, busy, err := s.fixTables(ctx, s.sql.addSessionTriggers)
	if err != nil {
		return time.Time{}, err
	}
	if without := slices.Concat(denied, busy); len(without) > 0 {
		s.logger.Warn("some tables lack the session trigger", "tables", listNames(without), "fix", sessionTriggerFix)
	}
	if len(busy) > 0 {
		retryAt = time.Now().Add(triggerRetry)
	}
	return retryAt, nil
}
