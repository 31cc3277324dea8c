package mysql

// The binlog has an XA transaction's rows where it is prepared, and its commit or rollback as a later transaction with
// none. The archive has the rows at the commit. Until then the binlog reader holds them back, in memory. The position
// has only where they are, so that rows which did not fit, or which a restart has lost, are read again from the binlog.

import (
	"context"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/streamer/mysql/mysqldb"
	"github.com/waltrail/waltrail/streamer/mysql/mysqlddl"
)

// maxHeldBytes bounds the memory of all the actions that are held back.
const maxHeldBytes = 32 << 20

// preparedXA is what the position has of an XA transaction that awaits its commit or rollback.
type preparedXA struct {
	// GTID is that of the transaction which has its rows, and Before the GTID set of those that came earlier.
	GTID   string `json:"gtid"`
	Before string `json:"before"`
	// Tables has those that it has rows of, in any database.
	Tables []change.Name `json:"tables,omitempty"`
	// Statements means that it has writes that were logged as statements.
	Statements bool `json:"statements,omitempty"`
	// Outdated means that its rows may no longer fit their tables.
	Outdated bool `json:"outdated,omitempty"`
}

// heldXA is an XA transaction as the binlog reader has it.
type heldXA struct {
	preparedXA
	xid     string
	actions []sizedAction
	bytes   int
	// overflowed means that its actions did not fit, and are gone.
	overflowed bool
}

// xaHold has the XA transactions whose actions the binlog reader holds back.
type xaHold struct {
	// open is the one whose rows are being read, or nil.
	open *heldXA
	// prepared has the others by their ids, unless they have overflowed.
	prepared map[string]*heldXA
	bytes    int
}

// add holds back an action of the open transaction, if there is room.
func (h *xaHold) add(a sizedAction) {
	switch {
	case a.do == nil, h.open.overflowed:
	case h.bytes+a.size > maxHeldBytes:
		h.release(h.open)
		h.open.overflowed = true
	default:
		h.open.actions = append(h.open.actions, a)
		h.open.bytes += a.size
		h.bytes += a.size
	}
}

// release takes a transaction's actions out of the hold. The transaction may be nil.
func (h *xaHold) release(xa *heldXA) []sizedAction {
	if xa == nil {
		return nil
	}
	actions := xa.actions
	h.bytes -= xa.bytes
	xa.actions = nil
	xa.bytes = 0
	return actions
}

// discardOpen forgets the open transaction, if there is one.
func (h *xaHold) discardOpen() {
	h.release(h.open)
	h.open = nil
}

// prepare ends the open transaction's rows, and returns it.
func (h *xaHold) prepare() *heldXA {
	xa := h.open
	h.open = nil
	h.take(xa.xid)
	if !xa.overflowed {
		h.prepared[xa.xid] = xa
	}
	return xa
}

// take removes a prepared transaction, and returns its actions if it was held.
func (h *xaHold) take(xid string) (actions []sizedAction, held bool) {
	xa := h.prepared[xid]
	delete(h.prepared, xid)
	return h.release(xa), xa != nil
}

// route pushes an event's action to the session, unless it belongs to an XA transaction that has not committed.
func (f *follower) route(ctx context.Context, e *event, a sizedAction) error {
	if tx := transactionOf(e); tx.gtid != "" {
		f.hold.discardOpen()
		if tx.preparesXA {
			f.hold.open = &heldXA{}
		}
		return f.push(ctx, a)
	}

	switch {
	case a.control.Kind == mysqlddl.BeginXA:
		f.hold.open = &heldXA{}
		return f.push(ctx, a)
	case a.control.Kind == mysqlddl.CommitXA && f.hold.open == nil:
		return f.commitXA(ctx, a.control.Table.Name)
	case a.control.Kind == mysqlddl.RollbackXA, a.control.Kind == mysqlddl.Rollback && f.hold.open != nil:
		return f.rollBackXA(ctx, a.control.Table.Name)
	case f.hold.open == nil:
		return f.push(ctx, a)
	case endsXARows(e, a):
		return f.prepareXA(ctx, isOnePhase(e))
	}
	f.holdBack(e, a)
	return nil
}

// endsXARows reports whether an event is the last of the transaction that has an XA transaction's rows.
func endsXARows(e *event, a sizedAction) bool {
	eventType := e.Header.EventType
	isCommit := eventType == replication.XID_EVENT || a.control.Kind == mysqlddl.Commit
	return isCommit || eventType == replication.XA_PREPARE_LOG_EVENT || a.control.Kind == mysqlddl.CommitXA
}

// isOnePhase reports whether the event that ends an XA transaction's rows commits them too.
func isOnePhase(e *event) bool {
	prepare, isPrepare := e.Event.(*replication.GenericEvent)
	return !isPrepare || len(prepare.Data) > 0 && prepare.Data[0] != 0
}

// holdBack adds an event to the open XA transaction.
func (f *follower) holdBack(e *event, a sizedAction) {
	xa := f.hold.open
	switch content := e.Event.(type) {
	case *replication.HeartbeatEvent:
		return
	case *replication.RowsEvent:
		name := f.name(string(content.Table.Schema), string(content.Table.Table))
		if !slices.Contains(xa.Tables, name) {
			xa.Tables = append(xa.Tables, name)
		}
	}
	if a.control.Kind == mysqlddl.EndXA {
		xa.xid = a.control.Table.Name
	}
	xa.Statements = xa.Statements || a.writes
	f.hold.add(a)
}

// prepareXA has the position note where the open XA transaction's rows are.
func (f *follower) prepareXA(ctx context.Context, onePhase bool) error {
	xa := f.hold.prepare()
	xid := xa.xid
	record := xa.preparedXA
	err := f.session.Push(ctx, 0, func() error {
		record.GTID = f.position.Last
		record.Before = f.before.String()
		// A checkpoint of format 1 can lie behind rows that were archived before their commit.
		if !onePhase && len(f.archived) > 0 {
			record.Outdated = true
			f.copyTablesOf(record, "it has rows of an XA transaction that had not committed")
		}
		f.position.XA[xid] = record
		if !onePhase {
			f.commit()
			f.session.Hurry()
		}
		return nil
	})
	if err != nil || !onePhase {
		return err
	}
	return f.commitXA(ctx, xid)
}

func (f *follower) rollBackXA(ctx context.Context, xid string) error {
	f.hold.discardOpen()
	f.hold.take(xid)
	return f.session.Push(ctx, 0, func() error {
		f.forgetXA(xid)
		return nil
	})
}

// forgetXA ends the transaction that commits or rolls back an XA transaction.
func (f *follower) forgetXA(xid string) {
	delete(f.position.XA, xid)
	f.commit()
	f.session.Hurry()
}

// commitXA pushes an XA transaction's actions, as those of the open transaction.
func (f *follower) commitXA(ctx context.Context, xid string) error {
	record, commitGTID, err := f.beginXACommit(ctx, xid)
	if err != nil {
		return err
	}
	actions, held := f.hold.take(xid)

	found := false
	switch {
	case record.GTID == "", record.Outdated:
	case held:
		found = true
		err = f.push(ctx, actions...)
	default:
		found, err = f.readAgain(ctx, record, commitGTID)
	}
	if err != nil {
		return err
	}

	return f.session.Push(ctx, 0, func() error {
		if !found {
			f.copyTablesOf(record, "an XA transaction has committed whose rows could not be read")
		}
		f.forgetXA(xid)
		return nil
	})
}

// beginXACommit waits for the session's loop, and returns the position's record of an XA transaction, which is zero if
// it was prepared before the archive began. It also returns the GTID of the open transaction.
func (f *follower) beginXACommit(ctx context.Context, xid string) (preparedXA, string, error) {
	var record preparedXA
	var gtid string
	done := make(chan struct{})
	err := f.session.Push(ctx, 0, func() error {
		f.awaitsCommit = true
		record = f.position.XA[xid]
		gtid = f.position.Last
		close(done)
		return nil
	})
	if err != nil {
		return preparedXA{}, "", err
	}
	select {
	case <-done:
		return record, gtid, nil
	case <-ctx.Done():
		return preparedXA{}, "", ctx.Err()
	}
}

// readAgain pushes a prepared transaction's actions from the binlog. It reports whether that still has them all.
func (f *follower) readAgain(ctx context.Context, record preparedXA, commitGTID string) (found bool, err error) {
	before, err := f.ParseSet(record.Before)
	if err != nil {
		return false, err
	}
	inside := false
	err = f.readBinlog(ctx, before, f.shouldDecode, func(e *event) error {
		if gtid := transactionOf(e).gtid; gtid != "" {
			isPast := inside || gtid == commitGTID && gtid != record.GTID
			inside = gtid == record.GTID
			if isPast {
				return errStopReading
			}
			return nil
		}
		if _, isHeartbeat := e.Event.(*replication.HeartbeatEvent); isHeartbeat || !inside {
			return nil
		}

		a, err := f.actionFor(ctx, e)
		if err != nil {
			return err
		}
		if found = endsXARows(e, a); found {
			return errStopReading
		}
		return f.push(ctx, a)
	})
	if mysqldb.Code(err) == mysql.ER_MASTER_FATAL_ERROR_READING_BINLOG {
		return false, nil
	}
	return found, err
}

// copyTablesOf makes the tables stale that an XA transaction can have changed.
func (f *follower) copyTablesOf(record preparedXA, reason string) {
	if record.GTID == "" || record.Statements || record.Outdated {
		f.session.CopyAll(reason)
		return
	}
	for _, name := range record.Tables {
		f.session.Invalidate(name, reason)
		f.session.InvalidateDescendants(name)
	}
}

// outdateXA notes a statement about a table for the prepared transactions that have rows of it. A server's locks
// mostly prevent such a statement, but not all of them outlast the session that has prepared the transaction.
func (f *follower) outdateXA(e mysqlddl.Effect) {
	if e.Kind == mysqlddl.Write || e.Kind == mysqlddl.Touch {
		return
	}
	for xid, record := range f.position.XA {
		if slices.Contains(record.Tables, e.Table) {
			record.Outdated = true
			f.position.XA[xid] = record
		}
	}
}
