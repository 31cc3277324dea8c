package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/stretchr/testify/require"
)

// MySQL is a throwaway server of MySQL or MariaDB, whose user root has no password.
type MySQL struct {
	Port    int
	MariaDB bool

	settings []string
	process  *Process
}

// StartMySQL starts a server that is ready for capture, with further --name=value settings.
func StartMySQL(t testing.TB, mariaDB bool, settings ...string) *MySQL {
	t.Helper()
	// A socket's path must be short.
	folder, err := os.MkdirTemp("", "waltrail-mysql-")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	m := &MySQL{Port: FreePort(), MariaDB: mariaDB}
	common := []string{
		"--datadir=" + folder + "/data",
		"--tmpdir=" + folder,
		"--innodb-flush-log-at-trx-commit=2",
		"--innodb-buffer-pool-size=64M",
		"--performance-schema=OFF",
		"--innodb-use-native-aio=OFF",
	}
	if os.Getuid() == 0 {
		common = append(common, "--user=root")
	}
	own := []string{"--gtid-strict-mode=ON", "--log-slave-updates=ON", "--binlog-format=ROW"}
	if mariaDB {
		common = append(common, "--basedir="+os.Getenv("MARIADB_TOOL"), "--innodb-log-file-size=16M")
		Output(t, m.command(t, "bin/mariadb-install-db",
			append(common, "--auth-root-authentication-method=normal", "--skip-test-db", "--skip-name-resolve")...))
	} else {
		common = append(common, "--innodb-redo-log-capacity=32M", "--innodb-doublewrite=OFF",
			"--innodb-flush-method=nosync")
		Output(t, m.command(t, "mysqld", append(common, "--initialize-insecure")...))
		own = []string{"--mysqlx=OFF", "--gtid-mode=ON", "--enforce-gtid-consistency=ON"}
	}
	m.settings = slices.Concat(common, own, []string{
		"--bind-address=127.0.0.1",
		fmt.Sprint("--port=", m.Port),
		"--socket=" + folder + "/socket",
		"--pid-file=" + folder + "/pid",
		fmt.Sprint("--server-id=", m.Port),
		"--log-bin=binlog",
		"--relay-log=relay",
		"--sync-binlog=0",
		"--binlog-row-metadata=FULL",
		"--max-allowed-packet=64M",
		"--character-set-server=utf8mb4",
	}, settings)
	m.Start(t)
	return m
}

// command returns a call of one of the server's programs, which reads no option file.
func (m *MySQL) command(t testing.TB, program string, args ...string) *exec.Cmd {
	args = append([]string{"--no-defaults"}, args...)
	if !m.MariaDB {
		return exec.Command(Program(t, program), args...)
	}
	tool := os.Getenv("MARIADB_TOOL")
	if tool == "" {
		t.Fatal("MARIADB_TOOL is not set; run the tests with `make test-services`")
	}
	libraries, _ := filepath.Glob(tool + "/lib/*-linux-gnu")
	command := exec.Command(filepath.Join(tool, program), args...)
	command.Env = append(os.Environ(), "LD_LIBRARY_PATH="+strings.Join(libraries, ":"))
	return command
}

// AlterOnline rebuilds a table with pt-online-schema-change.
func (m *MySQL) AlterOnline(t testing.TB, database, table, alteration string, flags ...string) {
	t.Helper()
	target := fmt.Sprintf("D=%s,t=%s,h=127.0.0.1,P=%d,u=root", database, table, m.Port)
	args := []string{"--no-version-check", "--recursion-method=none", "--execute", "--alter", alteration, target}
	output, err := exec.Command(Program(t, "pt-online-schema-change"), append(args, flags...)...).CombinedOutput()
	if err != nil {
		t.Fatalf("pt-online-schema-change: %v\n%s", err, output)
	}
}

// Start starts a server that is stopped.
func (m *MySQL) Start(t testing.TB) {
	t.Helper()
	m.process = Start(t,
		m.command(t, m.program("mysqld", "sbin/mariadbd"), m.settings...))
	Eventually(t, "MySQL is up", func() bool {
		if !m.process.Running() {
			t.Fatalf("MySQL ended:\n%s", m.process.Log())
		}
		return strings.Contains(m.process.Log(), "ready for connections")
	})
}

// Stop ends the server with a signal.
func (m *MySQL) Stop(signal os.Signal) { m.process.Stop(signal) }

// Address is host:port.
func (m *MySQL) Address() string { return fmt.Sprint("127.0.0.1:", m.Port) }

// URL is root's connection string for a database.
func (m *MySQL) URL(database string) string { return "mysql://root@" + m.Address() + "/" + database }

// SQL runs a script with the server's own client, and returns its rows with tabs between columns.
func (m *MySQL) SQL(t testing.TB, script string) string {
	t.Helper()
	command := m.command(t, m.program("mysql", "bin/mariadb"),
		"-h127.0.0.1", fmt.Sprint("-P", m.Port), "-uroot", "--batch", "--skip-column-names", "--comments",
		"--default-character-set=utf8mb4", "--max-allowed-packet=64M")
	command.Stdin = strings.NewReader(script)
	return Output(t, command)
}

// Connect opens a connection that lasts until the test ends.
func (m *MySQL) Connect(t testing.TB, database string) *client.Conn {
	t.Helper()
	conn, err := client.Connect(m.Address(), "root", "", database)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// Rows returns the bytes of every value of a database's tables, as sorted lines.
func (m *MySQL) Rows(t testing.TB, database string) []string {
	t.Helper()
	// This writes one query for each table. A float is widened first, so that all its digits show.
	queries := m.SQL(t, "SET group_concat_max_len = 1000000; "+
		"SELECT CONCAT('SELECT ''', REPLACE(TABLE_NAME, '''', ''), ''', ', "+
		"GROUP_CONCAT(CONCAT('HEX(CAST(`', COLUMN_NAME, '`', IF(DATA_TYPE = 'float', ' * 1e0', ''), ' AS BINARY))') "+
		"ORDER BY COLUMN_NAME), ' FROM `', REPLACE(TABLE_NAME, '`', '``'), '`;') "+
		"FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = '"+database+"' GROUP BY TABLE_NAME")
	return slices.Sorted(strings.Lines(m.SQL(t, "USE `"+database+"`;"+queries) + "\n"))
}

// Follow makes the server a replica of another.
func (m *MySQL) Follow(t testing.TB, source *MySQL) {
	t.Helper()
	script := `CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = %d, SOURCE_USER = 'root',
		SOURCE_AUTO_POSITION = 1; START REPLICA`
	if m.MariaDB {
		script = `CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = %d, MASTER_USER = 'root',
			MASTER_USE_GTID = slave_pos; START SLAVE`
	}
	m.SQL(t, fmt.Sprintf(script, source.Port))
	m.SQL(t, "SET GLOBAL read_only = ON")
}

// program chooses between MySQL's and MariaDB's name for a program.
func (m *MySQL) program(mysql, mariaDB string) string {
	if m.MariaDB {
		return mariaDB
	}
	return mysql
}
