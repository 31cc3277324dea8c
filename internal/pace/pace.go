// Package pace has small tools for timing work. The main one, Pacer, lets the functions stop before a deadline such as
// Lambda's, with every step that they began committed. Throttle limits a rate of bytes, and Signal wakes a goroutine.
package pace

import (
	"context"
	"time"
)

// Pacer times the steps of one run, to tell whether another will fit before the deadline.
type Pacer struct {
	// deadline is zero if there is none.
	deadline time.Time
	// stepStart is when the current step began.
	stepStart   time.Time
	longestStep time.Duration
}

// New returns a pacer for ctx's deadline.
func New(ctx context.Context) *Pacer {
	deadline, _ := ctx.Deadline()
	return &Pacer{deadline: deadline}
}

// Next ends the current step, if any, and starts another. It reports whether there is time for that one, which means
// more than twice the longest step so far.
func (p *Pacer) Next() bool {
	if !p.stepStart.IsZero() {
		p.longestStep = max(p.longestStep, time.Since(p.stepStart))
	}
	p.stepStart = time.Now()
	return p.deadline.IsZero() || time.Until(p.deadline) > 2*p.longestStep
}

// HasTimeForMore reports whether the current step may take on more work. That is so for the first sixth of the
// time that it had, since finishing the work can take several times as long as taking it on.
func (p *Pacer) HasTimeForMore() bool {
	return p.deadline.IsZero() || time.Since(p.stepStart) < p.deadline.Sub(p.stepStart)/6
}

// Optional returns a context for work that can be abandoned. It ends after three quarters of the remaining time, which
// leaves the rest for committing.
func (p *Pacer) Optional(ctx context.Context) (context.Context, context.CancelFunc) {
	if p.deadline.IsZero() {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, time.Until(p.deadline)*3/4)
}

// Sleep waits for a duration. If ctx ends first, it returns ctx's cause.
func Sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-time.After(duration):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
