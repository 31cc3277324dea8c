package postgres

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/waltrail/waltrail/internal/pace"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/streamer/scaffold"
)

// A dump holds the set-up, so `pg_restore --clean` drops it and creates it again. Meanwhile the streamer must create
// nothing, or the restore would fail on objects that exist already.

// installation is what the database has of the set-up.
type installation struct {
	publications int
	// hasKey means that the key's view exists, and keyIsFilled that it has been refreshed too.
	hasKey, keyIsFilled bool
	triggerBody         string
	eventTriggers       int
	// outdated means that an earlier release made it.
	outdated bool
	// watch is as in sourceCatalog.
	watch string
}

// unfinished reports whether the set-up is as it would be in the middle of a restore.
func (i installation) unfinished() bool { return i.publications < 2 || i.hasKey && !i.keyIsFilled }

func (s *Source) readInstallation(ctx context.Context) (installation, error) {
	var i installation
	row := s.pool.QueryRow(ctx, s.sql.installed)
	err := row.Scan(&i.publications, &i.hasKey, &i.keyIsFilled, &i.triggerBody, &i.eventTriggers, &i.outdated, &i.watch)
	return i, err
}

// These end a session, so that the next one sets the database up again.
var (
	errPublicationsDropped = problem.Temporary(
		"they are made again, and the archive records a gap if it lost changes",
		errors.New("the publications were dropped"))
	errBeingRestored = problem.Temporary("the streamer goes on once the restore has ended",
		errors.New("a restore seems to be replacing this database's set-up"))
)

// isBeingRestored reports whether the set-up is unfinished, and a session that may be restoring it is at work.
// psql counts only once the key is gone too, since it has many other uses.
func (s *Source) isBeingRestored(ctx context.Context, found installation) (bool, error) {
	if !found.unfinished() {
		return false, nil
	}
	// A role sees the state of its own sessions only, unless it is privileged.
	const query = `
		SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database()
			AND (application_name = 'pg_restore' OR application_name = 'psql' AND NOT $1
				AND coalesce(state <> 'idle' OR state_change > now() - interval '5 s', true)))`
	var restoring bool
	err := s.pool.QueryRow(ctx, query, found.keyIsFilled).Scan(&restoring)
	return restoring, err
}

// awaitRestore returns once no restore is replacing the set-up. It looks twice at one that is unfinished, because a
// parallel restore has no connection for a moment.
func (s *Source) awaitRestore(ctx context.Context) error {
	announced := false
	for quiet := 0; quiet < 2; {
		found, err := s.readInstallation(ctx)
		if err != nil || !found.unfinished() {
			return err
		}
		restoring, err := s.isBeingRestored(ctx, found)
		if err != nil {
			return err
		}

		quiet++
		if restoring {
			quiet = 0
		}
		if restoring && !announced {
			s.logger.Info("waiting for pg_restore or psql, which seems to be restoring a dump over this database")
			announced = true
		}
		if err := pace.Sleep(ctx, time.Second); err != nil {
			return err
		}
	}
	return nil
}

// giveUpUndecodableSlot acts on the error that ended a session. Before version 18 the server cannot decode a row that
// was written while a publication did not exist, and so never gets past it. Such a slot is dropped, and the next
// session records the gap.
func (s *Source) giveUpUndecodableSlot(ctx context.Context, cause error) error {
	server, ok := errors.AsType[*pgconn.PgError](cause)
	if !ok || server.Code != pgerrcode.UndefinedObject {
		return cause
	}
	if !strings.Contains(server.Message, s.sql.inserts) && !strings.Contains(server.Message, s.sql.updates) {
		return cause
	}
	const reason = "rows were written while the publications were dropped"
	if s.options.StopAtGap {
		return scaffold.GapError(reason)
	}

	// A restore that ends with no slot in place would take the database for a copy, and remove the publications.
	if err := s.awaitRestore(ctx); err != nil {
		return err
	}
	if err := s.whileSlotIsBusy(ctx, func() error { return s.dropSlot(ctx, s.upstream) }); err != nil {
		return err
	}
	return problem.Temporary("the slot is made again, and the archive records a gap", errors.New(reason))
}
