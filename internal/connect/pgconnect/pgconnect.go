// Package pgconnect configures PostgreSQL connections so that each value has one spelling, whatever the database's own
// settings are. It also recognises poolers, quotes SQL, and explains failures to connect. The PostgreSQL source and
// restore use it, starting with Parse.
package pgconnect

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/waltrail/waltrail/internal/problem"
)

// Setting is a server parameter and its value.
type Setting struct {
	Name, Value string
}

// TextSettings decide how values are written as text.
var TextSettings = []Setting{
	{Name: "DateStyle", Value: "ISO, MDY"},
	{Name: "IntervalStyle", Value: "postgres"},
	{Name: "TimeZone", Value: "UTC"},
	{Name: "extra_float_digits", Value: "3"},
	{Name: "bytea_output", Value: "hex"},
	{Name: "lc_monetary", Value: "C"},
	{Name: "quote_all_identifiers", Value: "off"},
	{Name: "standard_conforming_strings", Value: "on"},
}

// sessionSettings undo what a role or database may have set for its application.
var sessionSettings = []Setting{
	{Name: "search_path", Value: "pg_catalog"},
	{Name: "array_nulls", Value: "on"},
	{Name: "xmloption", Value: "content"},
	{Name: "row_security", Value: "off"},
	{Name: "jit", Value: "off"},
	{Name: "lock_timeout", Value: "0"},
	{Name: "statement_timeout", Value: "0"},
	{Name: "transaction_timeout", Value: "0"},
	{Name: "idle_session_timeout", Value: "0"},
	{Name: "idle_in_transaction_session_timeout", Value: "0"},
	{Name: "default_transaction_isolation", Value: "read committed"},
	{Name: "default_transaction_read_only", Value: "off"},
}

// Parse reads a connection string in URL or keyword form. The PG* variables and .pgpass supply what it leaves out.
// Errors refer to the string as flag, and never quote it. The result is for a direct connection, as pooler.go explains.
func Parse(text, flag string) (*pgx.ConnConfig, error) {
	text = strings.TrimSpace(text)
	scheme, rest, found := strings.Cut(text, "://")
	// In the keyword form, :// can only be part of a value, which follows an equals sign.
	if isURL := found && !strings.Contains(scheme, "="); isURL {
		text = strings.ToLower(scheme) + "://" + rest
	}

	config, err := pgx.ParseConfig(text)
	if err != nil {
		// The parser's message may quote the password.
		const fix = "write it as postgres://user:password@host:5432/database, percent-encode special characters, " +
			"and check its options and the files they name"
		return nil, problem.Newf(fix, "%s is not a valid PostgreSQL connection string", flag)
	}

	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = 15 * time.Second
	}
	delete(config.RuntimeParams, "replication")
	if config.RuntimeParams["application_name"] == "" {
		config.RuntimeParams["application_name"] = "waltrail"
	}
	config.RuntimeParams["options"] += directMark
	config.AfterConnect = applySettings
	return config, nil
}

// Trust makes a connection require TLS, whatever its sslmode. The server's certificate must be for the host's name, and
// from one of the authorities in pem.
func Trust(config *pgx.ConnConfig, pem []byte) error {
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pem) {
		const fix = "give a PEM file or its text; for RDS, the bundle of the database's region"
		return problem.Newf(fix, "--source-ca holds no certificate")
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

// applySettings gives a new connection the settings, once it is known to be direct.
func applySettings(ctx context.Context, conn *pgconn.PgConn) error {
	if err := requireDirect(ctx, conn); err != nil {
		return err
	}
	if err := startTranslating(ctx, conn); err != nil {
		return err
	}
	return conn.Exec(ctx, settingsQuery(conn, forSession)).Close()
}

// scope says how long a setting lasts, as the last argument of set_config.
type scope string

const (
	forSession     scope = "false"
	forTransaction scope = "true"
)

// settingsQuery returns a query that makes those of the settings that the server's version knows.
func settingsQuery(conn *pgconn.PgConn, lasting scope) string {
	encoding := Setting{Name: "client_encoding", Value: clientEncoding(conn)}
	var rows []string
	for _, s := range slices.Concat(TextSettings, sessionSettings, []Setting{encoding}) {
		rows = append(rows, "("+Literal(s.Name)+", "+Literal(s.Value)+")")
	}
	return "SELECT pg_catalog.set_config(name, value, " + string(lasting) + ")" +
		" FROM (VALUES " + strings.Join(rows, ", ") + ") setting(name, value)" +
		" WHERE pg_catalog.current_setting(name, true) IS NOT NULL"
}

// clientEncoding returns the encoding in which to talk to a database.
func clientEncoding(conn *pgconn.PgConn) string {
	if charset := Charset(conn); charset != nil {
		return charset.Name()
	}
	// SQL_ASCII databases hold any bytes, and asking for UTF-8 would make the server fail on them.
	if conn.ParameterStatus("server_encoding") == "SQL_ASCII" {
		return "SQL_ASCII"
	}
	return "UTF8"
}
