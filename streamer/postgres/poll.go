package postgres

import (
	"context"
	"crypto/rand"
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

// poller finds what the event trigger did not report: everything, where there is none.
type poller struct {
	// secret marks the event trigger's messages.
	secret atomic.Pointer[string]
	// markers holds a *pendingMarker for each token on its way through the WAL.
	markers sync.Map

	polling         sync.Mutex
	fingerprint     string
	retryTriggersAt time.Time
	// refused is why some tables could not be published at the last poll.
	refused error
}

type pendingMarker struct {
	poll    *poll
	reached chan struct{}
}

func (s *session) keepPolling(ctx context.Context) {
	for wait := s.options.PollInterval; pace.Sleep(ctx, wait) == nil; {
		began := time.Now()
		if _, err := s.refresh(ctx, false); err != nil && ctx.Err() == nil {
			s.logger.Warn("the catalog could not be checked", "error", s.explain(err))
		}
		_ = s.call(ctx, func() {
			s.tracker.renewBases()
			s.vitals.Tables(s.tracker.troubled())
		})
		// A large catalog is polled less often, to bound the load on the server.
		wait = max(s.options.PollInterval, min(10*time.Since(began), DefaultPollInterval))
	}
}

// lastPollPatience bounds what the last poll adds to a stop.
const lastPollPatience = 2 * time.Second

// stopAfterLastPoll stops the session when ctx ends. It first checks the catalog, so that the archive does not end on an unnoticed change.
func (s *session) stopAfterLastPoll(ctx, running context.Context, stop context.CancelCauseFunc) {
	select {
	case <-ctx.Done():
		defer time.AfterFunc(lastPollPatience, func() { stop(nil) }).Stop()
		_, _ = s.refresh(running, false)
		stop(nil)
	case <-running.Done():
	}
}

// refresh brings the publications and the tracker up to date with the catalog.
// With catchUp it also waits until the stream has delivered everything committed so far.
func (s *session) refresh(ctx context.Context, catchUp bool) (refused, err error) {
	s.polling.Lock()
	defer s.polling.Unlock()
	var p poll
	var fingerprint string
	if err := s.pool.QueryRow(ctx, s.sql.fingerprint).Scan(&fingerprint, &p.lsn, &p.time); err != nil {
		return nil, err
	}
	p.time = p.time.UTC()
	if s.tracker.wantPoll.Take() || s.refused != nil || fingerprint != s.fingerprint ||
		!s.retryTriggersAt.IsZero() && time.Now().After(s.retryTriggersAt) {
		first := s.fingerprint == ""
		s.fingerprint = "unknown"
		if err := s.readCatalog(ctx, &p); err != nil {
			return nil, err
		}
		if first {
			s.warnAbout(ctx, p.catalog)
		}
		if err := s.passMarker(ctx, &p); err != nil {
			return nil, err
		}
		s.fingerprint = fingerprint
		return s.refused, nil
	}
	if catchUp {
		if err := s.passMarker(ctx, nil); err != nil {
			return nil, err
		}
	}
	return nil, s.call(ctx, func() {
		s.tracker.CheckedLSN = p.lsn
		s.tracker.CheckedTime = p.time
	})
}

func (s *session) readCatalog(ctx context.Context, p *poll) error {
	refused, err := s.updateMembership(ctx)
	if err != nil {
		return err
	}
	if refused != nil && (s.refused == nil || s.refused.Error() != refused.Error()) {
		s.logger.Error("some tables are NOT archived", "error", refused)
	}
	s.refused = refused
	if refused == nil {
		s.vitals.CannotCapture("")
	} else if problem.IsPermanent(refused) {
		s.vitals.CannotCapture(refused.Error())
	}
	if s.retryTriggersAt, err = s.addSessionTriggers(ctx); err != nil {
		return err
	}
	watch, err := s.readSecret(ctx)
	if err != nil {
		return err
	}
	if p.catalog, err = s.describe(ctx, s.pool, nil); err != nil {
		return err
	}
	// A trigger counts only if its reports could be recognised from before this snapshot on.
	if p.catalog.Watch != watch {
		p.catalog.Watch = ""
	}
	return nil
}

// readSecret learns the event trigger's secret. It returns the trigger's watch, or "" if its reports cannot be used.
func (s *session) readSecret(ctx context.Context) (watch string, err error) {
	var secret string
	err = s.pool.QueryRow(ctx, fmt.Sprintf("SELECT last_value::text, coalesce(%s, '') FROM waltrail.%s_secret", s.sql.watch, s.options.Slot)).
		Scan(&secret, &watch)
	switch pgconnect.Code(err) {
	case pgerrcode.UndefinedTable, pgerrcode.InvalidSchemaName, pgerrcode.InsufficientPrivilege:
		return "", nil
	}
	if err == nil {
		s.secret.Store(&secret)
	}
	return watch, err
}

func (s *session) isSecret(token []byte) bool {
	secret := s.secret.Load()
	return secret != nil && subtle.ConstantTimeCompare(token, []byte(*secret)) == 1
}

// passMarker sends a token through the WAL and waits until the stream reaches it. There the loop applies the poll, if any.
func (s *session) passMarker(ctx context.Context, p *poll) error {
	token := rand.Text()
	marker := &pendingMarker{poll: p, reached: make(chan struct{})}
	s.markers.Store(token, marker)
	defer s.markers.Delete(token)
	if err := s.emitToken(ctx, token); err != nil {
		return err
	}
	select {
	case <-marker.reached:
		// The marker's own transaction must end too, or a stop would split it.
		return s.call(ctx, func() {})
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (s *Source) emitToken(ctx context.Context, token string) error {
	if _, err := s.pool.Exec(
		ctx,
		"SELECT pg_logical_emit_message(true, $1::text, ''::text)",
		internalPrefix+token,
	); err != nil {
		return fmt.Errorf("write a marker to the WAL: %w", err)
	}
	return nil
}

// reachMarker ignores the tokens of earlier sessions and of other archives.
func (s *session) reachMarker(token string) error {
	if token == hurryToken {
		s.wantHurry.Raise()
	}
	found, ok := s.markers.LoadAndDelete(token)
	if !ok {
		return nil
	}
	marker := found.(*pendingMarker)
	defer close(marker.reached)
	if marker.poll == nil {
		return nil
	}
	return s.tracker.applyPoll(marker.poll)
}
