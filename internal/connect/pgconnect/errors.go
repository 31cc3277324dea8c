package pgconnect

import (
	"crypto/tls"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/waltrail/waltrail/internal/problem"
)

// Code returns the SQLSTATE of a server's error, or "".
func Code(err error) string {
	if serverErr, found := errors.AsType[*pgconn.PgError](err); found {
		return serverErr.Code
	}
	return ""
}

// Explain shortens a failure to connect to one line, and adds the next step. It returns other errors as they are.
// flag is where the user gave the connection string.
func Explain(err error, flag string) error {
	failed, found := errors.AsType[*pgconn.ConnectError](err)
	if !found {
		return err
	}
	c := failed.Config
	action := fmt.Sprintf("connect to database %q at %s:%d as %q", c.Database, c.Host, c.Port, c.User)
	if metPooler(failed) {
		return problem.Newf(poolerFix(c.Host, flag), "%s: %w", action, errPooler)
	}
	err = fmt.Errorf("%s: %w", action, causeOf(failed))

	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](failed); untrusted {
		const fix = "give the authority that signed the server's certificate with --source-ca, " +
			"and the host by the name in that certificate"
		return problem.Temporary(fix, err)
	}
	switch Code(err) {
	case pgerrcode.InvalidPassword:
		return problem.New("correct the user or password in "+flag+", PGPASSWORD or ~/.pgpass", err)
	case pgerrcode.InvalidAuthorizationSpecification:
		return problem.New("check the user in "+flag+", and that pg_hba.conf lets it in", err)
	case pgerrcode.InvalidCatalogName:
		return problem.New("correct the database name in "+flag, err)
	case pgerrcode.InsufficientPrivilege:
		return problem.New("GRANT CONNECT on the database to the role", err)
	case pgerrcode.TooManyConnections:
		return problem.Temporary("raise max_connections or max_wal_senders, or close other connections", err)
	}
	return problem.Temporary("check the host, port and sslmode in "+flag+", and that the server is running", err)
}

// causeOf returns the server's own error if there is one, and otherwise that of the last attempt. pgx reports each
// attempt, such as with and without TLS, on a line of its own.
func causeOf(failed *pgconn.ConnectError) error {
	if serverErr, found := errors.AsType[*pgconn.PgError](failed); found {
		return serverErr
	}
	attempts := strings.Split(failed.Unwrap().Error(), "\n")
	return errors.New(strings.TrimSpace(attempts[len(attempts)-1]))
}
