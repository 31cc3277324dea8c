package postgres

import (
	"context"
	"encoding/json"
	"time"

	"github.com/waltrail/waltrail/streamer"
)

// transaction identifies a transaction well enough to tell it from one with the same LSN on a restored server.
type transaction struct {
	LSN  int64  `json:"lsn"`
	XID  uint32 `json:"xid"`
	Time int64  `json:"time"`
}

// checkpoint is the source's part of a batch's footer. It only counts transactions that had a change in them,
// since servers differ in whether they send the others.
type checkpoint struct {
	Last transaction `json:"last,omitzero"`
	// Open is the transaction that the batch ends in, after Messages of its changes. Rows can share an LSN, so they are counted.
	Open     transaction `json:"open,omitzero"`
	Messages int64       `json:"messages,omitempty"`
	// Floor is where the epoch began. A slot that falls behind it repeats transactions that are not wanted.
	Floor int64 `json:"floor,omitempty"`
	trackerCheckpoint
}

// Start implements streamer.Source.
func (s *Source) Start(ctx context.Context) (streamer.Position, error) {
	start := streamer.Position{Checkpoint: json.RawMessage("{}")}
	if err := s.checkRules(ctx); err != nil {
		return start, err
	}
	if _, err := s.setUp(ctx, newArchive); err != nil {
		return start, err
	}
	slot, err := s.readSlot(ctx, newArchive)
	if err != nil {
		return start, err
	}
	start.LSN = slot.confirmed
	err = s.pool.QueryRow(ctx, "SELECT now()").Scan(&start.Time)
	start.Time = start.Time.UTC()
	return start, err
}

// overlap follows the part of the stream that the archive has already, and checks that it is the same history.
type overlap struct {
	checkpoint
	// end is the archive's LSN.
	end int64
	// owesLast means that the stream must still repeat Last.
	owesLast bool
}

func newOverlap(stored checkpoint, end, slot int64) *overlap {
	return &overlap{checkpoint: stored, end: end, owesLast: stored.Last.LSN >= slot}
}

type verdict int

const (
	archived verdict = iota
	fresh
	diverged
)

// judge places a transaction that has changes.
func (o *overlap) judge(tx transaction) verdict {
	switch {
	case tx.LSN < max(o.Last.LSN, o.Floor):
		return archived
	case tx == o.Last:
		o.owesLast = false
		return archived
	case tx.LSN < o.end, o.owesLast, o.Messages > 0 && tx != o.Open:
		return diverged
	}
	return fresh
}

// reach places a position between transactions.
func (o *overlap) reach(lsn int64) verdict {
	switch {
	case o.owesLast && lsn >= o.end, o.Messages > 0 && lsn > o.Open.LSN:
		return diverged
	case lsn < o.end, o.Messages > 0:
		return archived
	}
	return fresh
}

func microsToTime(micros int64) time.Time { return time.UnixMicro(micros).UTC() }
