package forward

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/time/rate"

	"github.com/waltrail/waltrail/functions/forward/sink"
	"github.com/waltrail/waltrail/internal/pace"
	"github.com/waltrail/waltrail/internal/problem"
)

const (
	// defaultMaxOutage is how long a call that must end retries a sink that takes nothing.
	defaultMaxOutage = 30 * time.Second
	// sendTimeout bounds one attempt, with the connecting that it needs.
	sendTimeout = 30 * time.Second
)

// sender gets events into a sink. It connects, keeps to the rate limit, and retries.
type sender struct {
	open    func(context.Context) (sink.Sink, error)
	owner   sink.Owner
	maxSize int
	// limiter is nil if there is no rate limit.
	limiter *rate.Limiter
	logger  *slog.Logger
	// maxOutage is how long to retry a sink that takes nothing, or 0 for ever.
	maxOutage time.Duration

	// connection is nil until the first attempt, and after a failure.
	connection sink.Sink
	// lastFailure is the error that is being retried, or nil once the events are through.
	lastFailure error
}

func newSender(options Options) *sender {
	s := &sender{open: options.Open, maxSize: options.Traits.MaxSize, logger: options.Logger}
	if options.Rate > 0 {
		burst := max(1, options.Rate/10)
		s.limiter = rate.NewLimiter(rate.Limit(options.Rate), burst)
	}
	return s
}

func newBackOff() *backoff.ExponentialBackOff {
	pause := backoff.NewExponentialBackOff()
	pause.InitialInterval = 50 * time.Millisecond
	pause.MaxInterval = 10 * time.Second
	return pause
}

// deliver returns nil once each event is marked as sent or rejected.
func (s *sender) deliver(ctx context.Context, events []*sink.Event) error {
	burstSize := max(1, len(events))
	if s.limiter != nil {
		burstSize = s.limiter.Burst()
	}

	for burst := range slices.Chunk(events, burstSize) {
		if s.limiter != nil {
			delay := s.limiter.ReserveN(time.Now(), len(burst)).Delay()
			if err := pace.Sleep(ctx, delay); err != nil {
				return err
			}
		}
		s.rejectOversized(burst)
		pending := slices.DeleteFunc(slices.Clone(burst), (*sink.Event).Done)
		if err := s.sendWithRetries(ctx, pending); err != nil {
			return err
		}
	}
	return nil
}

func (s *sender) rejectOversized(events []*sink.Event) {
	for _, event := range events {
		if s.maxSize > 0 && event.Size() > s.maxSize {
			event.Rejected = fmt.Sprintf("it has about %d bytes, and the sink takes %d", event.Size(), s.maxSize)
		}
	}
}

// sendWithRetries sends events, and after each failure the unmarked ones again, over a new connection.
// It overwrites the slice.
func (s *sender) sendWithRetries(ctx context.Context, pending []*sink.Event) error {
	pause := newBackOff()
	lastProgress := time.Now()
	var lastWarning time.Time
	for len(pending) > 0 {
		attempted := len(pending)
		err := s.attempt(ctx, pending)
		pending = slices.DeleteFunc(pending, (*sink.Event).Done)
		if len(pending) == 0 {
			s.lastFailure = nil
			return nil
		}

		s.disconnect()
		if err == nil {
			err = problem.Temporary("check the sink's address", errors.New("the sink's answer leaves events out"))
		}
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case len(pending) < attempted:
			lastProgress = time.Now()
			pause.Reset()
		case problem.IsPermanent(err):
			return err
		case s.maxOutage > 0 && time.Since(lastProgress) > s.maxOutage:
			return fmt.Errorf("it has taken nothing for %s, and the next run goes on from here: %w", s.maxOutage, err)
		case time.Since(lastWarning) > time.Minute:
			lastWarning = time.Now()
			s.logger.Warn("the sink takes nothing, and is tried again", "error", err)
		}

		s.lastFailure = err
		if err := pace.Sleep(ctx, pause.NextBackOff()); err != nil {
			return err
		}
	}
	return nil
}

// attempt sends events once, and connects first if need be.
func (s *sender) attempt(ctx context.Context, events []*sink.Event) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()

	if s.connection == nil {
		connection, err := s.open(ctx)
		if err != nil {
			return err
		}
		s.connection = connection
	}
	if claimer, claims := s.connection.(sink.Claimer); claims {
		if err := claimer.Claim(ctx, s.owner, events); err != nil {
			return err
		}
	}
	return s.connection.Send(ctx, events)
}

func (s *sender) disconnect() {
	if s.connection != nil {
		s.connection.Close()
		s.connection = nil
	}
}
