package mysql

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/waltrail/waltrail/internal/pace"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/streamer/capture"
	"github.com/waltrail/waltrail/streamer/mysql/mysqldb"
	"github.com/waltrail/waltrail/streamer/mysql/mysqlddl"
)

// position is how far the binlog has been read. It is stored in the checkpoint, and may lie inside a transaction.
type position struct {
	// Before is the GTID set of every transaction that has been read, except the last.
	Before string `json:"before"`
	// Last is the GTID of the last transaction, and Time its commit time in microseconds since 1970.
	Last string `json:"last,omitempty"`
	Time int64  `json:"time,omitempty"`
	// Server is the ID of the server that Last was read from.
	Server string `json:"server,omitempty"`
	// Open means that only a part of the last transaction has been read.
	Open bool `json:"open,omitempty"`
	// Done counts the rows of that part by table, and its statements under statementsKey.
	Done map[string]int64 `json:"done,omitempty"`
	// XA has the XA transactions that await their commit or rollback, by their ids.
	XA map[string]preparedXA `json:"xa,omitempty"`
}

// statementsKey is the entry of position.Done that counts statements. No table has this name.
const statementsKey = ""

func (p position) encode() json.RawMessage {
	encoded, _ := json.Marshal(p) // it holds nothing that JSON cannot
	return encoded
}

// resumePoint is a stored position, checked against the server.
type resumePoint struct {
	position position
	// complete has the transactions that the archive holds whole. Reading goes on after them.
	complete mysql.GTIDSet
	// gap, if set, says why the server's binlog does not continue the position.
	gap string
}

// locate checks whether the server's binlog continues a stored position.
func (d database) locate(ctx context.Context, stored json.RawMessage) (resumePoint, error) {
	var p position
	if err := json.Unmarshal(stored, &p); err != nil {
		return resumePoint{}, fmt.Errorf("read the checkpoint: %w", err)
	}
	before, beforeErr := d.ParseSet(p.Before)
	seen, seenErr := d.ParseSet(p.Before, p.Last)
	if beforeErr != nil || seenErr != nil {
		return resumePoint{position: p, gap: "the server has another kind of GTIDs"}, nil
	}
	point := resumePoint{position: p, complete: seen}
	if p.Open {
		point.complete = before
	}

	executed, purged, err := d.gtidSetsWith(ctx, seen)
	if err != nil {
		return resumePoint{}, explainAccess(err)
	}

	switch {
	case !executed.Contain(seen) && d.ReadOnly():
		cause := errors.New("the read-only server lacks transactions that the archive has")
		return resumePoint{}, problem.Temporary("let it catch up, or name the primary in --source", cause)
	case !executed.Contain(seen):
		point.gap = "the server lacks transactions that the archive has, " +
			"as after a restore, a reset or a failover that lost them"
	case !point.complete.Contain(purged):
		point.gap = "the server has purged binlogs that were not archived"
	case p.Last != "" && before.Contain(purged):
		point.gap, err = d.checkLastTransaction(ctx, p, before, mysqldb.LSN(executed))
	}
	return point, err
}

// gtidSetsWith is GTIDSets, but asks again after a second if the server lacks some expected transactions. The binlog
// has a transaction a moment before it counts as executed.
func (d database) gtidSetsWith(
	ctx context.Context, expected mysql.GTIDSet,
) (executed, purged mysql.GTIDSet, err error) {
	executed, purged, err = d.GTIDSets(ctx)
	if err != nil {
		return nil, nil, err
	}
	if executed.Contain(expected) {
		return executed, purged, nil
	}
	if err := pace.Sleep(ctx, time.Second); err != nil {
		return nil, nil, err
	}
	return d.GTIDSets(ctx)
}

// checkLastTransaction reads a position's last transaction again, and compares its commit time. A server that was
// restored to an earlier state gives the same GTIDs to other transactions, which the sets alone would not show.
// The server's binlog ends at endLSN.
func (d database) checkLastTransaction(
	ctx context.Context, p position, before mysql.GTIDSet, endLSN int64,
) (gap string, err error) {
	passed := before.Clone()
	gap = "the server has another transaction where the archive ends, as after a restore, a reset or a failover"
	err = d.readBinlog(ctx, before, nil, func(e *event) error {
		tx := transactionOf(e)
		if tx.gtid == "" {
			return nil
		}
		if tx.gtid == p.Last {
			// A MariaDB replica gives a transaction a time of its own.
			otherMariaDB := d.MariaDB && p.Server != d.ID
			if tx.time == p.Time || otherMariaDB {
				gap = ""
			}
			return errStopReading
		}

		// A replica may have logged other transactions first. That is fine, unless the archive ends inside the last
		// one, which must then be the next to be read.
		if p.Open {
			return errStopReading
		}
		if err := passed.Update(tx.gtid); err != nil {
			return errStopReading
		}
		if mysqldb.LSN(passed) >= endLSN {
			return errStopReading
		}
		return nil
	})
	if mysqldb.Code(err) == mysql.ER_MASTER_FATAL_ERROR_READING_BINLOG {
		return "the server cannot read its binlog from where the archive ends", nil
	}
	return gap, err
}

// maxReadFailures is how often the server may fail to read its binlog at one LSN before that counts as a gap.
const maxReadFailures = 3

// noteReadFailure counts such a failure.
func (s *Source) noteReadFailure(lsn int64) {
	if s.failedAt != lsn {
		s.readFailures = 0
	}
	s.readFailures++
	s.failedAt = lsn
}

// resume returns a follower that goes on from a stored position. If the binlog does not continue that, it records a gap
// and goes on from the server's last transaction.
func (d database) resume(
	ctx context.Context, session *capture.Session, stored json.RawMessage,
) (capture.Follower, error) {
	point, err := d.locate(ctx, stored)
	if err != nil {
		return nil, err
	}
	if err := d.checkBinlogFilter(ctx); err != nil {
		return nil, err
	}
	if d.source.readFailures >= maxReadFailures && d.source.failedAt == session.LSN() {
		d.source.readFailures = 0
		if point.gap == "" {
			point.gap = "the server cannot read its binlog any further"
		}
	}
	if point.gap == "" {
		point.gap = session.Recovery.PositionGap()
	}
	if point.gap == "" {
		return newFollower(d, session, point.position, point.complete)
	}

	executed, _, err := d.GTIDSets(ctx)
	if err != nil {
		return nil, err
	}
	if err := session.Gap(point.gap, mysqldb.LSN(executed), time.Now()); err != nil {
		return nil, err
	}
	return newFollower(d, session, position{Before: executed.String()}, executed)
}

// Quiet reports whether the binlog has nothing about the captured tables from a stored position up to endLSN.
func (d database) Quiet(ctx context.Context, stored json.RawMessage, endLSN int64) (bool, error) {
	point, err := d.locate(ctx, stored)
	if err != nil {
		return false, err
	}
	if point.gap != "" {
		const fix = "start the streamer, which records the gap and copies every table again"
		return false, problem.Newf(fix, "%s", point.gap)
	}
	read := point.complete
	if mysqldb.LSN(read) >= endLSN {
		return true, nil
	}

	quiet := true
	err = d.readBinlog(ctx, read, nil, func(e *event) error {
		if d.mayChangeTables(ctx, e) {
			quiet = false
			return errStopReading
		}
		// The last transaction is over when the next one begins, or the server has nothing to send.
		gtid := transactionOf(e).gtid
		_, isHeartbeat := e.Event.(*replication.HeartbeatEvent)
		if mysqldb.LSN(read) >= endLSN && (isHeartbeat || gtid != "") {
			return errStopReading
		}
		if gtid != "" {
			return read.Update(gtid)
		}
		return nil
	})
	return quiet && err == nil, err
}

// mayChangeTables reports whether an event has rows of a wanted table, or a statement that may concern one.
func (d database) mayChangeTables(ctx context.Context, e *event) bool {
	switch content := e.Event.(type) {
	case *replication.RowsEvent:
		return d.wants(d.name(string(content.Table.Schema), string(content.Table.Table)))
	case *replication.QueryEvent:
		_, effects, err := d.parseStatement(ctx, content)
		if err != nil {
			return true
		}
		return slices.ContainsFunc(effects, func(e mysqlddl.Effect) bool {
			return e.Kind == mysqlddl.CommitXA || e.Kind.ConcernsTables()
		})
	case *replication.ExecuteLoadQueryEvent:
		return true
	}
	// An incident is the server's note that its binlog lacks changes.
	return e.Header.EventType == replication.INCIDENT_EVENT
}
