package store

import (
	"context"
	"iter"
)

// Ahead yields read(first) to read(last) in order. Up to width of them run early, which hides a store's latency.
func Ahead[T any](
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
		var started []chan result
		defer func() {
			cancel()
			for _, pending := range started {
				<-pending
			}
		}()
		for next := first; next <= last || len(started) > 0; {
			for ; next <= last && len(started) < width; next++ {
				done := make(chan result, 1)
				number := next
				started = append(started, done)
				go func() {
					value, err := read(ctx, number)
					done <- result{value, err}
				}()
			}
			r := <-started[0]
			started = started[1:]
			if !yield(r.value, r.err) {
				return
			}
		}
	}
}
