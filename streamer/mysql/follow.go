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
)

// follower turns events into steps.
type follower struct {
	database
	session *capture.Session
	from    mysql.GTIDSet

	// These belong to the binlog's reader.
	maps   map[uint64]*tableMap
	mapped int64
	// visible is what the server had at the last heartbeat, if no event has come since.
	visible int64

	// The rest belongs to the session's loop.
	place  place
	before mysql.GTIDSet
	lsn    int64
	// skip has what the archive holds of the open transaction. Grouped means that this ends with a commit, not with its one statement.
	skip     map[string]int64
	grouped  bool
	void     bool
	xid      string
	old, new change.Row
	text     []byte
}

func newFollower(d database, session *capture.Session, p place, from mysql.GTIDSet) (*follower, error) {
	before, err := d.ParseSet(p.Before)
	if p.Done == nil {
		p.Done = map[string]int64{}
	}
	if p.Prepared == nil {
		p.Prepared = map[string][]string{}
	}
	return &follower{
		database: d,
		session:  session,
		from:     from,
		maps:     map[uint64]*tableMap{},
		place:    p,
		before:   before,
		lsn:      mysqldb.LSN(from),
		skip:     maps.Clone(p.Done),
	}, err
}

func (f *follower) Place() json.RawMessage {
	p := f.place
	p.Before, p.Done = f.before.String(), maps.Clone(p.Done)
	for name, count := range f.skip {
		p.Done[name] = max(p.Done[name], count)
	}
	return p.encode()
}

func (f *follower) Follow(ctx context.Context) error {
	err := f.readBinlog(ctx, f.from, f.decodes, func(e *event) error {
		step, err := f.stepOf(ctx, e)
		if step == nil || err != nil {
			return err
		}
		// Decoded values take several times their size.
		return f.session.Push(ctx, 256+4*len(e.RawData), step)
	})
	if mysqldb.Code(err) == mysql.ER_MASTER_FATAL_ERROR_READING_BINLOG {
		_ = f.session.Push(ctx, 0, func() error {
			if f.source.refusedAt != f.session.LSN() {
				f.source.refusals = 0
			}
			f.source.refusals, f.source.refusedAt = f.source.refusals+1, f.session.LSN()
			return nil
		})
	}
	return err
}

func (f *follower) stepOf(ctx context.Context, e *event) (step func() error, err error) {
	visible := f.visible
	f.visible = 0
	if tx := transactionOf(e); tx.gtid != "" {
		return func() error { return f.begin(tx) }, nil
	}
	switch content := e.Event.(type) {
	case *replication.TableMapEvent:
		return nil, f.noteMap(ctx, e, content)
	case *replication.RowsEvent:
		m := f.maps[content.TableID]
		return func() error { return f.rows(ctx, m, content) }, nil
	case *replication.QueryEvent:
		text, effects, err := f.parse(ctx, content)
		if e.Header.Flags&replication.LOG_EVENT_THREAD_SPECIFIC_F != 0 {
			effects = perhapsTemporary(effects)
		}
		return func() error { return f.statement(text, effects) }, err
	case *replication.ExecuteLoadQueryEvent:
		return func() error { f.session.DoubtAll(loggedAsStatement); return nil }, nil
	case *replication.XIDEvent:
		return func() error { f.commit(); return nil }, nil
	case *replication.HeartbeatEvent:
		horizon, err := f.Horizon(ctx)
		f.visible = horizon.Visible
		return func() error {
			if f.lsn < visible {
				return errors.New("the server counts transactions that its binlog does not show")
			}
			return nil
		}, err
	case *replication.GenericEvent:
		switch e.Header.EventType {
		case replication.XA_PREPARE_LOG_EVENT:
			return func() error { f.prepare(len(content.Data) > 0 && content.Data[0] != 0); return nil }, nil
		case replication.INCIDENT_EVENT:
			return func() error {
				f.commit()
				return f.session.Gap("the server notes that its binlog lacks changes", f.lsn, time.Now())
			}, nil
		}
	}
	return nil, nil
}

func (f *follower) begin(tx transaction) error {
	if resumed := f.place.Open && f.place.Last == tx.gtid; !resumed {
		f.commit()
		if f.place.Last != "" {
			if err := f.before.Update(f.place.Last); err != nil {
				return err
			}
		}
	}
	lsn := f.lsn
	if f.MariaDB {
		// Its numbers may skip some.
		after := f.before.Clone()
		if err := after.Update(tx.gtid); err != nil {
			return err
		}
		if lsn = mysqldb.LSN(after) - 1; lsn < f.lsn {
			if err := f.session.Gap("the binlog has GTIDs out of order", lsn, time.UnixMicro(tx.time)); err != nil {
				return err
			}
		}
	}
	clear(f.place.Done)
	f.void = tx.void
	f.place.Last = tx.gtid
	f.place.Time = tx.time
	f.place.Server = f.ID
	f.place.Open = true
	f.lsn = lsn
	f.grouped = tx.open
	f.session.Begin(capture.Transaction{LSN: lsn, Time: tx.time, Source: []change.Pair{{Key: "gtid", Value: tx.gtid}}})
	return nil
}

func (f *follower) commit() {
	if f.place.Open {
		f.session.Commit()
		f.place.Open = false
		f.skip = nil
		f.lsn++
		clear(f.place.Done)
	}
}

// isNew counts a row or a statement, and reports whether the archive lacks it.
func (f *follower) isNew(table string) bool {
	f.place.Done[table]++
	return f.skip == nil || f.place.Done[table] > f.skip[table]
}
