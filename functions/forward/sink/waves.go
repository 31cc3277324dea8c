package sink

import (
	"context"

	"golang.org/x/sync/errgroup"
)

// Limits bound the number and the total Size of the events in one call to a service.
type Limits struct{ Count, Bytes int }

// Calls splits events, in order, into calls within the limits. An event that is larger than Bytes gets its own.
func (l Limits) Calls(events []*Event) [][]*Event {
	var calls [][]*Event
	start := 0
	size := 0
	for i, e := range events {
		full := i-start == l.Count || size+e.Size() > l.Bytes
		if full && i > start {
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

const concurrentCalls = 8

// InWaves implements Send for a service whose calls can partly fail, so that an event could pass an earlier one in the
// same call. It sends the first event of each Group, then, once all of those are through, the second, and so on.
// call must return an error unless it marks all of its events.
func InWaves(events []*Event, limits Limits, call func([]*Event) error) error {
	for _, wave := range splitIntoWaves(events) {
		if err := sendWave(wave, limits, call); err != nil {
			return err
		}
	}
	return nil
}

func splitIntoWaves(events []*Event) [][]*Event {
	var waves [][]*Event
	nextWave := map[string]int{}
	for _, e := range events {
		group := e.Group()
		wave := nextWave[group]
		if wave == len(waves) {
			waves = append(waves, nil)
		}
		waves[wave] = append(waves[wave], e)
		nextWave[group]++
	}
	return waves
}

// sendWave makes a wave's calls concurrently. After a failure it starts no more, but lets those under way finish.
func sendWave(wave []*Event, limits Limits, call func([]*Event) error) error {
	running, untilFailure := errgroup.WithContext(context.Background())
	running.SetLimit(concurrentCalls)
	for _, events := range limits.Calls(wave) {
		running.Go(func() error {
			if untilFailure.Err() != nil {
				return nil
			}
			return call(events)
		})
	}
	return running.Wait()
}
