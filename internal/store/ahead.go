package store

import (
	"context"
	"iter"
)

// ReadAhead yields the results of read for each number from first to last, in order. Up to width reads run at
// once, which hides a store's latency. An error does not end the sequence. If the caller stops early, the reads that
// are still running are cancelled and waited for.
func ReadAhead[T any](
	ctx context.Context,
	first, last int64,
	width int,
	read func(context.Context, int64) (T, error),
) iter.Seq2[T, error] {
	type result struct {
		value T
		err   error
	}
	return func(yield func(T, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		// started has a channel for each read whose result has not been yielded, oldest first.
		var started []chan result
		defer func() {
			cancel()
			for _, pending := range started {
				<-pending
			}
		}()
		start := func(number int64) {
			done := make(chan result, 1)
			started = append(started, done)
			go func() {
				value, err := read(ctx, number)
				done <- result{value: value, err: err}
			}()
		}

		next := first
		for next <= last || len(started) > 0 {
			for next <= last && len(started) < width {
				start(next)
				next++
			}
			oldest := <-started[0]
			started = started[1:]
			if !yield(oldest.value, oldest.err) {
				return
			}
		}
	}
}
