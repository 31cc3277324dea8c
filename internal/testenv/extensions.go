package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

// StartPostgresWithExtensions starts a server that has PostGIS, pg_cron, pg_partman and pg_repack.
// pg_cron can be installed only in the first database that NewDatabase creates.
func StartPostgresWithExtensions(t testing.TB) *Postgres {
	t.Helper()
	bin := os.Getenv("POSTGRES_EXTENSIONS_TOOL")
	require.NotEmpty(t, bin, "run the tests with `make test-services`, which sets POSTGRES_EXTENSIONS_TOOL")
	p := newPostgres(t, bin, []string{"shared_preload_libraries=pg_cron", "cron.database_name=db1", "jit=off"})
	p.initdb(t)
	p.Start(t)
	return p
}

// Repack returns a command that rewrites a table with pg_repack, as the superuser. That program takes no URL.
func (d Database) Repack(table string) *exec.Cmd {
	return exec.Command(filepath.Join(d.bin, "pg_repack"), "--host=127.0.0.1", "--port", strconv.Itoa(d.Port),
		"--username=postgres", "--dbname", d.Name, "--elevel=WARNING", "--table", table)
}
