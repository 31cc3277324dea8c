package mysqldb

import (
	"context"
	"fmt"
	"sync"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/streamer/capture"
)

// view is a consistent snapshot, which a read-only transaction on a connection of its own keeps open.
type view struct {
	server *Server
	conn   *conn
	window capture.VisibilityWindow

	// lifetime ends when the view is closed, or gives way to a statement that waits for it.
	lifetime context.Context
	cancel   func(error)
	// locked has as its keys the tables that have been read. The transaction holds their metadata locks to its end.
	locked sync.Map
}

// Freeze takes a snapshot. If a table is given, its writers are locked out for that moment, so that none of its
// transactions falls inside the snapshot's visibility window.
func (s *Server) Freeze(ctx context.Context, lock *capture.Layout) (capture.View, error) {
	c, err := s.acquire(ctx)
	if err != nil {
		return nil, err
	}
	v := &view{server: s, conn: c}
	v.lifetime, v.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	context.AfterFunc(v.lifetime, func() { _ = c.socket.Close() })
	go s.giveWay(v.lifetime, v.lockedTables, v.cancel)

	// The lock needs a second connection, because starting a transaction releases a session's table locks.
	err = s.withConn(ctx, func(helper *conn) error {
		if lock != nil {
			if err := helper.exec("LOCK TABLES " + Identifier(lock.Name.Name) + " READ"); err != nil {
				return explainRead(err)
			}
		}
		beginErr := v.begin(ctx, helper)
		unlockErr := helper.exec("UNLOCK TABLES")
		if beginErr != nil {
			return beginErr
		}
		return unlockErr
	})
	if err != nil {
		v.Close()
		return nil, err
	}
	return v, nil
}

// begin starts the transaction. It sees all that was visible just before, and nothing that had not begun to commit just
// after.
func (v *view) begin(ctx context.Context, helper *conn) error {
	before, err := v.server.visibilityWindow(helper)
	if err != nil {
		return err
	}
	err = v.conn.interruptible(ctx, func() error {
		return v.conn.exec("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")
	})
	if err != nil {
		return err
	}
	after, err := v.server.visibilityWindow(helper)
	if err != nil {
		return err
	}
	v.window = capture.VisibilityWindow{Visible: before.Visible, End: after.End}
	return nil
}

func (v *view) lockedTables() []string {
	var tables []string
	for table := range v.locked.Range {
		tables = append(tables, table.(string))
	}
	return tables
}

// Visibility returns the snapshot's visibility window.
func (v *view) Visibility() capture.VisibilityWindow { return v.window }

// Read visits a random share of a table's rows, from 0 to 1.
func (v *view) Read(ctx context.Context, table *capture.Layout, share float64, visit func(change.Row) error) error {
	v.locked.Store(table.Name.Name, true)
	condition := "TRUE"
	if share < 1 {
		condition = fmt.Sprintf("RAND() < %e", share)
	}

	err := v.conn.interruptible(ctx, func() error {
		return v.server.scan(ctx, v.conn, table.Name.Name, table.Columns, condition, visit)
	})
	if err != nil && v.lifetime.Err() != nil {
		// The view has given way, which says more than the error of its closed socket.
		return context.Cause(v.lifetime)
	}
	return err
}

// Close ends the snapshot.
func (v *view) Close() {
	v.conn.close()
	v.cancel(nil)
}
