//go:build integration

package e2e

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
)

// holdOpen runs statements in a transaction that stays open. It returns its connection, and how the log names it.
func (s *site) holdOpen(statements string) (conn *pgx.Conn, logged string) {
	s.t.Helper()
	conn = s.db.Connect(s.t)
	_, err := conn.Exec(s.t.Context(), "SET application_name = migration; BEGIN; "+statements)
	require.NoError(s.t, err)
	const name = "SELECT format('pid=%s xid=%s age=', pg_backend_pid(), pg_current_xact_id()) AS canary"
	require.NoError(s.t, conn.QueryRow(s.t.Context(), name).Scan(&logged))
	return conn, logged
}

func TestASnapshotSaysWhichTransactionItWaitsFor(t *testing.T) {
	s := newSite(t, "max_prepared_transactions=1")
	s.sql("CREATE TABLE t (n int PRIMARY KEY); INSERT INTO t VALUES (1)")
	s.run("init")
	conn, logged := s.holdOpen("INSERT INTO t VALUES (2)")
	prepared := s.sql("BEGIN; INSERT INTO t VALUES (3); SELECT pg_current_xact_id(); PREPARE TRANSACTION 'later'")

	streamer := s.startStreaming("stream")
	s.awaitLog(streamer, `waiting for an open transaction to end" `+logged)
	contains(t, streamer.Log(), "application=migration")
	require.NoError(t, conn.Close(t.Context()))
	s.awaitLog(streamer, `to end" xid=`+prepared+" age=")
	s.sql("COMMIT PREPARED 'later'")
	s.awaitLog(streamer, "table=public.t rows=2")
	s.stop(streamer)
	require.NotContains(t, streamer.Log(), "canary")
}

func TestALockedTableHoldsUpNoOtherCopy(t *testing.T) {
	t.Parallel()
	for name, lock := range map[string]string{"table": "LOCK locked", "index": "REINDEX TABLE locked"} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			// Tables are copied in the order of their files' sizes. Only the first has enough text to take a while.
			s.sql(`CREATE TABLE slow AS SELECT repeat('x', 1000) FROM generate_series(1, 30);
				CREATE TABLE locked (n int PRIMARY KEY) WITH (fillfactor = 10); CREATE TABLE free (n int) WITH (fillfactor = 10);
				INSERT INTO locked SELECT generate_series(1, 200); INSERT INTO free SELECT generate_series(1, 300)`)
			streamer := s.startStreaming("stream", "--copy-workers", "1", "--copy-rate", "10KB")
			conn, logged := s.holdOpen(`DO $$ BEGIN
				WHILE NOT EXISTS (SELECT FROM pg_locks WHERE relation = 'slow'::regclass) LOOP PERFORM pg_sleep(0.01); END LOOP;
				END $$; ` + lock)

			s.awaitLog(streamer, `locks its table" table=public.locked `+logged)
			s.awaitLog(streamer, "table=public.free rows=300")
			s.awaitLog(streamer, "a snapshot is waiting")
			// The locked table has had its second turn after the other's copy.
			_, afterwards, _ := strings.Cut(streamer.Log(), "table=public.free rows=300")
			contains(t, afterwards, "locks its table")

			require.NoError(t, conn.Close(t.Context()))
			s.awaitLog(streamer, "table=public.locked rows=200")
			s.stop(streamer)
			require.NotContains(t, streamer.Log(), "streaming was interrupted")
			equal(t, "copied rows", s.copiedRows(), 530)
		})
	}
}
