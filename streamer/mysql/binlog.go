package mysql

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/google/uuid"

	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/streamer/mysql/mysqldb"
	"github.com/waltrail/waltrail/streamer/mysql/mysqlddl"
)

const (
	heartbeat = 2 * time.Second
	// readTimeout allows for a server that searches a large file for the first transaction.
	readTimeout = time.Minute
)

type event = replication.BinlogEvent

// errEnough ends a read with no error.
var errEnough = errors.New("enough")

type handler func(*event) error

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

// readBinlog visits the events behind a set. Only the tables that decodes chooses get their rows.
func (d database) readBinlog(
	ctx context.Context,
	after mysql.GTIDSet,
	decodes func(*replication.TableMapEvent) bool,
	visit handler,
) error {
	var failure error
	var socket net.Conn
	login := d.Login()
	syncer := replication.NewBinlogSyncer(replication.BinlogSyncerConfig{
		// A second reader with one id would end the first.
		ServerID: 1<<30 + rand.Uint32N(
			1<<30,
		),
		Flavor:                    d.Flavor(),
		Host:                      d.Host,
		User:                      login.User,
		Password:                  login.Password,
		TLSConfig:                 d.TLS,
		Localhost:                 "waltrail",
		HeartbeatPeriod:           heartbeat,
		ReadTimeout:               readTimeout,
		DisableRetrySync:          true,
		VerifyChecksum:            true,
		DiscardGTIDSet:            true,
		EventCacheCount:           1,
		TimestampStringLocation:   time.UTC,
		RenderJSONAsMySQLText:     true,
		PayloadDecoderConcurrency: 1,
		Logger:                    slog.New(slog.DiscardHandler),
		// As it closes, the library connects again and kills its old id, which after a restart or a failover is someone else's.
		Dialer: func(ctx context.Context, network, address string) (_ net.Conn, err error) {
			if socket != nil {
				return nil, net.ErrClosed
			}
			socket, err = new(net.Dialer).DialContext(ctx, network, address)
			return socket, err
		},
		RowsEventDecodeFunc: func(e *replication.RowsEvent, data []byte) error {
			at, err := e.DecodeHeader(data)
			if err != nil || decodes == nil || !decodes(e.Table) {
				return err
			}
			return e.DecodeData(at, data)
		},
		SynchronousEventHandler: handler(func(e *event) error {
			failure = visit.HandleEvent(e)
			return failure
		}),
	})
	stream, err := syncer.StartSyncGTID(after.Clone())
	if err != nil {
		syncer.Close()
		return explainAccess(fmt.Errorf("open the binlog: %w", err))
	}
	_, err = stream.GetEvent(ctx)
	_ = socket.Close()
	syncer.Close()
	d.EndDump(ctx, syncer.LastConnectionID())
	// The library's other errors can quote rows.
	switch unreadable, _ := errors.AsType[*replication.EventError](err); {
	case errors.Is(failure, errEnough):
		return nil
	case failure != nil, ctx.Err() != nil:
		return cmp.Or(failure, ctx.Err())
	case mysqldb.Code(err) != 0:
		return explainAccess(fmt.Errorf("read the binlog: %w", err))
	case unreadable != nil:
		return problem.Newf(
			"report this as a bug; until then, leave its table out with --exclude",
			"the binlog's %s that ends at %d cannot be decoded",
			unreadable.Header.EventType,
			unreadable.Header.LogPos,
		)
	}
	return problem.Temporary(
		"if this recurs, see the server's error log",
		errors.New("the binlog's connection was lost, or an event was damaged"),
	)
}

// transaction is the head of one.
type transaction struct {
	gtid string
	// time is in microseconds since 1970. Open means that no BEGIN follows, and yet a commit does.
	time int64
	open bool
	// void marks the start or the rollback of an ALTER that MariaDB logs in two phases.
	void bool
}

// transactionOf returns the zero value for any other event.
func transactionOf(e *event) transaction {
	seconds := int64(e.Header.Timestamp) * 1e6
	switch head := e.Event.(type) {
	case *replication.GtidTaggedLogEvent:
		return transaction{
			gtid: fmt.Sprintf("%s:%s:%d", uuid.UUID(head.SID), head.Tag, head.GNO),
			time: cmp.Or(int64(head.OriginalCommitTimestamp), seconds),
		}
	case *replication.GTIDEvent:
		return transaction{
			gtid: uuid.UUID(head.SID).String() + ":" + strconv.FormatInt(head.GNO, 10),
			time: cmp.Or(int64(head.OriginalCommitTimestamp), seconds),
		}
	case *replication.MariadbGTIDEvent:
		// The library does not read the further flags.
		const startOrRollback = 2 | 8
		at := replication.EventHeaderSize + 13
		if head.IsGroupCommit() {
			at += 8
		}
		void := head.IsDDL() && at < len(e.RawData)-replication.BinlogChecksumLength &&
			e.RawData[at]&startOrRollback != 0
		return transaction{gtid: head.GTID.String(), time: seconds, open: !head.IsStandalone(), void: void}
	}
	return transaction{}
}

// parse returns a statement as UTF-8, and what it does to the database or to a transaction.
func (d database) parse(ctx context.Context, e *replication.QueryEvent) (string, []mysqlddl.Effect, error) {
	if string(e.Query) == "BEGIN" {
		return "", []mysqlddl.Effect{{Kind: mysqlddl.Begin}}, nil
	}
	mode, collation := readStatus(e.StatusVars)
	_, charset := d.Collation(collation)
	text, err := charset.Append(ctx, nil, string(e.Query))
	if err != nil {
		return "", nil, err
	}
	if mysqldb.IsRaw(text) {
		text = e.Query
	}
	effects := mysqlddl.Parse(string(text), mode, string(e.Schema), d.Database)
	for i, e := range effects {
		effects[i].Table = d.name(e.Table.Schema, e.Table.Name)
		effects[i].To = d.name(e.To.Schema, e.To.Name)
	}
	return string(text), slices.DeleteFunc(effects, func(e mysqlddl.Effect) bool {
		return e.Kind >= mysqlddl.Create && e.Table.Schema != d.Database && e.To.Schema != d.Database
	}), nil
}

// readStatus finds the sql_mode and the client's collation among the variables that come before any of another size.
func readStatus(status []byte) (mode mysqlddl.Mode, collation uint64) {
	const flags, sqlMode, autoIncrement, charsets, catalog = 0, 1, 3, 4, 6
	for len(status) > 2 {
		size, known := map[byte]int{flags: 4, sqlMode: 8, autoIncrement: 4, charsets: 6, catalog: 1 + int(status[1])}[status[0]]
		if !known || len(status) <= size {
			break
		}
		switch status[0] {
		case sqlMode:
			mode = mysqlddl.Mode(binary.LittleEndian.Uint64(status[1:]))
		case charsets:
			collation = uint64(binary.LittleEndian.Uint16(status[1:]))
		}
		status = status[1+size:]
	}
	return mode, collation
}
