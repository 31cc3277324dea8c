//go:build integration

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/waltrail/waltrail/internal/testenv"
)

func TestFollowIsExactlyOnceUnderKills(t *testing.T) {
	s := newSite(t)
	s.initPgbench()
	s.run("run", "--once")
	target := s.db.EmptyCopy(t)
	follow := args("restore", "--to", target.URL(), "--follow")
	archiver := s.startStreaming("run", "--flush-interval", "50ms", "--batch-size", "32KiB",
		"--compact-interval", "700ms")
	stop := s.startPgbench()
	for round := range 5 {
		first := s.start(follow...)
		second := s.start(follow...)
		s.awaitLog(first, "msg=following")
		time.Sleep(time.Duration(200+170*round) * time.Millisecond)
		if round == 2 {
			target.SQL(t, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'waltrail'")
			s.awaitLog(first, "goes on shortly")
		}
		equal(
			t,
			"the target shows whole transactions",
			target.SQL(t,
				"SELECT (SELECT sum(bbalance) FROM pgbench_branches) = (SELECT sum(abalance) FROM pgbench_accounts)"),
			"t",
		)
		first.Stop(os.Kill)
		second.Stop(os.Kill)
	}
	stop()
	follower := s.start(follow...)
	want := s.db.Rows(t)
	testenv.Eventually(t, "the target has caught up", func() bool { return slices.Equal(target.Rows(t), want) })
	s.stop(follower)
	s.stop(archiver)
}

func TestFollowOneTenant(t *testing.T) {
	s := newSite(t)
	s.sql(`CREATE EXTENSION citext; CREATE TABLE plan (name citext PRIMARY KEY, n int);
		CREATE TABLE doc (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, tenant int, plan citext REFERENCES plan, body text, twice int GENERATED ALWAYS AS (tenant * 2) STORED);
		ALTER TABLE doc ALTER body SET STORAGE EXTERNAL;
		CREATE TABLE bag (tenant int, j json) PARTITION BY LIST (tenant); CREATE TABLE bag_7 PARTITION OF bag FOR VALUES IN (7); ALTER TABLE bag_7 REPLICA IDENTITY FULL;
		INSERT INTO plan VALUES ('Free', 1); INSERT INTO doc (tenant, plan, body) SELECT 7 + g % 2, 'free', repeat(g::text, 9000) FROM generate_series(1, 4) g; INSERT INTO bag VALUES (7, '1'), (7, '1')`)
	s.run("run", "--once")
	target := s.db.EmptyCopy(t)
	follow := args("restore", "--to", target.URL(), "--follow", "--once", "--where", "Tenant=7")
	s.refused(1, follow, `public.plan has no column "Tenant"`, "--whole")
	follow = append(follow, "--whole", "plan")
	check := func(sql string, afresh bool) {
		t.Helper()
		s.sql(sql)
		s.run("stream", "--once")
		log := s.run(follow...).stderr
		const rows = "SELECT md5(doc::text) FROM doc %[1]s UNION ALL SELECT bag::text FROM bag %[1]s UNION ALL SELECT plan::text FROM plan ORDER BY 1"
		equal(t, "rows after "+sql, target.SQL(t, fmt.Sprintf(rows, "")), s.sql(fmt.Sprintf(rows, "WHERE tenant = 7")))
		equal(t, "filled afresh after "+sql, strings.Contains(log, "afresh"), afresh)
	}
	check("SELECT", false)
	check("UPDATE plan SET n = 2; UPDATE doc SET plan = NULL; UPDATE bag SET j = '2' WHERE ctid = '(0,1)'; INSERT INTO doc (tenant, body) VALUES (7, ''), (8, '')",
		false)
	check("UPDATE doc SET tenant = 8 WHERE id = 2; UPDATE doc SET tenant = 7 WHERE id = 6; DELETE FROM doc WHERE id = 3; UPDATE doc SET id = DEFAULT WHERE id = 4",
		false)
	equal(t, "the next id", target.SQL(t, "SELECT nextval('doc_id_seq')"), "8")
	check("UPDATE doc SET tenant = 7 WHERE id = 1", true)
	check("BEGIN; CREATE TABLE bag_8 PARTITION OF bag FOR VALUES IN (8); INSERT INTO bag VALUES (8, '8'); COMMIT",
		false)
	check("TRUNCATE bag; INSERT INTO bag VALUES (7, '3')", true)

	s.sql("ALTER TABLE plan ADD note text DEFAULT 'x'")
	s.run("stream", "--once")
	s.refused(1, follow, `no column "note" in the target`)
	target.SQL(t, "ALTER TABLE plan ADD note text")
	check("SELECT", true)
	s.refused(1, append(follow, "--where", "tenant=8"), "another --where")
	s.refused(1, args("restore", "--to", s.db.URL(), "--follow", "--once"), "is not empty")
}
