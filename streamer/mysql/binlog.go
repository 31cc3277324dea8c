package mysql

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"strconv"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/google/uuid"

	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/streamer/mysql/mysqldb"
)

const (
	// heartbeatPeriod is how often the server sends a heartbeat while it has no events.
	heartbeatPeriod = 2 * time.Second
	// readTimeout allows for a server that searches a large file for the first transaction.
	readTimeout = time.Minute
)

type event = replication.BinlogEvent

// errStopReading is what a visitor returns to end readBinlog with no error, like fs.SkipAll.
var errStopReading = errors.New("stop reading the binlog")

// handler visits binlog events.
type handler func(*event) error

// HandleEvent visits an event, or each of the events inside a compressed transaction.
func (h handler) HandleEvent(e *event) error {
	if payload, compressed := e.Event.(*replication.TransactionPayloadEvent); compressed {
		for _, inner := range payload.Events {
			if err := h(inner); err != nil {
				return err
			}
		}
		return nil
	}
	return h(e)
}

// readBinlog visits the events of the transactions that are not in the set after, and waits for more, until visit
// returns an error, ctx ends or the connection fails. A rows event gets its rows only if shouldDecode is set and
// accepts its table.
func (d database) readBinlog(
	ctx context.Context, after mysql.GTIDSet, shouldDecode func(*replication.TableMapEvent) bool, visit handler,
) error {
	config := d.syncerConfig()

	// As it closes, the library connects again to kill its old connection by id. After a restart or a failover that id
	// is someone else's. So it may dial only once, and EndDump does the killing with more care.
	var socket net.Conn
	config.Dialer = func(ctx context.Context, network, address string) (_ net.Conn, err error) {
		if socket != nil {
			return nil, net.ErrClosed
		}
		socket, err = new(net.Dialer).DialContext(ctx, network, address)
		return socket, err
	}
	// The stream stands still while a large table is read from the archive for a cascade.
	config.Option = func(c *client.Conn) error {
		_, err := c.Execute("SET SESSION net_write_timeout = 86400")
		return err
	}
	config.RowsEventDecodeFunc = func(e *replication.RowsEvent, data []byte) error {
		rowsStart, err := e.DecodeHeader(data)
		if err != nil {
			return err
		}
		if shouldDecode == nil || !shouldDecode(e.Table) {
			return nil
		}
		return e.DecodeData(rowsStart, data)
	}
	var visitErr error
	config.SynchronousEventHandler = handler(func(e *event) error {
		visitErr = visit.HandleEvent(e)
		return visitErr
	})

	syncer := replication.NewBinlogSyncer(config)
	stream, err := syncer.StartSyncGTID(after.Clone())
	if err != nil {
		syncer.Close()
		return explainAccess(fmt.Errorf("open the binlog: %w", err))
	}
	// The handler takes every event, so this returns only with an error.
	_, err = stream.GetEvent(ctx)
	_ = socket.Close()
	syncer.Close()
	d.EndDump(ctx, syncer.LastConnectionID())

	switch {
	case errors.Is(visitErr, errStopReading):
		return nil
	case visitErr != nil:
		return visitErr
	case ctx.Err() != nil:
		return ctx.Err()
	}
	return explainBinlogError(err)
}

func (d database) syncerConfig() replication.BinlogSyncerConfig {
	// The server ends a reader when another connects with the same id, so each takes a random one.
	const firstServerID = 1 << 30
	login := d.Login()
	return replication.BinlogSyncerConfig{
		ServerID:                  firstServerID + rand.Uint32N(firstServerID),
		Flavor:                    d.Flavor(),
		Host:                      d.Host,
		User:                      login.User,
		Password:                  login.Password,
		TLSConfig:                 d.TLS,
		Localhost:                 "waltrail",
		HeartbeatPeriod:           heartbeatPeriod,
		ReadTimeout:               readTimeout,
		DisableRetrySync:          true,
		VerifyChecksum:            true,
		DiscardGTIDSet:            true,
		EventCacheCount:           1,
		TimestampStringLocation:   time.UTC,
		RenderJSONAsMySQLText:     true,
		PayloadDecoderConcurrency: 1,
		Logger:                    slog.New(slog.DiscardHandler),
	}
}

// explainBinlogError keeps an error of the server's, and replaces one of the library's, whose text can quote rows.
func explainBinlogError(err error) error {
	if mysqldb.Code(err) != 0 {
		return explainAccess(fmt.Errorf("read the binlog: %w", err))
	}
	if undecoded, found := errors.AsType[*replication.EventError](err); found {
		const fix = "report this as a bug; until then, leave its table out with --exclude"
		header := undecoded.Header
		return problem.Newf(fix, "the binlog's %s that ends at %d cannot be decoded", header.EventType, header.LogPos)
	}
	cause := errors.New("the binlog's connection was lost, or an event was damaged")
	return problem.Temporary("if this recurs, see the server's error log", cause)
}

// transaction is what the GTID event at the start of a transaction says.
type transaction struct {
	gtid string
	// time is the commit time, in microseconds since 1970.
	time int64
	// awaitsCommit means that a commit follows, though no BEGIN does. Only MariaDB logs transactions so.
	awaitsCommit bool
	// void marks the start or the rollback of an ALTER that MariaDB logs in two phases. Its statement changes nothing.
	void bool
	// preparesXA marks the rows of an XA transaction, before which MariaDB logs no XA START.
	preparesXA bool
}

// mariaDBPreparedXA is a flag of MariaDB's GTID event, which the library has no name for.
const mariaDBPreparedXA = 1 << 6

// transactionOf reads a GTID event. It returns the zero value for any other event.
func transactionOf(e *event) transaction {
	// The header's time has only whole seconds, so it is the fallback.
	headerTime := int64(e.Header.Timestamp) * 1e6
	switch head := e.Event.(type) {
	case *replication.GtidTaggedLogEvent:
		return transaction{
			gtid: fmt.Sprintf("%s:%s:%d", uuid.UUID(head.SID), head.Tag, head.GNO),
			time: cmp.Or(int64(head.OriginalCommitTimestamp), headerTime),
		}
	case *replication.GTIDEvent:
		return transaction{
			gtid: uuid.UUID(head.SID).String() + ":" + strconv.FormatInt(head.GNO, 10),
			time: cmp.Or(int64(head.OriginalCommitTimestamp), headerTime),
		}
	case *replication.MariadbGTIDEvent:
		return transaction{
			gtid:         head.GTID.String(),
			time:         headerTime,
			awaitsCommit: !head.IsStandalone(),
			void:         isVoidAlter(head, e.RawData),
			preparesXA:   head.Flags&mariaDBPreparedXA != 0,
		}
	}
	return transaction{}
}

// isVoidAlter reads the extra flags of MariaDB's GTID event from its bytes, because the library leaves them out.
func isVoidAlter(head *replication.MariadbGTIDEvent, raw []byte) bool {
	const (
		fixedSize    = 13 // sequence number, domain and flags
		commitIDSize = 8

		startAlter    = 2
		rollbackAlter = 8
	)
	offset := replication.EventHeaderSize + fixedSize
	if head.IsGroupCommit() {
		offset += commitIDSize
	}
	hasExtraFlags := offset < len(raw)-replication.BinlogChecksumLength
	return head.IsDDL() && hasExtraFlags && raw[offset]&(startAlter|rollbackAlter) != 0
}
