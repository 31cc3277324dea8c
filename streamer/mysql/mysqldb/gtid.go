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

// Flavor is the library's name for the server's kind.
func (s *Server) Flavor() string {
	if s.MariaDB {
		return mysql.MariaDBFlavor
	}
	return mysql.MySQLFlavor
}

// ParseSet reads the union of GTID sets.
func (s *Server) ParseSet(texts ...string) (mysql.GTIDSet, error) {
	set, err := mysql.ParseGTIDSet(s.Flavor(), "")
	for _, text := range texts {
		if text = strings.Join(strings.Fields(text), ""); err == nil && text != "" {
			err = set.Update(text)
		}
	}
	return set, err
}

// LSN is the position behind a set's transactions. It counts them, so it means the same on every replica.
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

func (s *Server) set(c *conn, query string) (mysql.GTIDSet, error) {
	text, err := c.text(query)
	if err != nil {
		return nil, err
	}
	return s.ParseSet(text)
}

func (s *Server) executed(c *conn) (mysql.GTIDSet, error) {
	if s.MariaDB {
		return s.set(c, "SELECT @@global.gtid_binlog_pos")
	}
	return s.set(c, "SELECT @@global.gtid_executed")
}

// Logged returns the server's transactions, and those of them that its binlog no longer has.
func (s *Server) Logged(ctx context.Context) (executed, purged mysql.GTIDSet, err error) {
	err = s.with(ctx, func(c *conn) error {
		query := "SELECT @@global.gtid_purged"
		if s.MariaDB {
			oldest, err := c.text("SHOW BINARY LOGS")
			if err != nil {
				return err
			}
			query = "SELECT BINLOG_GTID_POS(" + literal("utf8mb3", []byte(oldest)) + ", 4)"
		}
		if purged, err = s.set(c, query); err == nil {
			executed, err = s.executed(c)
		}
		return err
	})
	return executed, purged, err
}

// Horizon implements capture.Database.
func (s *Server) Horizon(ctx context.Context) (horizon capture.Horizon, err error) {
	err = s.with(ctx, func(c *conn) (err error) {
		horizon, err = s.horizon(c)
		return err
	})
	return horizon, err
}

var owner = regexp.MustCompile(`#\d+`)

func (s *Server) horizon(c *conn) (h capture.Horizon, err error) {
	// A transaction is owned, then visible, then executed.
	var owned string
	if !s.MariaDB {
		if owned, err = c.text("SELECT @@global.gtid_owned"); err != nil {
			return h, err
		}
	}
	set, err := s.executed(c)
	if err != nil {
		return h, err
	}
	h.Visible = LSN(set)
	if s.MariaDB {
		err = awaitCommits(c)
	} else {
		set, err = s.ParseSet(set.String(), owner.ReplaceAllString(owned, ""))
	}
	h.End = LSN(set)
	return h, err
}

// awaitCommits returns once MariaDB shows all that its binlog has now.
func awaitCommits(c *conn) error {
	logged, err := c.texts("SHOW MASTER STATUS")
	for ; err == nil && len(logged) > 0; time.Sleep(time.Millisecond) {
		var status [][]string
		status, err = c.texts("SHOW GLOBAL STATUS LIKE 'binlog_snapshot_%'")
		// The file comes first. Numbers in both grow longer as they grow.
		later := func(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) }
		if len(status) == 2 && cmp.Or(later(status[0][1], logged[0][0]), later(status[1][1], logged[0][1])) >= 0 {
			break
		}
	}
	return err
}
