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

// readHead returns the newest batch above known, or nil.
func readHead(ctx context.Context, s store.Store, known int64) (*parquet.Batch, error) {
	newest, err := store.Batches.Newest(ctx, s, known)
	if err != nil || newest == known {
		return nil, err
	}
	return parquet.ReadBatch(ctx, s, newest)
}

// The source's state can be as large as its catalog, so most batches hold only the entries that changed.
const (
	// maxStateLinks bounds the batches that a restart reads.
	maxStateLinks = 16
	// maxStateAge, in batches, bounds how long the state keeps old batches from expiring.
	maxStateAge = 1000
)

// sourceState is a source's keyed memory, kept in batch footers as a base and a chain of changes.
type sourceState struct {
	entries map[string]json.RawMessage
	changed map[string]json.RawMessage
	// base and last are the batches that hold the whole and the latest part.
	base, last int64
	links      int
	rebase     bool
}

var removed = json.RawMessage("null")

func readState(ctx context.Context, s store.Store, head *parquet.Batch) (*sourceState, error) {
	state := &sourceState{
		entries: map[string]json.RawMessage{},
		changed: map[string]json.RawMessage{},
		base:    head.StateBase,
	}
	for batch := head; ; {
		part, err := batch.State()
		if err != nil {
			return nil, err
		}
		if len(part) > 0 || batch.Number == state.base {
			state.last = max(state.last, batch.Number)
			state.links++
		}
		for key, value := range part {
			if _, newer := state.entries[key]; !newer {
				state.entries[key] = value
			}
		}
		if batch.Number == state.base {
			break
		}
		if batch.StatePrevious < state.base || batch.StatePrevious >= batch.Number {
			return nil, store.Damaged(
				store.Batches.Key(batch.Number),
				fmt.Errorf("its state refers to batch %d", batch.StatePrevious),
			)
		}
		if batch, err = parquet.ReadBatch(ctx, s, batch.StatePrevious); err != nil {
			return nil, err
		}
	}
	maps.DeleteFunc(
		state.entries,
		func(_ string, value json.RawMessage) bool { return string(value) == string(removed) },
	)
	return state, nil
}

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
	if s.rebase || s.links > maxStateLinks || footer.Number-s.base >= maxStateAge ||
		len(part) > 0 && len(part) >= len(s.entries) {
		part = s.entries
		s.base = footer.Number
		s.last = footer.Number
		s.links = 1
		s.rebase = false
	}
	footer.StateBase = s.base
	return part
}

// Rebase appends an empty batch with the source's whole state, unless that starts behind a batch already.
// It needs no source. A streamer that is running meets a conflict, and connects again.
func Rebase(ctx context.Context, archive store.Store, behind int64) error {
	head, err := readHead(ctx, archive, 0)
	if err != nil || head == nil || head.StateBase > behind {
		return err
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
