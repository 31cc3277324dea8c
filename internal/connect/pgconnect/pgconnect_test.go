package pgconnect

import (
	"context"
	"io"
	"net"
	"testing"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/problem"
)

func TestQuoting(t *testing.T) {
	require.Equal(t, `'it''s'`, Literal("it's"))
	require.Equal(t, `E'a\\''b'`, Literal(`a\'b`))
	require.Equal(t, `"a""b"`, Identifier(`a"b`))
	require.Equal(t, `"a.b"."C"`, Table(change.Name{Schema: "a.b", Name: "C"}))
	require.Equal(t, "$body$x$body$", DollarQuote("x"))
	require.Equal(t, "$_body$x $body$_body$", DollarQuote("x $body"))
}

func TestParse(t *testing.T) {
	config, err := Parse(" Postgres://ann@127.0.0.1/shop?replication=database\n", "--source")
	require.NoError(t, err)
	require.Equal(t, "shop", config.Database)
	require.NotContains(t, config.RuntimeParams, "replication")
	require.ErrorContains(t, Trust(config, []byte("not PEM")), "holds no certificate")

	config, err = Parse("host=127.0.0.1 password=A://b", "--source")
	require.NoError(t, err)
	require.Equal(t, "A://b", config.Password)

	_, err = Parse("postgres://ann:secret%zz@127.0.0.1", "--source")
	require.ErrorContains(t, err, "--source is not a valid")
	require.NotContains(t, err.Error(), "secret")
}

// failToConnect returns the error that pgx reports when dialling fails with cause. It opens no socket.
func failToConnect(t *testing.T, cause error) error {
	config, err := Parse("postgres://ann@127.0.0.1:5432/shop?sslmode=prefer", "--source")
	require.NoError(t, err)
	config.DialFunc = func(context.Context, string, string) (net.Conn, error) { return nil, cause }
	_, err = pgconn.ConnectConfig(t.Context(), &config.Config)
	return err
}

func TestExplain(t *testing.T) {
	require.Equal(t, io.EOF, Explain(io.EOF, "--source"))

	for _, test := range []struct {
		cause     error
		fix       string
		permanent bool
	}{
		{io.EOF, "check the host, port and sslmode in --source", false},
		{&pgconn.PgError{Code: pgerrcode.TooManyConnections}, "raise max_connections", false},
		{&pgconn.PgError{Code: pgerrcode.InvalidPassword}, "correct the user or password", true},
		{&pgconn.PgError{Code: pgerrcode.InvalidCatalogName}, "correct the database name", true},
	} {
		err := Explain(failToConnect(t, test.cause), "--source")
		require.ErrorContains(t, err, `connect to database "shop" at 127.0.0.1:5432 as "ann"`)
		require.ErrorContains(t, err, test.fix)
		require.NotContains(t, err.Error(), "\n")
		require.Equal(t, test.permanent, problem.IsPermanent(err), test.fix)
	}
}
