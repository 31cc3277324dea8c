package postgres

import (
	"bytes"
	"slices"

	"github.com/jackc/pglogrepl"

	"github.com/waltrail/waltrail/internal/change"
)

// The WAL does not say who made a change. Two kinds of logical message do, for the rest of their transaction:
// an application's own, and the session trigger's, which the secret shows to be genuine.

// contextPrefix is that of the messages in which an application says who acts, and why.
const contextPrefix = "waltrail.context"

// sessionPrefix, followed by the event trigger's secret, is that of the session trigger's messages.
const sessionPrefix = internalPrefix + "session:"

// readAttribution takes a message that says who makes the transaction's later changes, and reports false for any
// other. It reads a copy of the wire, so that the caller can then read the message again.
func (s *session) readAttribution(w wire) bool {
	w.int64() // the message's LSN
	prefix := w.string()
	content, size := w.value()
	token, fromTrigger := bytes.CutPrefix(prefix, []byte(sessionPrefix))
	switch {
	case w.bad:
		return false
	case string(prefix) == contextPrefix && size > change.MaxContext:
		s.tx.context = change.OversizedContext(size)
	case string(prefix) == contextPrefix:
		s.tx.context = change.ParseContext(s.charset.DecodeUnlessUTF8(content))
	case fromTrigger && s.isSecret(token) && size > change.MaxContext:
		s.tx.session = change.OversizedContext(size)
	case fromTrigger && s.isSecret(token):
		s.tx.session = change.ParseContext(bytes.ToValidUTF8(s.charset.Decode(content), []byte("\uFFFD")))
	default:
		return false
	}
	return true
}

// sourceOf returns the Source of a row in the open transaction: its table's pairs, and the session trigger's.
func (s *session) sourceOf(table []change.Pair) []change.Pair {
	if len(table) == 0 {
		return s.tx.session
	}
	if len(s.tx.session) == 0 {
		return table
	}
	return slices.Concat(table, s.tx.session)
}

// sameLSNRows is the rows with one LSN at the end of the receiver's buffer.
//
// Decoding sorts a logical message by the LSN at which it ends, which is where the next row starts. So across a
// savepoint those rows can overtake the context message that they belong to. They are held back until the next
// message shows whether that has happened, and if so it is put before them.
type sameLSNRows struct {
	lsn int64
	// start is their offset in the buffer, and size their bytes.
	start, size int
}

// readyBytes returns how much of the buffer need not wait for the next message. Very large rows never wait.
func (r *sameLSNRows) readyBytes(buffer []byte) int {
	if r.size == 0 || r.size > bufferSize {
		return len(buffer)
	}
	return r.start
}

// add puts a message into the buffer.
func (r *sameLSNRows) add(buffer, message []byte) []byte {
	return r.place(appendFrame(buffer, message), len(buffer), len(message))
}

// place moves the buffer's last frame, which begins at start, to where it belongs. Size is that of its message as
// the server sent it, so that the order depends on the stream alone, as resuming inside a transaction demands.
func (r *sameLSNRows) place(buffer []byte, start, size int) []byte {
	frame := wire{rest: buffer[start:]}
	message := frame.frame()
	w := wire{rest: message}
	if w.byte() != pglogrepl.XLogDataByteID {
		return buffer
	}
	lsn := w.int64()
	w.int64() // the end of the server's WAL
	w.time()

	switch kind := pglogrepl.MessageType(w.byte()); kind {
	case pglogrepl.MessageTypeRelation, pglogrepl.MessageTypeType:
	case pglogrepl.MessageTypeInsert,
		pglogrepl.MessageTypeUpdate,
		pglogrepl.MessageTypeDelete,
		pglogrepl.MessageTypeTruncate:
		if lsn != r.lsn || r.size == 0 {
			*r = sameLSNRows{lsn: lsn, start: start}
		}
		r.size += size
	default:
		at := r.readyBytes(buffer[:start])
		w.take(flagsAndLSNSize)
		overtaken := kind == pglogrepl.MessageTypeMessage && lsn == r.lsn && string(w.string()) == contextPrefix
		*r = sameLSNRows{}
		if overtaken {
			return slices.Insert(buffer[:start], at, appendFrame(nil, message)...)
		}
	}
	return buffer
}
