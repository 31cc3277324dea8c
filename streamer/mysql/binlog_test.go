package mysql

import (
	"encoding/json"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/streamer"
	"github.com/waltrail/waltrail/streamer/mysql/mysqldb"
	"github.com/waltrail/waltrail/streamer/mysql/mysqlddl"
)

const serverUUID = "00000000-0000-0000-0000-000000000000"

// testFollower returns a follower of the database shop, with no session and no connection.
func testFollower(t *testing.T, p position) *follower {
	t.Helper()
	source, err := New(streamer.SourceOptions{URL: "mysql://root@127.0.0.1/shop"}, nil)
	require.NoError(t, err)
	d := database{Server: &mysqldb.Server{Database: "shop"}, source: source}
	from, err := d.ParseSet(p.Before)
	require.NoError(t, err)
	f, err := newFollower(d, nil, p, from)
	require.NoError(t, err)
	return f
}

func TestAStoredPositionComesBackUnchanged(t *testing.T) {
	const stored = `{"before": "` + serverUUID + `:1-4", "last": "` + serverUUID + `:5", "time": 9, "server": "1",
		"open": true, "done": {"": 1, "t": 2}, "xa": {"x": {"gtid": "g", "before": "b"}}}`
	var p position
	require.NoError(t, json.Unmarshal([]byte(stored), &p))
	require.JSONEq(t, stored, string(testFollower(t, p).Position()))
}

func TestArchivedRowsOfAnOpenTransactionAreSkipped(t *testing.T) {
	f := testFollower(t, position{Open: true, Done: map[string]int64{"a": 2}})
	storedCounts := func() map[string]int64 {
		var p position
		require.NoError(t, json.Unmarshal(f.Position(), &p))
		return p.Done
	}
	// The server sends the transaction again, and counting starts over.
	clear(f.position.Done)

	require.False(t, f.advance("a"))
	require.Equal(t, map[string]int64{"a": 2}, storedCounts(), "a checkpoint would archive the second row twice")
	require.True(t, f.advance("b"))
	require.False(t, f.advance("a"))
	require.True(t, f.advance("a"))
	require.True(t, f.advance(statementsKey))
	require.Equal(t, map[string]int64{"": 1, "a": 3, "b": 1}, storedCounts())
	require.Equal(t, []string{"a", "b"}, f.writtenTables())
}

func TestReadFailuresCountAtOneLSN(t *testing.T) {
	var s Source
	s.noteReadFailure(5)
	s.noteReadFailure(5)
	require.Equal(t, 2, s.readFailures)
	s.noteReadFailure(6)
	require.Equal(t, 1, s.readFailures)
}

func TestTransactionOf(t *testing.T) {
	header := &replication.EventHeader{Timestamp: 3}
	of := func(content replication.Event, raw []byte) transaction {
		return transactionOf(&event{Header: header, Event: content, RawData: raw})
	}
	sid := make([]byte, 16)
	require.Equal(t, transaction{gtid: serverUUID + ":7", time: 3_000_042},
		of(&replication.GTIDEvent{SID: sid, GNO: 7, OriginalCommitTimestamp: 3_000_042}, nil))
	require.Equal(t, transaction{gtid: serverUUID + ":7", time: 3e6}, of(&replication.GTIDEvent{SID: sid, GNO: 7}, nil))
	require.Zero(t, of(&replication.XIDEvent{}, nil))

	maria := &replication.MariadbGTIDEvent{GTID: mysql.MariadbGTID{ServerID: 1, SequenceNumber: 9}}
	raw := make([]byte, 42)
	require.Equal(t, transaction{gtid: "0-1-9", time: 3e6, awaitsCommit: true}, of(maria, raw))

	// Of an ALTER in two phases only the commit counts.
	maria.Flags = replication.BINLOG_MARIADB_FL_STANDALONE | replication.BINLOG_MARIADB_FL_DDL
	for extraFlags, void := range map[byte]bool{0: false, 2: true, 4: false, 8: true} {
		raw[replication.EventHeaderSize+13] = extraFlags
		require.Equal(t, transaction{gtid: "0-1-9", time: 3e6, void: void}, of(maria, raw))
	}
}

func TestStatusVariables(t *testing.T) {
	status := []byte{
		statusFlags, 0, 0, 0, 0,
		statusSQLMode, 4, 1, 0, 0, 0, 0, 0, 0,
		statusCatalog, 3, 's', 't', 'd',
		statusCharsets, 45, 1, 8, 0, 8, 0,
	}
	found := readStatusVariables(append(status, 99, statusCharsets, 1, 1, 1, 1, 1, 1))
	require.Equal(t, statusVariables{mode: 0x104, collation: 256 + 45}, found)

	found = readStatusVariables([]byte{statusInvoker, 1, 'u', 1, 'h', statusDatabases, 2, 'a', 0, 'b', 0})
	require.Equal(t, []string{"a", "b"}, found.databases)
	require.Nil(t, readStatusVariables([]byte{statusDatabases, 254, 0}).databases)

	for size := range status {
		require.Zero(t, readStatusVariables(status[:size]).collation, "a variable that was cut short was read")
	}
}

func TestWhichStatementsMayChangeTables(t *testing.T) {
	f := testFollower(t, position{})
	for statement, want := range map[string]bool{
		"BEGIN":                        false,
		"COMMIT":                       false,
		"TRUNCATE t":                   false,
		"TRUNCATE SHOP.t":              true,
		"RENAME TABLE t TO shop.t":     true,
		"DROP DATABASE shop":           true,
		"DELETE FROM shop.t":           true,
		"CREATE INDEX i ON shop.t (a)": false,
		"DELETE FROM mysql.heartbeat":  false,
		"XA COMMIT X'61',X'',1":        true,
	} {
		e := &event{Event: &replication.QueryEvent{Schema: []byte("other"), Query: []byte(statement)}}
		require.Equal(t, want, f.mayChangeTables(t.Context(), e), statement)
	}
}

func TestATemporaryTableIsNotTakenForTheRealOne(t *testing.T) {
	a := change.Name{Schema: "shop", Name: "a"}
	b := change.Name{Schema: "shop", Name: "b"}
	effects := allowForTemporaryTables([]mysqlddl.Effect{
		{Kind: mysqlddl.Truncate, Table: a}, {Kind: mysqlddl.Rename, Table: a, To: b},
	})

	var stale []change.Name
	for _, e := range effects {
		require.Equal(t, mysqlddl.Alter, e.Kind)
		require.NotEmpty(t, e.Stale)
		stale = append(stale, e.Table)
	}
	require.Equal(t, []change.Name{a, a, b}, stale)
}

func TestTheLibrarysErrorsQuoteNoRow(t *testing.T) {
	header := &replication.EventHeader{EventType: replication.WRITE_ROWS_EVENTv2, LogPos: 123}
	err := explainBinlogError(&replication.EventError{Header: header, Err: "secret", Data: []byte("secret")})
	require.ErrorContains(t, err, "ends at 123")
	require.NotContains(t, err.Error(), "secret")
}

func TestCheckSettings(t *testing.T) {
	check := func(variables ...string) error {
		server := &mysqldb.Server{Variables: map[string]string{"binlog_row_metadata": "FULL", "read_only": "OFF"}}
		for i := 0; i < len(variables); i += 2 {
			server.Variables[variables[i]] = variables[i+1]
		}
		return (&Source{server: server}).checkSettings()
	}
	require.NoError(t, check("binlog_format", "ROW", "sync_binlog", "0", "log_slave_updates", "OFF"))
	require.ErrorContains(t, check("binlog_format", "MIXED"), "set binlog_format = 'ROW'")
	require.ErrorContains(t, check("read_only", "ON", "log_slave_updates", "OFF"), "set log_slave_updates = 'ON'")

	old := &Source{server: &mysqldb.Server{Variables: map[string]string{"version": "5.7.44"}}}
	require.ErrorContains(t, old.checkSettings(), "5.7.44 is too old")
}
