package mysql

import (
	"cmp"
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

// place is how far the binlog has been read.
type place struct {
	// Before has every transaction but the Last, which Server committed at Time.
	Before string `json:"before"`
	Last   string `json:"last,omitempty"`
	Time   int64  `json:"time,omitempty"`
	Server string `json:"server,omitempty"`
	// While the last is Open, Done counts its rows so far by table, and its statements under "".
	Open bool             `json:"open,omitempty"`
	Done map[string]int64 `json:"done,omitempty"`
	// Prepared has the tables of each XA transaction that waits for its end.
	Prepared map[string][]string `json:"prepared,omitempty"`
}

func (p place) encode() json.RawMessage {
	encoded, _ := json.Marshal(p) // it holds nothing that JSON cannot
	return encoded
}

// locate returns a place and the set of its whole transactions, or why the server's binlog does not continue it.
func (d database) locate(
	ctx context.Context,
	stored json.RawMessage,
) (p place, whole mysql.GTIDSet, lost string, err error) {
	if err := json.Unmarshal(stored, &p); err != nil {
		return p, nil, "", fmt.Errorf("read the checkpoint: %w", err)
	}
	before, err := d.ParseSet(p.Before)
	seen, lastErr := d.ParseSet(p.Before, p.Last)
	if err != nil || lastErr != nil {
		return p, nil, "the server has another kind of GTIDs", nil
	}
	whole = seen
	if p.Open {
		whole = before
	}
	executed, purged, err := d.Logged(ctx)
	if err == nil && !executed.Contain(seen) {
		// The binlog has a transaction a moment before it counts as executed.
		if err = pace.Sleep(ctx, time.Second); err == nil {
			executed, purged, err = d.Logged(ctx)
		}
	}
	switch {
	case err != nil:
		return p, nil, "", explainAccess(err)
	case !executed.Contain(seen) && d.ReadOnly():
		return p, nil, "", problem.Temporary(
			"let it catch up, or name the primary in --source",
			errors.New("the read-only server lacks transactions that the archive has"),
		)
	case !executed.Contain(seen):
		lost = "the server lacks transactions that the archive has, as after a restore, a reset or a failover that lost them"
	case !whole.Contain(purged):
		lost = "the server has purged binlogs that were not archived"
	case p.Last != "" && before.Contain(purged):
		lost, err = d.recognise(ctx, p, before, mysqldb.LSN(executed))
	}
	return p, whole, lost, err
}

// recognise reads a place's last transaction again, since a server that went back uses its ids anew.
func (d database) recognise(ctx context.Context, p place, before mysql.GTIDSet, end int64) (lost string, err error) {
	passed := before.Clone()
	lost = "the server has another transaction where the archive ends, as after a restore, a reset or a failover"
	err = d.readBinlog(ctx, before, nil, func(e *event) error {
		switch tx := transactionOf(e); {
		case tx.gtid == "":
			return nil
		case tx.gtid == p.Last:
			// MariaDB's replicas stamp a transaction anew.
			if tx.time == p.Time || d.MariaDB && p.Server != d.ID {
				lost = ""
			}
		case !p.Open && passed.Update(tx.gtid) == nil && mysqldb.LSN(passed) < end:
			return nil
		}
		return errEnough
	})
	if mysqldb.Code(err) == mysql.ER_MASTER_FATAL_ERROR_READING_BINLOG {
		return "the server cannot read its binlog from where the archive ends", nil
	}
	return lost, err
}

// maxRefusals is how often the server may fail to read its binlog at one place, before that is a gap.
const maxRefusals = 3

func (d database) resume(
	ctx context.Context,
	session *capture.Session,
	stored json.RawMessage,
) (capture.Follower, error) {
	p, whole, lost, err := d.locate(ctx, stored)
	if err = cmp.Or(err, d.checkFilter(ctx)); err != nil {
		return nil, err
	}
	if d.source.refusals >= maxRefusals && d.source.refusedAt == session.LSN() {
		lost = cmp.Or(lost, "the server cannot read its binlog any further")
		d.source.refusals = 0
	}
	if lost != "" {
		if whole, _, err = d.Logged(ctx); err == nil {
			p = place{Before: whole.String()}
			err = session.Gap(lost, mysqldb.LSN(whole), time.Now())
		}
		if err != nil {
			return nil, err
		}
	}
	return newFollower(d, session, p, whole)
}

func (d database) Quiet(ctx context.Context, stored json.RawMessage, before int64) (bool, error) {
	_, whole, lost, err := d.locate(ctx, stored)
	if lost != "" {
		err = problem.Newf("start the streamer, which records the gap and copies every table again", "%s", lost)
	}
	if err != nil || mysqldb.LSN(whole) >= before {
		return err == nil, err
	}
	quiet := true
	err = d.readBinlog(ctx, whole, nil, func(e *event) error {
		switch content := e.Event.(type) {
		case *replication.RowsEvent:
			quiet = !d.wants(d.name(string(content.Table.Schema), string(content.Table.Table)))
		case *replication.QueryEvent:
			_, effects, err := d.parse(ctx, content)
			quiet = err == nil &&
				!slices.ContainsFunc(effects, func(e mysqlddl.Effect) bool { return e.Kind >= mysqlddl.SettleXA })
		}
		tx := transactionOf(e)
		ended := mysqldb.LSN(whole) >= before
		if _, idle := e.Event.(*replication.HeartbeatEvent); !quiet || ended && (idle || tx.gtid != "") {
			return errEnough
		} else if tx.gtid != "" {
			return whole.Update(tx.gtid)
		}
		return nil
	})
	return quiet && err == nil, err
}
