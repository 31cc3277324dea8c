package postgres

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/connect/pgconnect"
	"github.com/waltrail/waltrail/internal/problem"
)

// contextPrefix is that of the messages in which an application says who acts, and why.
const contextPrefix = "waltrail.context"

// sessionPrefix is followed by the event trigger's secret.
const sessionPrefix = internalPrefix + "session:"

// readWho takes a message that says who makes the transaction's later changes, and reports false for any other.
func (s *session) readWho(w wire) bool {
	w.int64()
	prefix := w.string()
	content := w.take(int(w.uint32()))
	token, fromTrigger := bytes.CutPrefix(prefix, []byte(sessionPrefix))
	switch {
	case w.bad:
		return false
	case string(prefix) == contextPrefix:
		s.tx.context = change.ParseContext(content)
	case fromTrigger && s.isSecret(token):
		s.tx.session = change.ParseContext(bytes.ToValidUTF8(content, []byte("\uFFFD")))
	default:
		return false
	}
	return true
}

// sourceOf returns what the database vouches for about a row of the open transaction.
func (s *session) sourceOf(table []change.Pair) []change.Pair {
	if len(table) == 0 {
		return s.tx.session
	}
	if len(s.tx.session) == 0 {
		return table
	}
	return slices.Concat(table, s.tx.session)
}

// tie is the rows with one LSN at the end of a chunk. Decoding sorts a message by where it ends, which is where the next row
// starts, so across a savepoint those rows can overtake the context that they belong to. They are held back until that is ruled out.
type tie struct {
	lsn int64
	// start is their place in the chunk, and size their bytes.
	start, size int
}

// held returns where the part of a chunk starts that must wait for the next message.
func (t *tie) held(chunk []byte) int {
	if t.size == 0 || t.size > chunkSize {
		return len(chunk)
	}
	return t.start
}

// add puts a message into the chunk. The order depends on the stream alone, as resuming inside a transaction demands.
func (t *tie) add(chunk, message []byte) []byte {
	w := wire{rest: message}
	if w.byte() != pglogrepl.XLogDataByteID {
		return appendFrame(chunk, message)
	}
	lsn := w.int64()
	w.take(16)
	switch kind := pglogrepl.MessageType(w.byte()); kind {
	case pglogrepl.MessageTypeRelation, pglogrepl.MessageTypeType:
	case pglogrepl.MessageTypeInsert,
		pglogrepl.MessageTypeUpdate,
		pglogrepl.MessageTypeDelete,
		pglogrepl.MessageTypeTruncate:
		if lsn != t.lsn || t.size == 0 {
			*t = tie{lsn: lsn, start: len(chunk)}
		}
		t.size += len(message)
	default:
		at := t.held(chunk)
		w.take(9)
		overtaken := kind == pglogrepl.MessageTypeMessage && lsn == t.lsn && string(w.string()) == contextPrefix
		*t = (tie{})
		if overtaken {
			return slices.Insert(chunk, at, appendFrame(nil, message)...)
		}
	}
	return appendFrame(chunk, message)
}

// installSessionTrigger creates the function. Tables get the trigger as long as that exists.
func (s *Source) installSessionTrigger(ctx context.Context, conn *pgx.Conn) error {
	if !s.options.SessionTrigger {
		return nil
	}
	var exists bool
	err := conn.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_proc WHERE proname = $1 AND pronamespace = to_regnamespace('waltrail'))", s.options.Slot+"_session").
		Scan(&exists)
	if err == nil && !exists {
		_, err = conn.Exec(ctx, s.sql.sessionFunction)
	}
	if code := pgconnect.Code(err); code == pgerrcode.InsufficientPrivilege || code == pgerrcode.InvalidSchemaName {
		return problem.Newf(
			"have an administrator run the SQL from `waltrail init --print --session-trigger`",
			"role %q cannot create the session trigger",
			s.config.User,
		)
	}
	if err != nil {
		return err
	}
	_, err = s.addSessionTriggers(ctx)
	return err
}

// triggerRetry is long, since each try holds a busy table's writers up.
const triggerRetry = 10 * time.Minute

// addSessionTriggers carries on past tables that are busy or another role's, since the archive is complete without.
func (s *Source) addSessionTriggers(ctx context.Context) (retryAt time.Time, err error) {
	denied, busy, err := s.fixTables(ctx, s.sql.addSessionTriggers)
	if without := append(denied, busy...); len(without) > 0 {
		s.logger.Warn(
			"some tables lack the session trigger",
			"tables",
			listNames(without),
			"fix",
			"have an administrator run the SQL from `waltrail init --print --session-trigger`",
		)
	}
	if len(busy) > 0 {
		retryAt = time.Now().Add(triggerRetry)
	}
	return retryAt, err
}
