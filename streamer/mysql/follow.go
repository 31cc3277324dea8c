package mysql

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/streamer/capture"
	"github.com/waltrail/waltrail/streamer/mysql/mysqldb"
	"github.com/waltrail/waltrail/streamer/mysql/mysqlddl"
)

// follower turns binlog events into actions, and pushes them to the session. Two goroutines share it: the binlog reader
// decodes events, and the session's loop runs the actions. Each has its own fields.
type follower struct {
	database
	session *capture.Session
	// from has the transactions after which reading starts.
	from mysql.GTIDSet

	// The binlog reader's fields.

	// tableMaps caches the decoded table map events, by the server's table id.
	tableMaps map[uint64]*tableMap
	// mapEvents counts those events, and so serves as the cache's clock.
	mapEvents int64
	// heartbeatLSN is the server's visible LSN at the last heartbeat, or 0 if another event has come since.
	heartbeatLSN int64
	hold         xaHold

	// The session loop's fields.

	position position
	// before is the current value of position.Before, which is written out only for a checkpoint.
	before mysql.GTIDSet
	// lsn is that of the open transaction, or else of the next.
	lsn int64
	// archived is the position.Done that the follower started with. The server sends an open transaction again from
	// its start, so that many of its rows and statements are skipped. It is nil once a transaction has ended.
	archived map[string]int64
	// awaitsCommit means that the open transaction ends with a commit, and not with its one statement.
	awaitsCommit bool
	// void is as in transaction, for the open one.
	void bool
	// programs is nil until a write needs it, and again after each statement that defines anything.
	programs *mysqldb.Programs
	later    laterStatements

	// These buffers are reused for each row. Both rows point into text.
	oldRow, newRow change.Row
	text           []byte
}

func newFollower(d database, session *capture.Session, p position, from mysql.GTIDSet) (*follower, error) {
	before, err := d.ParseSet(p.Before)
	if err != nil {
		return nil, err
	}
	if p.Done == nil {
		p.Done = map[string]int64{}
	}
	if p.XA == nil {
		p.XA = map[string]preparedXA{}
	}
	return &follower{
		database:  d,
		session:   session,
		from:      from,
		tableMaps: map[uint64]*tableMap{},
		hold:      xaHold{prepared: map[string]*heldXA{}},
		position:  p,
		before:    before,
		lsn:       mysqldb.LSN(from),
		archived:  maps.Clone(p.Done),
	}, nil
}

// Position returns the position to store in a checkpoint.
func (f *follower) Position() json.RawMessage {
	p := f.position
	p.Before = f.before.String()
	p.Done = maps.Clone(p.Done)
	// While archived rows are still being skipped, the position must not fall back behind them.
	for name, count := range f.archived {
		p.Done[name] = max(p.Done[name], count)
	}
	return p.encode()
}

// Follow reads the binlog until ctx ends or the connection fails.
func (f *follower) Follow(ctx context.Context) error {
	err := f.readBinlog(ctx, f.from, f.shouldDecode, func(e *event) error {
		a, err := f.actionFor(ctx, e)
		if err != nil {
			return err
		}
		return f.route(ctx, e, a)
	})

	if mysqldb.Code(err) == mysql.ER_MASTER_FATAL_ERROR_READING_BINLOG {
		// Only the loop knows the LSN, once it has run the actions that are still queued.
		_ = f.session.Push(ctx, 0, func() error {
			f.source.noteReadFailure(f.session.LSN())
			return nil
		})
	}
	return err
}

// sizedAction is what the session's loop must do for an event.
type sizedAction struct {
	// do is nil if there is nothing to do.
	do func() error
	// size is the bytes that it keeps in memory.
	size int
	// control is set for a statement that controls the transaction.
	control mysqlddl.Effect
	// writes marks a write that is logged as a statement.
	writes bool
}

func (f *follower) push(ctx context.Context, actions ...sizedAction) error {
	for _, a := range actions {
		if a.do == nil {
			continue
		}
		if err := f.session.Push(ctx, a.size, a.do); err != nil {
			return err
		}
	}
	return nil
}

func (f *follower) hurry() error {
	f.session.Hurry()
	return nil
}

// actionFor decodes an event.
func (f *follower) actionFor(ctx context.Context, e *event) (a sizedAction, err error) {
	switch content := e.Event.(type) {
	case *replication.QueryEvent:
		a, err = f.actionForStatement(ctx, e, content)
	case *replication.ExecuteLoadQueryEvent:
		// The diff command waits for a batch after any such event.
		if err := f.session.Push(ctx, 0, f.hurry); err != nil {
			return a, err
		}
		a, err = f.actionForStatement(ctx, e, loadStatement(e, content))
	default:
		a.do, err = f.actionForOther(ctx, e)
	}
	// Decoded values take several times the memory of their event.
	a.size = 256 + 4*len(e.RawData)
	return a, err
}

func (f *follower) actionForStatement(ctx context.Context, e *event, q *replication.QueryEvent) (sizedAction, error) {
	text, effects, err := f.parseStatement(ctx, q)
	if err != nil {
		return sizedAction{}, err
	}
	if e.Header.Flags&replication.LOG_EVENT_THREAD_SPECIFIC_F != 0 {
		effects = allowForTemporaryTables(effects)
	}

	a := sizedAction{do: func() error { return f.applyStatement(ctx, text, effects) }}
	for _, effect := range effects {
		a.writes = a.writes || effect.Kind == mysqlddl.Write
		if !effect.Kind.ConcernsTables() {
			a.control = effect
		}
	}
	return a, nil
}

// actionForOther returns what the session's loop must do for an event that is no statement, or nil.
func (f *follower) actionForOther(ctx context.Context, e *event) (action func() error, err error) {
	previousHeartbeatLSN := f.heartbeatLSN
	f.heartbeatLSN = 0
	if tx := transactionOf(e); tx.gtid != "" {
		return func() error { return f.begin(tx) }, nil
	}

	switch content := e.Event.(type) {
	case *replication.TableMapEvent:
		return nil, f.cacheTableMap(ctx, e, content)

	case *replication.RowsEvent:
		m := f.tableMaps[content.TableID]
		return func() error { return f.applyRows(ctx, m, content) }, nil

	case *replication.XIDEvent:
		return func() error {
			f.commit()
			return nil
		}, nil

	case *replication.HeartbeatEvent:
		// Two heartbeats in a row mean that the server has sent all that it had at the first.
		window, err := f.Visibility(ctx)
		f.heartbeatLSN = window.Visible
		return func() error {
			if f.lsn < previousHeartbeatLSN {
				return errors.New("the server counts transactions that its binlog does not show")
			}
			return nil
		}, err
	}

	if e.Header.EventType == replication.INCIDENT_EVENT {
		return func() error {
			f.commit()
			return f.session.Gap("the server notes that its binlog lacks changes", f.lsn, time.Now())
		}, nil
	}
	return nil, nil
}

// begin starts a transaction, or starts again the one that the archive ends in.
func (f *follower) begin(tx transaction) error {
	resumed := f.position.Open && f.position.Last == tx.gtid
	if !resumed {
		f.commit()
		if f.position.Last != "" {
			if err := f.before.Update(f.position.Last); err != nil {
				return err
			}
		}
	}

	lsn := f.lsn
	if f.MariaDB {
		// MariaDB's sequence numbers can jump, so counting transactions would not give the LSN.
		after := f.before.Clone()
		if err := after.Update(tx.gtid); err != nil {
			return err
		}
		lsn = mysqldb.LSN(after) - 1
		if lsn < f.lsn {
			if err := f.session.Gap("the binlog has GTIDs out of order", lsn, time.UnixMicro(tx.time)); err != nil {
				return err
			}
		}
	}

	clear(f.position.Done)
	f.position.Last = tx.gtid
	f.position.Time = tx.time
	f.position.Server = f.ID
	f.position.Open = true
	f.lsn = lsn
	f.void = tx.void
	f.awaitsCommit = tx.awaitsCommit
	f.session.Begin(capture.Transaction{LSN: lsn, Time: tx.time, Source: []change.Pair{{Key: "gtid", Value: tx.gtid}}})
	return nil
}

// commit ends the open transaction, if there is one.
func (f *follower) commit() {
	if f.position.Open {
		f.session.Commit()
		f.position.Open = false
		f.archived = nil
		f.lsn++
		clear(f.position.Done)
	}
}

// advance counts one more of a table's rows, or one more statement, and reports whether the archive still lacks it.
func (f *follower) advance(table string) (isNew bool) {
	f.position.Done[table]++
	return f.archived == nil || f.position.Done[table] > f.archived[table]
}
