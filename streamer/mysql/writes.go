package mysql

// A write that is logged as a statement has no rows in the binlog, so the tables that it can have changed turn stale.
// Its text names some. Triggers, views and stored routines lead to others, and only the source's catalog has those.
// That shows them as they are now, so the rest of the binlog is searched for statements that have replaced them since.

import (
	"context"
	"errors"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/streamer/mysql/mysqldb"
	"github.com/waltrail/waltrail/streamer/mysql/mysqlddl"
)

const staleLoggedAsStatement = "a write was logged as a statement, with no rows"

// applyWrite makes the tables stale that a statement can have changed.
func (f *follower) applyWrite(ctx context.Context, statement mysqlddl.Writes) {
	// The diff command sees this statement in the binlog, and waits for a batch that ends after it.
	f.session.Hurry()
	if f.programs == nil {
		f.programs = f.NewPrograms()
	}

	reach, err := f.programs.Reach(ctx, statement)
	if err == nil && reach.Fresh {
		err = f.lookAhead(ctx)
	}
	if err != nil {
		f.programs = nil
	}
	// What cannot be seen of another database is taken to leave this one alone, unless something points here.
	unsure := reach.Related && (reach.Unsure || f.later.moves(reach.Targets, f.lsn))
	if err != nil || unsure || f.later.redefinedAt > f.lsn {
		f.session.InvalidateAll(staleLoggedAsStatement)
		return
	}

	for _, target := range reach.Targets {
		f.session.Invalidate(target.Name, staleLoggedAsStatement)
		if target.Ops&mysqlddl.Deletes != 0 {
			f.session.CascadeUnseen(target.Name, true)
		}
		if target.Ops&mysqlddl.Updates != 0 {
			f.session.CascadeUnseen(target.Name, false)
		}
	}
}

// laterStatements is what a search of the binlog ahead of the stream has found. Its LSNs are those that follow the
// statements.
type laterStatements struct {
	// searched has the transactions that have been searched. It is nil before the first search.
	searched mysql.GTIDSet
	// redefinedAt is for the last statement that has dropped or replaced a trigger, a view or a stored routine.
	redefinedAt int64
	// movedAt is for the last that has dropped or renamed each table. A dropped database goes by its name alone.
	movedAt map[change.Name]int64
}

// moves reports whether any target loses its name after an LSN.
func (l *laterStatements) moves(targets []mysqlddl.Target, lsn int64) bool {
	for _, target := range targets {
		if l.movedAt[target.Name] > lsn || l.movedAt[change.Name{Schema: target.Schema}] > lsn {
			return true
		}
	}
	return false
}

// lookAhead searches the binlog from the stream's position to its end, and skips what it has searched before.
func (f *follower) lookAhead(ctx context.Context) error {
	later := &f.later
	if later.searched == nil || mysqldb.LSN(later.searched) <= f.lsn {
		searched, err := f.ParseSet(f.before.String(), f.position.Last)
		if err != nil {
			return err
		}
		*later = laterStatements{searched: searched, movedAt: map[change.Name]int64{}}
	}
	window, err := f.Visibility(ctx)
	if err != nil || mysqldb.LSN(later.searched) >= window.End {
		return err
	}

	// A transaction counts as searched at its second event, which is the statement if it defines anything.
	var begun string
	heartbeats := 0
	return f.readBinlog(ctx, later.searched, nil, func(e *event) error {
		if _, isHeartbeat := e.Event.(*replication.HeartbeatEvent); isHeartbeat {
			return countHeartbeat(&heartbeats)
		}
		heartbeats = 0
		if gtid := transactionOf(e).gtid; gtid != "" || begun == "" {
			begun = gtid
			return nil
		}
		if err := f.searchTransaction(ctx, begun, e); err != nil {
			return err
		}
		begun = ""
		if mysqldb.LSN(later.searched) >= window.End {
			return errStopReading
		}
		return nil
	})
}

// countHeartbeat fails once the server has had nothing to send for so long that it is not going to.
func countHeartbeat(count *int) error {
	const maxHeartbeats = 5
	*count++
	if *count > maxHeartbeats {
		return errors.New("the server counts transactions that its binlog does not show")
	}
	return nil
}

// searchTransaction notes what the first event after a GTID drops, renames or replaces.
func (f *follower) searchTransaction(ctx context.Context, gtid string, e *event) error {
	var effects []mysqlddl.Effect
	if query, isQuery := e.Event.(*replication.QueryEvent); isQuery {
		var err error
		if _, effects, err = f.parseForAnyDatabase(ctx, query); err != nil {
			return err
		}
	}
	if err := f.later.searched.Update(gtid); err != nil {
		return err
	}

	for _, effect := range effects {
		switch effect.Kind {
		case mysqlddl.Redefine:
			f.later.redefinedAt = mysqldb.LSN(f.later.searched)
		case mysqlddl.Create, mysqlddl.Drop, mysqlddl.DropSchema, mysqlddl.Rename:
			f.later.movedAt[effect.Table] = mysqldb.LSN(f.later.searched)
		}
	}
	return nil
}

// loadStatement returns the LOAD DATA statement of an event, which the library leaves undecoded.
func loadStatement(e *event, load *replication.ExecuteLoadQueryEvent) *replication.QueryEvent {
	const fixedSize = 26
	body := eventBody(e.RawData)
	schemaStart := fixedSize + int(load.StatusVars)
	schemaEnd := schemaStart + int(load.SchemaLength)
	if schemaEnd >= len(body) {
		return &replication.QueryEvent{Query: []byte("LOAD")}
	}
	return &replication.QueryEvent{
		StatusVars: body[fixedSize:schemaStart],
		Schema:     body[schemaStart:schemaEnd],
		Query:      body[schemaEnd+1:],
	}
}
