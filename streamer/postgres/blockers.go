package postgres

import (
	"context"
	"log/slog"
	"time"

	"github.com/waltrail/waltrail/internal/pace"
)

// blocker is a transaction that waltrail waits for. It never has the query's text, which may hold row values.
type blocker struct {
	// pid is 0 for a prepared transaction.
	pid int32
	xid string
	// age is nil if the role may not see it.
	age         *time.Duration
	application string
}

// openTransactions is a subquery for the transactions that have an xid, which all those that write or lock have.
// Its column locker is as in pg_locks: the pid, or for a prepared transaction the virtual transaction id.
const openTransactions = `(
	SELECT pid, backend_xid, xact_start, coalesce(application_name, ''), pid::text
	FROM pg_stat_activity WHERE backend_xid IS NOT NULL
	UNION ALL
	SELECT 0, transaction, prepared, '',
		(SELECT min(virtualtransaction) FROM pg_locks WHERE transactionid = transaction AND pid IS NULL)
	FROM pg_prepared_xacts) open(pid, xid, began, application, locker)`

const selectBlocker = `SELECT open.pid, xid::text, date_trunc('second', now() - began), application FROM ` +
	openTransactions

// oldestTransaction finds what a new slot waits for, which may be in any database.
const oldestTransaction = selectBlocker + " ORDER BY age(xid) DESC LIMIT 1"

// tableLocker finds the transaction that keeps readers from the table $1, by a lock on it, its TOAST table or an index.
// One that only waits for such a lock does so too.
const tableLocker = selectBlocker + `
	JOIN pg_locks l ON coalesce(l.pid::text, l.virtualtransaction) = open.locker
	JOIN pg_class c ON c.oid = $1
	WHERE l.mode = 'AccessExclusiveLock'
		AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())
		AND (l.relation IN (c.oid, c.reltoastrelid)
			OR l.relation IN (SELECT indexrelid FROM pg_index WHERE indrelid IN (c.oid, c.reltoastrelid)))
	ORDER BY l.granted DESC, age(xid) DESC LIMIT 1`

// findBlocker runs one of those queries. It asks the primary, since a standby only replays its transactions.
// A failure counts as no blocker, because the answer is only for the log.
func (s *Source) findBlocker(ctx context.Context, query string, args ...any) (b blocker, found bool) {
	err := s.pool.QueryRow(ctx, query, args...).Scan(&b.pid, &b.xid, &b.age, &b.application)
	return b, err == nil
}

// log writes a message with the transaction's details.
func (b blocker) log(logger *slog.Logger, message string) {
	age := "hidden from a role without pg_read_all_stats"
	if b.age != nil {
		age = b.age.String()
	}
	if b.pid == 0 {
		logger.Info(message, "xid", b.xid, "age", age,
			"fix", "it is a prepared transaction: find it in pg_prepared_xacts, and commit it or roll it back")
		return
	}
	logger.Info(message, "pid", b.pid, "xid", b.xid, "age", age, "application", b.application)
}

const (
	// blockerInterval is how long a wait goes unreported, and the time between two looks at its cause.
	blockerInterval = 2 * time.Second
	// blockerReminder is when the same transaction is logged again.
	blockerReminder = time.Minute
)

// reportOpenTransactions logs the oldest open transaction as the cause of a wait, until done is called.
func (s *Source) reportOpenTransactions(ctx context.Context, message string) (done func()) {
	ctx, done = context.WithCancel(ctx)
	go func() {
		var loggedXID string
		var remindAt time.Time
		for pace.Sleep(ctx, blockerInterval) == nil {
			b, found := s.findBlocker(ctx, oldestTransaction)
			if found && (b.xid != loggedXID || time.Now().After(remindAt)) {
				b.log(s.logger, message)
				loggedXID = b.xid
				remindAt = time.Now().Add(blockerReminder)
			}
		}
	}()
	return done
}
