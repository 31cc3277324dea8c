package streamer

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"time"

	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/parquet"
)

// A source keeps its state, such as what it knows of each table, in the batches, as JSON values by key. That can be
// as large as the source's catalog, so most batches hold only the entries that changed. They form a chain: a footer's
// StatePrevious names the last batch before it that holds any entries, and StateBase the last that holds them all.

// The source's state can be as large as its catalog, so most batches hold only the entries that changed.
const (
	// maxStateLinks bounds the batches that a restart reads.
	maxStateLinks = 16
	// maxStateAge, in batches, bounds how long the state keeps old batches from expiring.
	maxStateAge = 1000
)

// sourceState is the source's state, and where its chain stands.
type sourceState struct {
	entries map[string]json.RawMessage
	// changed has the entries that no batch holds yet.
	changed map[string]json.RawMessage
	// base and last are the first and last batch of the chain, and links is its length.
	base, last int64
	links      int
	// rebase means that the next batch must hold the whole state.
	rebase bool
}

// removed is stored in place of an entry that has been removed.
var removed = json.RawMessage("null")

// readState follows the chain from head back to its base.
func readState(ctx context.Context, s store.Store, head *parquet.Batch) (*sourceState, error) {
	state := &sourceState{
		entries: map[string]json.RawMessage{},
		changed: map[string]json.RawMessage{},
		base:    head.StateBase,
	}
	batch := head
	for {
		part, err := batch.State()
		if err != nil {
			return nil, err
		}
		state.addOlder(batch.Number, part)
		if batch.Number == state.base {
			break
		}

		if batch.StatePrevious < state.base || batch.StatePrevious >= batch.Number {
			cause := fmt.Errorf("its state refers to batch %d", batch.StatePrevious)
			return nil, store.Damaged(store.Batches.Key(batch.Number), cause)
		}
		batch, err = parquet.ReadBatch(ctx, s, batch.StatePrevious)
		if err != nil {
			return nil, err
		}
	}

	maps.DeleteFunc(state.entries, func(_ string, value json.RawMessage) bool {
		return bytes.Equal(value, removed)
	})
	return state, nil
}

// addOlder takes from a batch the entries that no newer batch has replaced.
func (s *sourceState) addOlder(batch int64, part map[string]json.RawMessage) {
	if len(part) > 0 || batch == s.base {
		s.last = max(s.last, batch)
		s.links++
	}
	for key, value := range part {
		if _, replaced := s.entries[key]; !replaced {
			s.entries[key] = value
		}
	}
}

// set changes an entry, or removes it if value is nil.
func (s *sourceState) set(key string, value json.RawMessage) {
	if bytes.Equal(value, s.entries[key]) {
		return
	}
	if value == nil {
		delete(s.entries, key)
		s.changed[key] = removed
		return
	}
	s.entries[key] = value
	s.changed[key] = value
}

// take links the footer into the chain, and returns the entries that its batch must hold.
func (s *sourceState) take(footer *parquet.BatchFooter) map[string]json.RawMessage {
	part := s.changed
	footer.StatePrevious = s.last
	if len(part) > 0 {
		s.changed = map[string]json.RawMessage{}
		s.last = footer.Number
		s.links++
	}

	tooLong := s.links > maxStateLinks
	tooOld := footer.Number-s.base >= maxStateAge
	wholeIsNoLarger := len(part) > 0 && len(part) >= len(s.entries)
	if s.rebase || tooLong || tooOld || wholeIsNoLarger {
		part = s.entries
		s.base = footer.Number
		s.last = footer.Number
		s.links = 1
		s.rebase = false
	}
	footer.StateBase = s.base
	return s.withRules(part)
}

// Rebase makes the source's state independent of the batches up to number upTo, so that those may be deleted.
// If the chain starts among them, it appends an empty batch with the whole state.
// It needs no source. A streamer that is running meets a conflict, and connects again.
func Rebase(ctx context.Context, archive store.Store, upTo int64) error {
	head, err := readHead(ctx, archive, 0)
	if err != nil {
		return err
	}
	if head == nil || head.StateBase > upTo {
		return nil
	}
	state, err := readState(ctx, archive, head)
	if err != nil {
		return err
	}

	footer := head.BatchFooter
	footer.Number = head.Number + 1
	footer.Previous = head.SHA256
	footer.Created = time.Now().UTC()
	footer.StartLSN = head.EndLSN
	footer.FirstSeq = head.LastSeq + 1
	state.rebase = true
	whole := state.take(&footer)

	var file bytes.Buffer
	if err := parquet.NewBatchWriter().Finish(&file, footer, whole); err != nil {
		return err
	}
	return commitBatch(ctx, archive, footer, file.Bytes())
}
