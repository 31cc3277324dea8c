//go:build integration

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/internal/testenv"
)

func TestVerdictsOnAMachineThatLacksTheKey(t *testing.T) {
	s := newSite(t)
	s.sql("CREATE TABLE tick (n int PRIMARY KEY)")
	s.run("run", "--once")
	s.pinKey()
	s.expect(0, args("verify"), "OK: ")
	equal(t, "the verdict between runs", strings.HasPrefix(s.run("status").stdout, "OK: "), true)

	other := *s
	other.home = t.TempDir()
	other.refused(1, args("public-key"), "no signing key on this machine", "--previous-key sha256:")
	other.refused(1, args("public-key", "--archive", ""), "no signing key on this machine")
	other.expect(1, args("verify", "--report", "-"), "UNTRUSTED", "FAILED")
	other.expect(1, args("verify", "--json"), `"ok":false`, `"problem":"untrusted"`)
	other.run("verify", "--public-key", s.publicKey())
	other.refused(1, args("audit"), "no signing key on this machine")
	other.run("status")

	s.sql("INSERT INTO tick VALUES (1)")
	other.refused(1, args("run", "--once"), "no signing key on this machine")
	require.NoDirExists(t, filepath.Join(other.home, "config", "waltrail"))
	s.expect(1, args("status"), "FAILED: audit failed", "for want of the signing key")
	s.run("run", "--once")
	s.run("status")
	s.run("verify")

	other.run("public-key", "--archive", t.TempDir())
	other.refused(1, args("public-key"), "signed by another key")
	other.expect(1, args("verify"), "UNTRUSTED")

	require.NoError(t, os.RemoveAll(s.path("seals")))
	s.expect(1, args("verify", "--public-key", s.publicKey()), "UNSEALED", "has no seal")
}

func TestStatusTellsAStoppedStreamerFromRunsWithOnce(t *testing.T) {
	s := newSite(t)
	s.run("stream", "--once")
	s.run("status")

	early := s.clone(t)
	early.remove(early.objects("batches/")[1:]...)
	require.Equal(t, []string{store.Batches.Key(1)}, early.objects("batches/"))
	early.expect(1, args("status", "--source", ""), "FAILED: streamer silent")

	streamer := s.startStreaming("stream", "--flush-interval", "50ms")
	s.sql("CREATE TABLE tick (n int PRIMARY KEY); INSERT INTO tick VALUES (1)")
	s.awaitStreamed(streamer, "table_name = 'tick'")
	s.stop(streamer)
	testenv.Eventually(t, "the slot is inactive", func() bool { return s.status().Verdict == "FAILED: streamer silent" })
	s.run("run", "--once")
	s.run("status")
}

func TestUndoWritesAllOrNothing(t *testing.T) {
	s := newSite(t)
	s.sql("CREATE TABLE account (id int PRIMARY KEY, balance int); INSERT INTO account VALUES (1, 100), (2, 100)")
	s.run("run", "--once")
	transfer := s.transact("UPDATE account SET balance = balance + CASE id WHEN 1 THEN -50 ELSE 50 END")
	s.run("run", "--once")
	interest := s.transact("UPDATE account SET balance = balance + 1 WHERE id = 2")
	s.run("stream", "--once")

	refusal := s.expect(1, args("undo", "--tx", transfer), `"account" WHERE "id" = '2'`, "--force")
	equal(t, "the script", refusal.stdout, "")
	equal(t, "psql's output", s.tryUndo(interest, "--tx", transfer), "")
	equal(t, "balances", s.sql("SELECT balance FROM account ORDER BY id"), lines("100", "100"))

	migration := s.transact("ALTER TABLE account ADD note text; UPDATE account SET balance = 0")
	s.run("stream", "--once")
	s.refused(1, args("undo", "--tx", migration), "schema change is not reversed", "--force")
}
