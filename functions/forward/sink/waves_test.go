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
		events = append(
			events,
			&Event{
				Key:   []byte{byte(random.IntN(60))},
				Seq:   seq,
				Value: make([]byte, random.IntN(2)*random.IntN(3)*random.IntN(2500)),
			},
		)
	}
	var lock sync.Mutex
	arrived := map[byte][]int64{}
	for pending := events; len(pending) > 0; pending = slices.DeleteFunc(slices.Clone(pending), (*Event).Done) {
		_ = InWaves(pending, limits, func(call []*Event) (err error) {
			lock.Lock()
			defer lock.Unlock()
			size := 0
			for _, i := range random.Perm(len(call)) {
				size += call[i].Size()
				if random.IntN(20) == 0 {
					err = errors.New("throttled")
				} else {
					call[i].Sent, arrived[call[i].Key[0]] = true, append(arrived[call[i].Key[0]], call[i].Seq)
				}
			}
			if len(call) > limits.Count || len(call) > 1 && size > limits.Bytes {
				t.Errorf("a call has %d events and %d bytes", len(call), size)
			}
			return err
		})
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
