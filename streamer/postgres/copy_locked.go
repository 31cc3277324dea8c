package postgres

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgerrcode"

	"github.com/waltrail/waltrail/internal/connect/pgconnect"
)

// A table that is locked when its turn comes is put off until the others are copied. If it is still locked then,
// it is left to the next round.

// errLocked is why a copy has not begun.
var errLocked = errors.New("another transaction has locked it")

const (
	// lockPatience is how long the copies that were put off may queue for their locks, all together.
	lockPatience = 2 * time.Second
	// maxLockReports bounds a round's lines in the log, since one statement can lock thousands of partitions.
	maxLockReports = 5
)

// retryLocked gives the copies that were put off a second turn. It fails if the snapshot is lost.
func (c *copier) retryLocked(ctx context.Context, copies []*tableCopy) error {
	var putOff []*tableCopy
	err := c.loop.Do(ctx, func() {
		for _, job := range copies {
			if errors.Is(job.err, errLocked) {
				job.err = nil
				putOff = append(putOff, job)
			}
		}
	})
	if err != nil || len(putOff) == 0 {
		return err
	}
	c.queueUntil = time.Now().Add(lockPatience)
	return c.work(ctx, putOff)
}

// mustPutOff reports whether a range would begin its table's copy by waiting for a lock, at a time when none may.
// It fails if the snapshot is lost.
func (w *copyWorker) mustPutOff(ctx context.Context, r *copyRange) (bool, error) {
	if r.index > 0 || time.Now().Before(w.queueUntil) {
		return false, nil
	}
	// Unlike LOCK TABLE, a query also needs the locks of the table's indexes.
	probe := "SET LOCAL lock_timeout = '1ms'; SELECT FROM ONLY " + pgconnect.Table(r.facts.Name) + " LIMIT 0"
	const release = "ROLLBACK TO unlocked"
	_, failed := w.conn.Exec(ctx, probe+"; "+release)
	if failed == nil {
		return false, nil
	}
	// The reader will meet any other failure too, and explain it.
	_, err := w.conn.Exec(ctx, release)
	return pgconnect.Code(failed) == pgerrcode.LockNotAvailable, err
}

// reportLock logs which transaction locks a table, if one does.
func (c *copier) reportLock(ctx context.Context, table *tableFacts) {
	if c.lockReports.Load() >= maxLockReports {
		return
	}
	if b, found := c.findBlocker(ctx, tableLocker, table.OID); found {
		c.lockReports.Add(1)
		b.log(c.logger.With("table", table.Name.String()), "a copy is waiting for a transaction that locks its table")
	}
}
