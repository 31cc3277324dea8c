// Package pgconnect opens PostgreSQL connections on which values have one spelling, whatever the database's own settings.
package pgconnect

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/problem"
)

// Setting is a server parameter and its value.
type Setting struct {
	Name, Value string
}

// TextSettings decide how values are written as text.
var TextSettings = []Setting{
	{"DateStyle", "ISO, MDY"},
	{"IntervalStyle", "postgres"},
	{"TimeZone", "UTC"},
	{"extra_float_digits", "3"},
	{"bytea_output", "hex"},
	{"lc_monetary", "C"},
	{"quote_all_identifiers", "off"},
	{"standard_conforming_strings", "on"},
}

// sessionSettings undo what a role or database may have set for its application.
var sessionSettings = []Setting{
	{"search_path", "pg_catalog"},
	{"array_nulls", "on"},
	{"xmloption", "content"},
	{"row_security", "off"},
	{"jit", "off"},
	{"lock_timeout", "0"},
	{"statement_timeout", "0"},
	{"transaction_timeout", "0"},
	{"idle_session_timeout", "0"},
	{"idle_in_transaction_session_timeout", "0"},
	{"default_transaction_isolation", "read committed"},
	{"default_transaction_read_only", "off"},
}

// Parse reads a connection string in URL or keyword form, with the PG* variables and .pgpass behind it.
// Errors call it by flag.
func Parse(text, flag string) (*pgx.ConnConfig, error) {
	text = strings.TrimSpace(text)
	if scheme, rest, isURL := strings.Cut(text, "://"); isURL && !strings.Contains(scheme, "=") {
		text = strings.ToLower(scheme) + "://" + rest
	}
	config, err := pgx.ParseConfig(text)
	if err != nil {
		// The parser's message may quote the password.
		return nil, problem.Newf(
			"write it as postgres://user:password@host:5432/database, percent-encode special characters, and check its options and the files they name",
			"%s is not a valid PostgreSQL connection string",
			flag,
		)
	}
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = 15 * time.Second
	}
	delete(config.RuntimeParams, "replication")
	if config.RuntimeParams["application_name"] == "" {
		config.RuntimeParams["application_name"] = "waltrail"
	}
	config.AfterConnect = pinSettings
	return config, nil
}

// Trust makes a connection demand TLS, with a certificate for the host's name from one of these authorities, whatever its sslmode.
func Trust(config *pgx.ConnConfig, pem []byte) error {
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pem) {
		return problem.Newf(
			"give a PEM file or its text; for RDS, the bundle of the database's region",
			"--source-ca holds no certificate",
		)
	}
	verified := func(host string) *tls.Config {
		return &tls.Config{RootCAs: roots, ServerName: host, NextProtos: []string{"postgresql"}}
	}
	config.TLSConfig = verified(config.Host)
	for _, fallback := range config.Fallbacks {
		fallback.TLSConfig = verified(fallback.Host)
	}
	return nil
}

func pinSettings(ctx context.Context, conn *pgconn.PgConn) error {
	// SQL_ASCII databases hold any bytes, and asking for UTF-8 would make the server fail on them.
	encoding := "UTF8"
	if conn.ParameterStatus("server_encoding") == "SQL_ASCII" {
		encoding = "SQL_ASCII"
	}
	var rows []string
	for _, s := range slices.Concat(TextSettings, sessionSettings, []Setting{{"client_encoding", encoding}}) {
		rows = append(rows, "("+Literal(s.Name)+", "+Literal(s.Value)+")")
	}
	return conn.Exec(ctx, "SELECT pg_catalog.set_config(name, value, false) FROM (VALUES "+strings.Join(rows, ", ")+
		") setting(name, value) WHERE pg_catalog.current_setting(name, true) IS NOT NULL").Close()
}

// Literal quotes text for SQL, whatever standard_conforming_strings says.
func Literal(text string) string {
	quoted := "'" + strings.ReplaceAll(text, "'", "''") + "'"
	if strings.Contains(text, `\`) {
		return "E" + strings.ReplaceAll(quoted, `\`, `\\`)
	}
	return quoted
}

// DollarQuote quotes the body of a function or block.
func DollarQuote(body string) string {
	tag := "$body$"
	for strings.Contains(body+"$", tag) {
		tag = "$_" + tag[1:]
	}
	return tag + body + tag
}

// Identifier quotes a name for SQL.
func Identifier(name string) string { return pgx.Identifier{name}.Sanitize() }

// Table quotes a table's name for SQL.
func Table(name change.Name) string { return pgx.Identifier{name.Schema, name.Name}.Sanitize() }

// Code returns the SQLSTATE of a server's error, or "".
func Code(err error) string {
	var server *pgconn.PgError
	if errors.As(err, &server) {
		return server.Code
	}
	return ""
}

// Explain adds the next step to a failure to connect. It returns other errors as they are.
func Explain(err error, flag string) error {
	var failed *pgconn.ConnectError
	if !errors.As(err, &failed) {
		return err
	}
	// pgx reports each attempt, with and without TLS, on a line of its own.
	lines := strings.Split(failed.Unwrap().Error(), "\n")
	cause := errors.New(strings.TrimSpace(lines[len(lines)-1]))
	var server *pgconn.PgError
	if errors.As(err, &server) {
		cause = server
	}
	config := failed.Config
	err = fmt.Errorf(
		"connect to database %q at %s:%d as %q: %w",
		config.Database,
		config.Host,
		config.Port,
		config.User,
		cause,
	)
	if errors.As(failed, new(*tls.CertificateVerificationError)) {
		return problem.Temporary(
			"give the authority that signed the server's certificate with --source-ca, and the host by the name in that certificate",
			err,
		)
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
