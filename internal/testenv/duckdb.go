package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// OfflineDuckDB returns a program that is DuckDB with downloads turned off. It accepts conda-forge's unsigned httpfs.
func OfflineDuckDB(t testing.TB) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "duckdb")
	script := fmt.Sprintf("#!/bin/sh\nexec %q -unsigned -cmd 'SET autoinstall_known_extensions = false' \"$@\"\n",
		Program(t, "duckdb"))
	// A file that this process had open for writing could be busy when a parallel test starts it.
	Output(t, exec.Command("sh", "-c", `printf %s "$1" >"$2" && chmod +x "$2"`, "sh", script, path))
	return path
}

// DuckDB runs SQL with no help from waltrail, and returns its rows with | between columns.
func DuckDB(t testing.TB, sql string) string {
	t.Helper()
	command := exec.Command(Program(t, "duckdb"), "-unsigned", "-batch", "-init", os.DevNull, "-list", "-noheader",
		"-bail")
	command.Stdin = strings.NewReader("SET autoinstall_known_extensions = false;\n" + sql + ";\n")
	return Output(t, command)
}

// DuckDBSecret returns the SQL with which DuckDB reaches an S3 endpoint. It prints nothing.
func DuckDBSecret(endpoint string) string {
	const script = `.output %s
LOAD httpfs;
CREATE SECRET (TYPE s3, KEY_ID '%s', SECRET '%s', URL_STYLE 'path', USE_SSL false, ENDPOINT '%s');
.output
`
	host := strings.TrimPrefix(endpoint, "http://")
	return fmt.Sprintf(script, os.DevNull, os.Getenv("AWS_ACCESS_KEY_ID"), os.Getenv("AWS_SECRET_ACCESS_KEY"), host)
}
