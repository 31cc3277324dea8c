package pgconnect

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// A pooler in transaction mode passes one server process from client to client, with whatever each has left on it.
// A client cannot find out the pooler's mode, so there are two kinds of connection:
//
//   - A direct one, which Parse configures, keeps its settings and prepared statements. It refuses every pooler.
//   - A pooled one, to which ConnectAllowingPooler falls back, keeps nothing beyond a transaction.

// directMark is a startup option that changes nothing. The server reports it as coming from the client only if the
// process was started for this connection. Comparing process ids instead would refuse proxies that pool nothing,
// such as Neon's, which make up the id that they tell the client.
const directMark = " -c xmloption=content"

// backendPIDKey is where a connection's custom data has the id of its server process.
const backendPIDKey = "backend_pid"

var errPooler = errors.New("this address is a connection pooler's, and the command needs a direct connection")

// requireDirect fails unless the server process is the connection's own. It changes nothing on the server.
func requireDirect(ctx context.Context, conn *pgconn.PgConn) error {
	const query = `SELECT source, pg_catalog.pg_backend_pid() FROM pg_catalog.pg_settings
		WHERE name OPERATOR(pg_catalog.=) 'xmloption'`
	results, err := conn.Exec(ctx, query).ReadAll()
	if err != nil {
		return err
	}
	if len(results) != 1 || len(results[0].Rows) != 1 {
		return errPooler
	}
	row := results[0].Rows[0]
	if string(row[0]) != "client" {
		return errPooler
	}

	pid, err := strconv.ParseInt(string(row[1]), 10, 32)
	conn.CustomData()[backendPIDKey] = int32(pid)
	return err
}

// BackendPID returns the id of a direct connection's server process. Behind a proxy, conn.PID may be another number.
func BackendPID(conn *pgconn.PgConn) int32 {
	pid, _ := conn.CustomData()[backendPIDKey].(int32)
	return pid
}

// metPooler reports whether a direct connection failed because a pooler has ignored its mark, or has refused it.
// PostgreSQL itself never refuses startup options as such.
func metPooler(failed *pgconn.ConnectError) bool {
	if errors.Is(failed, errPooler) {
		return true
	}
	refusal, found := errors.AsType[*pgconn.PgError](failed)
	if !found || !strings.HasSuffix(failed.Config.RuntimeParams["options"], directMark) {
		return false
	}
	unsupported := refusal.Code == pgerrcode.ProtocolViolation || refusal.Code == pgerrcode.FeatureNotSupported
	return unsupported && strings.Contains(refusal.Message, "option")
}

// poolerFix says where the direct address is, as far as the pooler's own address tells.
func poolerFix(host, flag string) string {
	host = strings.ToLower(host)
	switch {
	case strings.HasSuffix(host, ".neon.tech"):
		return "take -pooler out of the host's name in " + flag
	case strings.HasSuffix(host, ".supabase.com"), strings.HasSuffix(host, ".supabase.co"):
		return "give Supabase's direct connection, db.<project>.supabase.co:5432, in " + flag
	case strings.HasSuffix(host, ".rds.amazonaws.com"):
		return "give the writer's endpoint in " + flag + ", and not that of RDS Proxy"
	}
	return "give PostgreSQL's own host and port (usually 5432) in " + flag
}

// ConnectAllowingPooler opens a direct connection with a configuration from Parse, or else a pooled one.
// That has none of the settings by itself, so all work must be done through InTransaction.
func ConnectAllowingPooler(ctx context.Context, config *pgx.ConnConfig) (*pgx.Conn, error) {
	conn, err := pgx.ConnectConfig(ctx, config)
	if failed, found := errors.AsType[*pgconn.ConnectError](err); !found || !metPooler(failed) {
		return conn, err
	}

	config = config.Copy()
	config.AfterConnect = startTranslating
	// This mode gives its statements no names, so the server does not keep them.
	config.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	config.RuntimeParams["options"] = strings.TrimSuffix(config.RuntimeParams["options"], directMark)
	if config.RuntimeParams["options"] == "" {
		delete(config.RuntimeParams, "options")
	}
	return pgx.ConnectConfig(ctx, config)
}

// InTransaction runs work in a transaction that has the settings of a direct connection until it ends.
func InTransaction(ctx context.Context, conn *pgx.Conn, access pgx.TxAccessMode, work func(pgx.Tx) error) error {
	begin := fmt.Sprintf("BEGIN ISOLATION LEVEL READ COMMITTED %s; %s",
		access, settingsQuery(conn.PgConn(), forTransaction))
	return pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{BeginQuery: begin}, work)
}
