//go:build services

package mysqldb

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/testenv"
)

func TestANewConnectionGetsTheRotatedPassword(t *testing.T) {
	server := testenv.StartMySQL(t, true)
	server.SQL(t, `CREATE DATABASE shop;
		CREATE USER ann@'127.0.0.1' IDENTIFIED BY 'first';
		GRANT SELECT ON shop.* TO ann@'127.0.0.1'`)
	at, err := ParseAddress(server.URL("shop"))
	require.NoError(t, err)
	password := "first"
	at.Credentials = func(context.Context, string, string) (string, string, error) { return "ann", password, nil }
	opened, err := Open(t.Context(), at)
	require.NoError(t, err)
	defer opened.Close()

	server.SQL(t, "ALTER USER ann@'127.0.0.1' IDENTIFIED BY 'second'")
	password = "second"
	rows, err := opened.Query(t.Context(), "SELECT current_user()")
	require.NoError(t, err)
	require.Equal(t, "ann@127.0.0.1", rows[0][0])
}
