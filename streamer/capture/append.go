package capture

import (
	"time"

	"github.com/waltrail/waltrail/internal/change"
)

// LSN is just behind the last whole transaction.
func (s *Session) LSN() int64 { return s.lsn }

// Time is that of the latest commit, in microseconds.
func (s *Session) Time() int64 { return s.time }

// Begin starts a transaction, or goes on with the one that the log ends in.
func (s *Session) Begin(tx Transaction) {
	s.tx = tx
	s.Open = true
}

// Commit ends the transaction, if one is open.
func (s *Session) Commit() {
	if s.Open {
		s.lsn = max(s.lsn, s.tx.LSN+1)
		s.time = max(s.time, s.tx.Time)
		s.Open = false
		s.log.Complete()
	}
}

// Advance notes that every transaction before an LSN has been received.
func (s *Session) Advance(lsn int64) { s.lsn = max(s.lsn, lsn) }

// Hurry has the place stored within the flush interval.
func (s *Session) Hurry() { s.log.Hurry() }

// next returns the session's one change, cleared and stamped with the stream's position.
func (s *Session) next(op change.Op, table *change.Table) *change.Change {
	c := &s.change
	*c = change.Change{Op: op, Table: table, LSN: s.lsn, CommitTime: s.time, Before: c.Before[:0], After: c.After[:0]}
	if s.Open {
		c.LSN = s.tx.LSN
		c.TxID = s.tx.LSN
		c.CommitTime = s.tx.Time
		c.Context = s.tx.Context
		c.Source = s.tx.Source
	}
	return c
}

func (s *Session) emit(op change.Op, table *change.Table, marker change.Marker) {
	c := s.next(op, table)
	c.Details = marker.Details()
	s.log.Append(c)
}

// Message appends a message.
func (s *Session) Message(prefix, content string) {
	c := s.next(change.Message, nil)
	c.Details = []change.Pair{{Key: "prefix", Value: prefix}, {Key: "content", Value: content}}
	s.log.Append(c)
}

// Gap records that changes were lost, and that the stream goes on from an LSN.
func (s *Session) Gap(reason string, lsn int64, at time.Time) error {
	if s.StopAtGap {
		return StopAtGap(reason)
	}
	s.Logger.Error("GAP: changes were lost, so every table is stale until it is copied again", "reason", reason)
	marker := change.Marker{What: "gap", Stale: reason, SinceLSN: s.lsn, SinceTime: time.UnixMicro(s.time)}
	s.lsn = lsn
	s.time = at.UnixMicro()
	s.Open = false
	s.emit(change.Gap, nil, marker)
	for _, t := range s.Captured() {
		s.owe(t, true)
	}
	for _, t := range s.tables {
		t.Born = false
		s.save(t)
	}
	clear(s.touched)
	s.Touch(change.Name{})
	s.log.Complete()
	return nil
}
