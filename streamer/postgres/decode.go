package postgres

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"

	"github.com/jackc/pglogrepl"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/streamer/capture"
)

// openTransaction is the transaction being received.
type openTransaction struct {
	transaction
	// id is the xid with its epoch, as pg_current_xact_id() gives it.
	id int64
	// messages counts its changes so far, and the archive has the first skip of them.
	messages, skip int64
	archived       bool
	// context is what the application last claimed, and session what the trigger last saw.
	context, session []change.Pair
}

// handle acts on one message of the replication protocol.
func (s *session) handle(ctx context.Context, message []byte) error {
	w := wire{rest: message}
	var err error
	switch w.byte() {
	case pglogrepl.XLogDataByteID:
		w.take(24)
		err = s.decode(ctx, &w)
	case pglogrepl.PrimaryKeepaliveMessageByteID:
		lsn := w.int64()
		_ = w.time()
		replyWanted := w.byte() != 0
		if !w.bad && !s.inTransaction {
			err = s.advance(lsn)
		}
		// A server that is shutting down waits until everything is confirmed.
		if err == nil && replyWanted {
			err = s.log.Cut(s.position())
		}
	}
	if w.bad {
		return errMalformed
	}
	return err
}

func (s *session) decode(ctx context.Context, w *wire) error {
	switch kind := pglogrepl.MessageType(w.byte()); kind {
	case pglogrepl.MessageTypeBegin:
		s.tx = openTransaction{transaction: transaction{LSN: w.int64(), Time: w.time(), XID: w.uint32()}}
		s.recentXID += int64(int32(s.tx.XID - uint32(s.recentXID)))
		s.tx.id = s.recentXID
		s.inTransaction = true
	case pglogrepl.MessageTypeCommit:
		w.take(9)
		if end := w.int64(); !w.bad {
			return s.commit(end)
		}
	case pglogrepl.MessageTypeRelation:
		return s.readRelation(w.rest)
	case pglogrepl.MessageTypeMessage:
		if transactional := w.byte()&1 != 0; !transactional {
			return s.readLoneMessage(w)
		}
		fallthrough
	case pglogrepl.MessageTypeInsert,
		pglogrepl.MessageTypeUpdate,
		pglogrepl.MessageTypeDelete,
		pglogrepl.MessageTypeTruncate:
		return s.readChange(ctx, kind, w)
	case pglogrepl.MessageTypeOrigin, pglogrepl.MessageTypeType:
	default:
		w.bad = true
	}
	return nil
}

func (s *session) readRelation(body []byte) error {
	message := new(pglogrepl.RelationMessage)
	if err := message.Decode(body); err != nil {
		return fmt.Errorf("%w: %w", errMalformed, err)
	}
	// Names from the catalog pass through JSON, which replaces bytes that are not UTF-8 in this way.
	asJSON := func(name *string) { *name = string([]rune(*name)) }
	asJSON(&message.Namespace)
	asJSON(&message.RelationName)
	for _, column := range message.Columns {
		asJSON(&column.Name)
	}
	s.relations[message.RelationID] = &relation{RelationMessage: message}
	return nil
}

func (s *session) readChange(ctx context.Context, kind pglogrepl.MessageType, w *wire) error {
	if !s.inTransaction {
		return errMalformed
	}
	if s.tx.messages == 0 {
		if err := s.admit(); err != nil {
			return err
		}
	}
	// A transaction that is resumed halfway needs these too.
	s.tx.messages++
	if kind == pglogrepl.MessageTypeMessage && s.readWho(*w) || s.tx.archived || s.tx.messages <= s.tx.skip {
		return nil
	}
	switch kind {
	case pglogrepl.MessageTypeMessage:
		w.int64()
		return s.readMessage(w)
	case pglogrepl.MessageTypeTruncate:
		count := w.uint32()
		_ = w.byte()
		for ; count > 0 && !w.bad; count-- {
			if err := s.readRow(ctx, change.Truncate, w); err != nil {
				return err
			}
		}
		return nil
	case pglogrepl.MessageTypeInsert:
		return s.readRow(ctx, change.Insert, w)
	case pglogrepl.MessageTypeUpdate:
		return s.readRow(ctx, change.Update, w)
	}
	return s.readRow(ctx, change.Delete, w)
}

func (s *session) readRow(ctx context.Context, op change.Op, w *wire) error {
	r := s.relations[w.uint32()]
	if r == nil {
		return errMalformed
	}
	if r.outdated(s.tracker) {
		if err := s.tracker.bind(ctx, r, s.tx.id); err != nil {
			return err
		}
	}
	if r.ignored {
		return nil
	}
	c := s.next(op, r.table)
	size := int64(len(w.rest))
	c.Source = s.sourceOf(r.source)
	if op != change.Truncate {
		r.readImages(w, c)
	} else if r.entry.Unlisted != nil {
		// A truncate resets the server's count of writes.
		r.entry.Unlisted = nil
		s.tracker.save(r.RelationID)
	}
	if w.bad || !r.guard.Screen(c) {
		return nil
	}
	if size > s.options.MaxValueSize {
		if err := capture.CheckSize(s.options.MaxValueSize, c); err != nil {
			return err
		}
	}
	if r.entry.Copy != nil && c.Op == change.Update && len(c.Before) > 0 {
		s.tracker.noteMove(r.RelationID, c)
	}
	if r.table.RetentionMillis != 0 && c.Op != change.Insert && r.entry.Churned == 0 {
		r.entry.Churned = c.CommitTime
		s.tracker.save(r.RelationID)
	}
	s.log.Append(c)
	if op == change.Update && c.Op == change.Insert {
		s.noteEntry(r, c)
	}
	return nil
}

// readImages reads the old row, if there is one, and then the new.
func (r *relation) readImages(w *wire, c *change.Change) {
	image := w.byte()
	if image == 'K' || image == 'O' {
		c.Before = c.Before.Blank(len(r.table.Columns))
		w.tuple(c.Before, r.positions)
		// In a key image the other columns come as NULL, which only means "not sent".
		for i := 0; image == 'K' && i < len(r.positions); i++ {
			if r.Columns[i].Flags&keyFlag == 0 && r.positions[i] >= 0 {
				c.Before[r.positions[i]] = change.Value{}
			}
		}
		if c.Op == change.Delete {
			return
		}
		image = w.byte()
	}
	w.bad = w.bad || image != 'N'
	c.After = c.After.Blank(len(r.table.Columns))
	w.tuple(c.After, r.positions)
	// An untouched large value is not sent again, but the old row may have it.
	for i, old := range c.Before {
		if c.After[i].Presence == change.Absent {
			c.After[i] = old
		}
	}
}

// readLoneMessage reads a message that belongs to no transaction.
func (s *session) readLoneMessage(w *wire) error {
	end := w.int64()
	if s.overlap != nil && end <= s.overlap.end {
		return nil
	}
	if err := s.advance(end); err != nil || s.overlap != nil {
		return err
	}
	err := s.readMessage(w)
	s.log.Complete()
	return err
}

func (s *session) readMessage(w *wire) error {
	prefix := w.string()
	content := w.take(int(w.uint32()))
	token, internal := bytes.CutPrefix(prefix, []byte(internalPrefix))
	switch {
	case w.bad:
	case !internal:
		c := s.next(change.Message, nil)
		c.Details = []change.Pair{{Key: "prefix", Value: string(prefix)}, {Key: "content", Value: string(content)}}
		s.log.Append(c)
	case !s.inTransaction:
	case s.isSecret(token):
		var r report
		if err := json.Unmarshal(content, &r); err != nil {
			s.logger.Warn("the event trigger sent a report that cannot be read", "error", err)
			r = report{Missed: true}
		}
		return s.tracker.applyReport(&r, s.tx.id)
	default:
		return s.reachMarker(string(token))
	}
	return nil
}

// next returns the session's one change, cleared and stamped with the stream's position.
func (s *session) next(op change.Op, table *change.Table) *change.Change {
	c := &s.change
	*c = change.Change{Op: op, Table: table, LSN: s.lsn, CommitTime: s.time, Before: c.Before[:0], After: c.After[:0]}
	if s.inTransaction {
		c.LSN = s.tx.LSN
		c.TxID = s.tx.id
		c.CommitTime = s.tx.Time
		c.Context = s.tx.context
	}
	return c
}

func (s *session) emit(op change.Op, table *change.Table, marker change.Marker) {
	c := s.next(op, table)
	c.Details = marker.Details()
	if table != nil {
		c.Source = partitionSource(table)
	}
	s.log.Append(c)
}
