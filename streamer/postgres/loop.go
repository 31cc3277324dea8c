package postgres

import (
	"context"
	"errors"
	"time"
)

// loop runs until ctx ends or something fails. It flushes the log whenever it ends between two messages.
func (s *session) loop(ctx context.Context) error {
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	for {
		timer.Reset(time.Until(s.log.Deadline(s.lsn)))
		var err error
		select {
		case chunk, open := <-s.replication.chunks:
			if !open {
				return errors.Join(s.replication.err, s.log.Flush(s.position()))
			}
			err = s.handleChunk(ctx, chunk)
			s.replication.spent <- emptied(chunk)
		case call := <-s.openCalls():
			err = call()
		case <-timer.C:
			err = s.log.Cut(s.position())
		case <-s.log.Failed():
			return s.log.Flush(s.position())
		case <-ctx.Done():
			return s.log.Flush(s.position())
		}
		if err != nil {
			return err
		}
	}
}

// openCalls lets calls in only between transactions, so that nothing lands inside one.
func (s *session) openCalls() <-chan func() error {
	if s.inTransaction || s.overlap != nil {
		return nil
	}
	return s.calls
}

// handleChunk also serves one waiting call, so that a busy stream and a copy share the loop.
func (s *session) handleChunk(ctx context.Context, chunk []byte) error {
	// A stop must not cut a message short by cancelling a look-up in the catalog.
	ctx = context.WithoutCancel(ctx)
	offered := false
	for message := range frames(chunk) {
		if err := s.handle(ctx, message); err != nil {
			return err
		}
		if err := s.cutIfFull(); err != nil {
			return err
		}
		if calls := s.openCalls(); calls != nil && !offered {
			offered = true
			select {
			case call := <-calls:
				if err := call(); err != nil {
					return err
				}
			default:
			}
		}
	}
	return nil
}

func (s *session) cutIfFull() error {
	if s.log.Full() {
		return s.log.Cut(s.position())
	}
	return nil
}

// call runs an action on the loop, between transactions, and waits for it.
func (s *session) call(ctx context.Context, action func()) error {
	done := make(chan struct{})
	select {
	case s.calls <- func() error {
		action()
		close(done)
		s.log.Complete()
		return s.cutIfFull()
	}:
		<-done
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
