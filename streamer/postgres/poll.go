package postgres

import (
	"context"
	"crypto/subtle"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgerrcode"

	"github.com/waltrail/waltrail/internal/connect/pgconnect"
	"github.com/waltrail/waltrail/internal/pace"
	"github.com/waltrail/waltrail/internal/problem"
)

// poller is the part of a session that reads the catalog now and then. It finds the schema changes that the event
// trigger did not report: all of them, where there is no trigger.
type poller struct {
	// secret starts the prefix of the event trigger's messages, since anyone may write messages to the WAL.
	secret atomic.Pointer[string]
	// watermarks holds a *watermark for each token on its way through the WAL.
	watermarks sync.Map

	// polling allows one poll at a time, and guards the rest.
	polling sync.Mutex
	// fingerprint is a cheap summary of the catalog as it was last applied. It is empty before the first poll.
	fingerprint string
	// retryTriggersAt is set while some tables lack the session trigger because they were locked.
	retryTriggersAt time.Time
	// refused is why some tables could not be published at the last poll.
	refused error
}

// keepPolling polls until ctx ends. Each time it also asks for the copies that retention needs.
func (s *session) keepPolling(ctx context.Context) {
	wait := s.options.PollInterval
	for pace.Sleep(ctx, wait) == nil {
		began := time.Now()
		_, err := s.refresh(ctx, false)
		if err != nil && ctx.Err() == nil {
			s.logger.Warn("the catalog could not be checked", "error", s.explain(err))
		}
		_ = s.loop.Do(ctx, func() {
			s.tracker.renewBases()
			s.vitals.Tables(s.tracker.problemTables())
		})
		// A large catalog is polled less often, to bound the load on the server.
		wait = max(s.options.PollInterval, min(10*time.Since(began), DefaultPollInterval))
	}
}

// lastPollPatience bounds what the last poll adds to a stop.
const lastPollPatience = 2 * time.Second

// stopAfterLastPoll stops the session when ctx ends. It first checks the catalog, so that the archive does not end
// on an unnoticed change.
func (s *session) stopAfterLastPoll(ctx, running context.Context, stop context.CancelCauseFunc) {
	select {
	case <-ctx.Done():
		timeout := time.AfterFunc(lastPollPatience, func() { stop(nil) })
		defer timeout.Stop()
		_, _ = s.refresh(running, false)
		stop(nil)
	case <-running.Done():
	}
}

// refresh brings the publications and the tracker up to date with the catalog. Refused says why some tables could
// not be published. With catchUp it also waits until the stream has delivered everything committed so far.
func (s *session) refresh(ctx context.Context, catchUp bool) (refused, err error) {
	s.polling.Lock()
	defer s.polling.Unlock()

	var p poll
	var fingerprint string
	if err := s.pool.QueryRow(ctx, s.sql.fingerprint).Scan(&fingerprint, &p.lsn, &p.time); err != nil {
		return nil, err
	}
	p.time = p.time.UTC()

	asked := s.tracker.wantPoll.Take()
	triggersAreDue := !s.retryTriggersAt.IsZero() && time.Now().After(s.retryTriggersAt)
	if asked || triggersAreDue || s.refused != nil || fingerprint != s.fingerprint {
		if err := s.pollCatalog(ctx, &p, fingerprint); err != nil {
			return nil, err
		}
		return s.refused, nil
	}

	if catchUp {
		if err := s.awaitWatermark(ctx, nil); err != nil {
			return nil, err
		}
	}
	return nil, s.loop.Do(ctx, func() {
		s.tracker.CheckedLSN = p.lsn
		s.tracker.CheckedTime = p.time
	})
}

// pollCatalog reads the whole catalog, and waits until the tracker has applied it.
func (s *session) pollCatalog(ctx context.Context, p *poll, fingerprint string) error {
	first := s.fingerprint == ""
	// If this fails, the next refresh must try again, whatever its fingerprint.
	s.fingerprint = "unknown"
	if err := s.readCatalog(ctx, p); err != nil {
		return err
	}
	if first {
		s.warnAbout(ctx, p.catalog)
	}
	if err := s.awaitWatermark(ctx, p); err != nil {
		return err
	}
	s.fingerprint = fingerprint
	return nil
}

// readCatalog first brings the publications and session triggers up to date, and then sets p.catalog.
func (s *session) readCatalog(ctx context.Context, p *poll) error {
	refused, err := s.updateMembership(ctx)
	if err != nil {
		return err
	}
	s.noteRefusal(refused)
	s.retryTriggersAt, err = s.addSessionTriggers(ctx)
	if err != nil {
		return err
	}

	watch, err := s.readSecret(ctx)
	if err != nil {
		return err
	}
	p.catalog, err = s.describe(ctx, s.pool, nil)
	if err != nil {
		return err
	}
	// A trigger counts only if its reports could be recognised from before this snapshot on.
	if p.catalog.Watch != watch {
		p.catalog.Watch = ""
	}
	return nil
}

// noteRefusal reports why some tables cannot be published, or with nil that all can. It logs each reason once.
func (s *session) noteRefusal(refused error) {
	if refused != nil && (s.refused == nil || s.refused.Error() != refused.Error()) {
		s.logger.Error("some tables are NOT archived", "error", refused)
	}
	s.refused = refused
	if refused == nil {
		s.vitals.CannotCapture("")
	} else if problem.IsPermanent(refused) {
		s.vitals.CannotCapture(refused.Error())
	}
}

// readSecret learns the event trigger's secret. It returns the trigger's watch, as in sourceCatalog,
// or "" if its reports cannot be used.
func (s *session) readSecret(ctx context.Context) (watch string, err error) {
	query := fmt.Sprintf("SELECT last_value::text, coalesce(%s, '') FROM waltrail.%s_secret",
		s.sql.watch, s.options.Slot)
	var secret string
	err = s.pool.QueryRow(ctx, query).Scan(&secret, &watch)
	switch pgconnect.Code(err) {
	case pgerrcode.UndefinedTable, pgerrcode.InvalidSchemaName, pgerrcode.InsufficientPrivilege:
		return "", nil
	}
	if err != nil {
		return "", err
	}
	s.secret.Store(&secret)
	return watch, nil
}

func (s *session) isSecret(token []byte) bool {
	secret := s.secret.Load()
	return secret != nil && subtle.ConstantTimeCompare(token, []byte(*secret)) == 1
}
