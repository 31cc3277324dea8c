package mysqldb

import (
	"cmp"
	"context"
	"regexp"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/waltrail/waltrail/streamer/capture"
)

// Flavor returns the client library's name for MySQL or MariaDB.
func (s *Server) Flavor() string {
	if s.MariaDB {
		return mysql.MariaDBFlavor
	}
	return mysql.MySQLFlavor
}

// ParseSet returns the union of GTID sets, which may be empty or contain white space.
func (s *Server) ParseSet(texts ...string) (mysql.GTIDSet, error) {
	set, err := mysql.ParseGTIDSet(s.Flavor(), "")
	if err != nil {
		return set, err
	}
	for _, text := range texts {
		compact := strings.Join(strings.Fields(text), "")
		if compact == "" {
			continue
		}
		if err := set.Update(compact); err != nil {
			return set, err
		}
	}
	return set, nil
}

// LSN returns the LSN that follows a set's transactions, which is their number plus one. Unlike an offset in a binlog
// file, it means the same on every replica.
func LSN(set mysql.GTIDSet) int64 {
	lsn := int64(1)
	switch set := set.(type) {
	case *mysql.MariadbGTIDSet:
		for _, gtid := range set.Sets {
			lsn += int64(gtid.SequenceNumber)
		}
	case *mysql.MysqlGTIDSet:
		for _, tags := range *set {
			for _, intervals := range tags {
				for _, interval := range intervals {
					lsn += interval.Stop - interval.Start
				}
			}
		}
	}
	return lsn
}

func (s *Server) querySet(c *conn, query string) (mysql.GTIDSet, error) {
	text, err := c.queryValue(query)
	if err != nil {
		return nil, err
	}
	return s.ParseSet(text)
}

// executed returns every transaction that the server has logged.
func (s *Server) executed(c *conn) (mysql.GTIDSet, error) {
	if s.MariaDB {
		return s.querySet(c, "SELECT @@global.gtid_binlog_pos")
	}
	return s.querySet(c, "SELECT @@global.gtid_executed")
}

// purged returns the transactions that come before the oldest binlog file.
func (s *Server) purged(c *conn) (mysql.GTIDSet, error) {
	if !s.MariaDB {
		return s.querySet(c, "SELECT @@global.gtid_purged")
	}
	oldestFile, err := c.queryValue("SHOW BINARY LOGS")
	if err != nil {
		return nil, err
	}
	// A file's first event is at offset 4.
	return s.querySet(c, "SELECT BINLOG_GTID_POS("+literal("utf8mb3", []byte(oldestFile))+", 4)")
}

// GTIDSets returns the server's transactions, and those of them that its binlog no longer has.
func (s *Server) GTIDSets(ctx context.Context) (executed, purged mysql.GTIDSet, err error) {
	err = s.withConn(ctx, func(c *conn) (err error) {
		if purged, err = s.purged(c); err != nil {
			return err
		}
		executed, err = s.executed(c)
		return err
	})
	return executed, purged, err
}

// Visibility returns the visibility window of a read that starts now.
func (s *Server) Visibility(ctx context.Context) (window capture.VisibilityWindow, err error) {
	err = s.withConn(ctx, func(c *conn) (err error) {
		window, err = s.visibilityWindow(c)
		return err
	})
	return window, err
}

// ownerThread matches the thread id that follows each GTID in gtid_owned.
var ownerThread = regexp.MustCompile(`#\d+`)

func (s *Server) visibilityWindow(c *conn) (capture.VisibilityWindow, error) {
	if s.MariaDB {
		// MariaDB logs a transaction before reads can see it. Waiting for that leaves nothing in doubt.
		logged, err := s.executed(c)
		if err != nil {
			return capture.VisibilityWindow{}, err
		}
		if err := awaitXACommits(c); err != nil {
			return capture.VisibilityWindow{}, err
		}
		return capture.VisibilityWindow{Visible: LSN(logged), End: LSN(logged)}, awaitCommits(c)
	}

	// In MySQL a committing transaction is first owned, then visible, then executed. So the owned ones are in doubt,
	// and reading the two sets in this order misses none that moves from one to the other.
	owned, err := c.queryValue("SELECT @@global.gtid_owned")
	if err != nil {
		return capture.VisibilityWindow{}, err
	}
	executed, err := s.executed(c)
	if err != nil {
		return capture.VisibilityWindow{}, err
	}
	perhapsVisible, err := s.ParseSet(executed.String(), ownerThread.ReplaceAllString(owned, ""))
	return capture.VisibilityWindow{Visible: LSN(executed), End: LSN(perhapsVisible)}, err
}

// awaitCommits returns once reads on MariaDB see every transaction that its binlog has now.
func awaitCommits(c *conn) error {
	logged, err := c.query("SHOW MASTER STATUS")
	if err != nil || len(logged) == 0 {
		return err
	}
	end := filePosition{file: logged[0][0], offset: logged[0][1]}

	for {
		// The rows are binlog_snapshot_file and binlog_snapshot_position, each as a name and a value.
		status, err := c.query("SHOW GLOBAL STATUS LIKE 'binlog_snapshot_%'")
		if err != nil {
			return err
		}
		if len(status) == 2 {
			visible := filePosition{file: status[0][1], offset: status[1][1]}
			if visible.compare(end) >= 0 {
				return nil
			}
		}
		time.Sleep(time.Millisecond)
	}
}

// awaitXACommits returns once the XA COMMIT statements that run on MariaDB now have ended, since awaitCommits does not
// cover those. One that takes longer than maxWait is waiting for a lock, and has not been logged.
func awaitXACommits(c *conn) error {
	const maxWait = 2 * time.Second
	const running = "SELECT MAX(QUERY_ID) FROM information_schema.PROCESSLIST WHERE INFO LIKE 'XA COMMIT%'"
	deadline := time.Now().Add(maxWait)
	newest, err := c.queryValue(running)
	for newest != "" && time.Now().Before(deadline) {
		time.Sleep(time.Millisecond)
		newest, err = c.queryValue(running + " AND QUERY_ID <= " + newest)
	}
	return err
}

// filePosition is a point in the binlog files, as the server prints it.
type filePosition struct{ file, offset string }

func (p filePosition) compare(other filePosition) int {
	return cmp.Or(compareNumbered(p.file, other.file), compareNumbered(p.offset, other.offset))
}

// compareNumbered orders texts that differ only in the number that they end with. The longer one has the larger number.
func compareNumbered(a, b string) int {
	return cmp.Or(cmp.Compare(len(a), len(b)), strings.Compare(a, b))
}
