package postgres

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/waltrail/waltrail/internal/connect/pgconnect"
	"github.com/waltrail/waltrail/internal/problem"
)

// replication is a connection to a walsender.
type replication struct {
	conn    *pgconn.PgConn
	paced   *pacedConn
	writing sync.Mutex

	// Chunks of framed messages go round between these two. chunks is closed when the connection ends, and err says why.
	chunks, spent chan []byte
	err           error
}

const chunksInFlight = 4

func (s *server) connectReplication(ctx context.Context) (*replication, error) {
	r := &replication{}
	config := s.config.Config.Copy()
	config.RuntimeParams["replication"] = "database"
	config.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := s.config.DialFunc(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return newPacedConn(conn), nil
	}
	err := s.prepare(ctx, config, s.address.Load())
	if err != nil {
		return nil, err
	}
	r.conn, err = pgconn.ConnectConfig(ctx, config)
	if pgconnect.Code(err) == pgerrcode.InsufficientPrivilege {
		role := pgconnect.Identifier(s.config.User)
		return nil, problem.Newf(
			fmt.Sprintf("ALTER ROLE %s REPLICATION (on RDS, GRANT rds_replication TO %s)", role, role),
			"role %q lacks the permission to start replication",
			s.config.User,
		)
	}
	return r, s.explain(err)
}

func (r *replication) close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = r.conn.Close(ctx)
}

func (s *server) identifySystem(ctx context.Context) (string, error) {
	r, err := s.connectReplication(ctx)
	if err != nil {
		return "", err
	}
	defer r.close()
	system, err := pglogrepl.IdentifySystem(ctx, r.conn)
	return system.SystemID, err
}

// acquireSlot starts streaming from the slot's own position, so that any overlap with the archive can be checked.
func (s *Source) acquireSlot(ctx context.Context) (r *replication, err error) {
	err = s.whileSlotIsBusy(ctx, func() error {
		if r, err = s.upstream.connectReplication(ctx); err != nil {
			return err
		}
		// A walsender that has lost us keeps the slot until it times out.
		err = r.conn.Exec(ctx, "SELECT set_config(name, '60s', false) FROM pg_settings WHERE name = 'wal_sender_timeout' AND setting::int NOT BETWEEN 1 AND 60000").
			Close()
		if err == nil {
			err = pglogrepl.StartReplication(
				ctx,
				r.conn,
				s.options.Slot,
				0,
				pglogrepl.StartReplicationOptions{PluginArgs: []string{
					"proto_version '1'",
					"messages 'true'",
					fmt.Sprintf("publication_names '%s,%s'", s.sql.inserts, s.sql.updates),
				}},
			)
		}
		if err != nil {
			r.close()
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	socket := r.conn.Conn()
	if secured, ok := socket.(*tls.Conn); ok {
		socket = secured.NetConn()
	}
	r.paced = socket.(*pacedConn)
	r.paced.pace()
	r.chunks = make(chan []byte, chunksInFlight)
	r.spent = make(chan []byte, chunksInFlight)
	for range chunksInFlight {
		r.spent <- nil
	}
	go r.receive()
	return r, nil
}

func (r *replication) receive() {
	defer close(r.chunks)
	frontend := r.conn.Frontend()
	var rows tie
	var held []byte
	for chunk := <-r.spent; r.err == nil; {
		message, err := frontend.Receive()
		switch message := message.(type) {
		case nil:
			r.err = fmt.Errorf("receive changes: %w", err)
		case *pgproto3.CopyData:
			chunk = rows.add(chunk, message.Data)
		case *pgproto3.ErrorResponse:
			r.err = explainDecoding(pgconn.ErrorResponseToPgError(message))
		case *pgproto3.CopyDone, *pgproto3.CommandComplete:
			r.err = errors.New("the server is shutting down")
		}
		drained := frontend.ReadBufferLen()+r.paced.buffered.Buffered() == 0
		if ready := rows.held(chunk); ready >= chunkSize || ready > 0 && (drained || r.err != nil) {
			held = append(held[:0], chunk[ready:]...)
			r.chunks <- chunk[:ready]
			chunk = append(<-r.spent, held...)
			rows.start = 0
		}
	}
}

// explainDecoding names the errors that the server would raise again on every attempt.
func explainDecoding(err *pgconn.PgError) error {
	const skip = "to go on without the changes from here to now, run `waltrail teardown` and start again: the archive records a gap and copies the tables anew"
	switch {
	case err.Code == pgerrcode.UntranslatableCharacter, err.Code == pgerrcode.CharacterNotInRepertoire:
		return problem.Newf("correct the row; "+skip, "a value has no UTF-8 form (%s)", err.Code)
	case err.Code == pgerrcode.ProgramLimitExceeded, err.Code == pgerrcode.InternalError && err.File == "mcxt.c":
		return problem.Newf(skip, "a row is larger than the 1 GB of text that PostgreSQL can send: %w", err)
	case err.Code == pgerrcode.UndefinedObject:
		return problem.New(skip, err)
	}
	return fmt.Errorf("receive changes: %w", err)
}

// confirm tells the server that it may forget everything before lsn.
func (r *replication) confirm(lsn int64) error {
	r.writing.Lock()
	defer r.writing.Unlock()
	return pglogrepl.SendStandbyStatusUpdate(
		context.Background(),
		r.conn,
		pglogrepl.StandbyStatusUpdate{
			WALWritePosition: pglogrepl.LSN(lsn),
			ReplyRequested:   r.paced.silence() > time.Second,
		},
	)
}

// release ends the stream, and waits until the server has read the last confirmation and freed the slot.
func (r *replication) release() {
	socket := r.conn.Conn()
	defer socket.Close()
	_ = socket.SetDeadline(time.Now().Add(2 * time.Second))
	goodbye, _ := (&pgproto3.Terminate{}).Encode(nil)
	r.writing.Lock()
	_, _ = socket.Write(goodbye)
	r.writing.Unlock()
	for chunk := range r.chunks {
		r.spent <- emptied(chunk)
	}
}
