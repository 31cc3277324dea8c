package sink

import (
	"context"

	"golang.org/x/sync/errgroup"
)

// Limits bound one call. An event that is larger than Bytes goes alone.
type Limits struct{ Count, Bytes int }

// Calls splits events into runs within the limits.
func (l Limits) Calls(events []*Event) (calls [][]*Event) {
	start := 0
	size := 0
	for i, e := range events {
		if i > start && (i-start == l.Count || size+e.Size() > l.Bytes) {
			calls = append(calls, events[start:i])
			start = i
			size = 0
		}
		size += e.Size()
	}
	if start < len(events) {
		calls = append(calls, events[start:])
	}
	return calls
}

const callsAtOnce = 8

// InWaves is Send for a service whose calls can partly fail. A wave has one event of each group, and starts once the one before is through.
// Call must fail unless it marks all of its events.
func InWaves(events []*Event, limits Limits, call func([]*Event) error) error {
	var waves [][]*Event
	counts := map[string]int{}
	for _, e := range events {
		group := e.Group()
		if counts[group] == len(waves) {
			waves = append(waves, nil)
		}
		waves[counts[group]] = append(waves[counts[group]], e)
		counts[group]++
	}
	for _, wave := range waves {
		running, failed := errgroup.WithContext(context.Background())
		running.SetLimit(callsAtOnce)
		for _, part := range limits.Calls(wave) {
			running.Go(func() error {
				if failed.Err() != nil {
					return nil
				}
				return call(part)
			})
		}
		if err := running.Wait(); err != nil {
			return err
		}
	}
	return nil
}
