package sink

import (
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
)

func TestWavesKeepLimitsAndOrderThroughFailures(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	limits := Limits{Count: 10, Bytes: 4000}
	var events []*Event
	for seq := range int64(2000) {
		key := byte(random.IntN(60))
		// Most values are empty, and a few are above the limit.
		size := random.IntN(2) * random.IntN(3) * random.IntN(2500)
		events = append(events, &Event{Key: []byte{key}, Seq: seq, Value: make([]byte, size)})
	}

	var lock sync.Mutex
	arrived := map[byte][]int64{}
	// The service takes a call's events in any order, and fails one in twenty.
	service := func(call []*Event) (err error) {
		lock.Lock()
		defer lock.Unlock()
		size := 0
		for _, i := range random.Perm(len(call)) {
			e := call[i]
			size += e.Size()
			if random.IntN(20) == 0 {
				err = errors.New("throttled")
				continue
			}
			e.Sent = true
			arrived[e.Key[0]] = append(arrived[e.Key[0]], e.Seq)
		}
		if len(call) > limits.Count || len(call) > 1 && size > limits.Bytes {
			t.Errorf("a call has %d events and %d bytes", len(call), size)
		}
		return err
	}
	pending := slices.Clone(events)
	for len(pending) > 0 {
		_ = InWaves(pending, limits, service)
		pending = slices.DeleteFunc(pending, (*Event).Done)
	}

	total := 0
	for key, seqs := range arrived {
		total += len(seqs)
		if !slices.IsSorted(seqs) {
			t.Errorf("key %d got %v", key, seqs)
		}
	}
	if total != len(events) {
		t.Errorf("%d of %d events arrived", total, len(events))
	}
}
