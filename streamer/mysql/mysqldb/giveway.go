package mysqldb

// A read holds a metadata lock on its table. An ALTER TABLE waits for that lock, and every later query on the table
// queues behind the ALTER TABLE, so a long read could stall the application. Each read therefore watches the server's
// process list, and gives up when a statement seems to wait for it.

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/waltrail/waltrail/internal/pace"
	"github.com/waltrail/waltrail/streamer"
	"github.com/waltrail/waltrail/streamer/privacy"
)

const (
	giveWayInterval = 500 * time.Millisecond

	waitingForFlush = "Waiting for table flush"
	waitersQuery    = "SELECT STATE, DB, INFO FROM information_schema.PROCESSLIST" +
		" WHERE STATE IN ('Waiting for table metadata lock', '" + waitingForFlush + "')"
)

// giveWay calls cancel with streamer.ErrOutdated if a statement waits for one of the tables that a read has locked.
// It runs until ctx ends.
func (s *Server) giveWay(ctx context.Context, lockedTables func() []string, cancel func(error)) {
	for pace.Sleep(ctx, giveWayInterval) == nil {
		// A failed look is no reason to end the read.
		rows, _ := s.Query(ctx, waitersQuery)
		for _, row := range rows {
			w := waiter{state: row[0], database: s.FoldName(row[1]), statement: row[2]}
			waitsFor := func(table string) bool { return w.mayWaitFor(s.Database, table) }
			if slices.ContainsFunc(lockedTables(), waitsFor) {
				cancel(streamer.ErrOutdated)
			}
		}
	}
}

// waiter is a session that waits for a table. The process list does not say for which.
type waiter struct {
	state string
	// database is the session's default one.
	database  string
	statement string
}

// mayWaitFor guesses from the statement's words.
func (w waiter) mayWaitFor(database, table string) bool {
	// A flush, such as a backup's, waits for every table.
	if w.state == waitingForFlush {
		return true
	}
	if w.database != database && !w.mentions(database) {
		return false
	}
	// DROP DATABASE waits for every table in it.
	return w.mentions("DATABASE") || w.mentions("SCHEMA") || w.mentions(table)
}

func (w waiter) mentions(name string) bool {
	return privacy.WordPattern(strings.ReplaceAll(name, "`", "``")).MatchString(w.statement)
}
