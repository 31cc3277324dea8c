package postgres

import (
	"context"
	"crypto/rand"
	"fmt"
)

// watermark is a token on its way through the WAL. When the stream reaches it, the stream has every transaction that
// committed before it was sent.
type watermark struct {
	// apply, if set, runs at that point. Its markers belong to the watermark's transaction, and so have a time.
	apply   func() error
	reached chan struct{}
}

// awaitWatermark sends a watermark and waits until the stream reaches it. There the loop runs apply, if set.
func (s *session) awaitWatermark(ctx context.Context, apply func() error) error {
	token := rand.Text()
	mark := &watermark{apply: apply, reached: make(chan struct{})}
	s.watermarks.Store(token, mark)
	defer s.watermarks.Delete(token)
	if err := s.sendWatermark(ctx, token); err != nil {
		return err
	}

	select {
	case <-mark.reached:
		// An empty call waits for the watermark's own transaction to end, which a stop would otherwise split.
		return s.loop.Do(ctx, func() {})
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (s *Source) sendWatermark(ctx context.Context, token string) error {
	const query = "SELECT pg_logical_emit_message(true, $1::text, ''::text)"
	if _, err := s.pool.Exec(ctx, query, internalPrefix+token); err != nil {
		return fmt.Errorf("write a watermark to the WAL: %w", err)
	}
	return nil
}

// reachWatermark acts on a token in the stream. It ignores those of earlier sessions and of other archives.
func (s *session) reachWatermark(token string) error {
	if token == hurryToken {
		s.wantHurry.Raise()
	}
	found, ok := s.watermarks.LoadAndDelete(token)
	if !ok {
		return nil
	}
	mark := found.(*watermark)
	defer close(mark.reached)
	if mark.apply == nil {
		return nil
	}
	return mark.apply()
}
