package pace

import (
	"context"

	"golang.org/x/time/rate"
)

// burst is the most bytes that pass at once.
const burst = 64 << 10

// Throttle limits the bytes that pass each second. The zero value has no limit.
type Throttle struct{ limiter *rate.Limiter }

// NewThrottle returns a throttle for a limit in bytes a second, or with 0 for no limit.
func NewThrottle(limit int64) Throttle {
	if limit <= 0 {
		return Throttle{}
	}
	return Throttle{limiter: rate.NewLimiter(rate.Limit(limit), int(min(limit, burst)))}
}

// Take waits until this many bytes may pass.
func (t Throttle) Take(ctx context.Context, bytes int) error {
	if t.limiter == nil {
		return nil
	}
	// The limiter refuses more than its burst in one call.
	for bytes > 0 {
		portion := min(bytes, t.limiter.Burst())
		if err := t.limiter.WaitN(ctx, portion); err != nil {
			return err
		}
		bytes -= portion
	}
	return nil
}
