package e2e

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/functions/load"
	"github.com/waltrail/waltrail/internal/testenv"
)

const ledger = `CREATE TABLE account (id int PRIMARY KEY, balance int, body text); ALTER TABLE account ALTER body SET STORAGE EXTERNAL;
	INSERT INTO account SELECT g, 0, CASE WHEN g % 50 = 0 THEN repeat(md5(g::text), 100) END FROM generate_series(1, 20000) g;
	CREATE TABLE entry (n int); ALTER TABLE entry REPLICA IDENTITY FULL;`

func (s *site) churn(round int) {
	s.sql(
		fmt.Sprintf(
			`UPDATE account SET balance = balance + 1 WHERE id %% 25 = %d; DELETE FROM account WHERE id %% 100 = %[1]d + 51;
		INSERT INTO entry VALUES (1), (1), (%[1]d); DELETE FROM entry WHERE ctid = (SELECT min(ctid) FROM entry)`,
			round,
		),
	)
	s.run("stream", "--once")
	s.run("compact")
}

func (s *site) withGlue(endpoint string) {
	s.env = append(s.env, "WALTRAIL_CATALOG=glue", "AWS_ENDPOINT_URL_GLUE="+endpoint)
}

// metadataOf returns the newest metadata file of a table that has no catalog.
func (s *site) metadataOf(table string) string {
	folder := "warehouse/public/" + table + "/metadata/"
	return s.path(folder + "v" + string(s.read(folder+"version-hint.text")) + ".metadata.json")
}

func TestTwoLoadersKillsAndLostReplies(t *testing.T) {
	t.Parallel()
	for _, catalog := range []string{"none", "glue", "rest"} {
		t.Run(catalog, func(t *testing.T) {
			s := newSite(t)
			var commits, lost atomic.Int64
			var faulty atomic.Bool
			// Every third commit goes through, and its reply is lost.
			intercept := func(w http.ResponseWriter, r *http.Request, server http.Handler) {
				isCommit := map[string]bool{
					"none": r.Method == http.MethodPut && strings.HasSuffix(r.URL.Path, ".metadata.json"),
					"glue": strings.HasSuffix(r.Header.Get("X-Amz-Target"), "ateTable"),
					"rest": r.Method == http.MethodPost,
				}[catalog]
				if !isCommit || !faulty.Load() || commits.Add(1)%3 != 0 {
					server.ServeHTTP(w, r)
					return
				}
				server.ServeHTTP(httptest.NewRecorder(), r)
				lost.Add(1)
				w.WriteHeader(http.StatusInternalServerError)
			}
			s.env = append(s.env, "AWS_MAX_ATTEMPTS=1")
			switch catalog {
			case "none":
				s.onS3(testenv.StartS3(t, intercept))
			case "glue":
				s.onS3(testenv.StartS3(t, nil)).withGlue(testenv.StartGlue(t, intercept))
			case "rest":
				s.env = append(
					s.env,
					"WALTRAIL_CATALOG="+testenv.StartREST(t, "hunter2", intercept),
					"WALTRAIL_CATALOG_TOKEN=hunter2",
				)
			}
			s.sql(ledger)
			random := rand.New(rand.NewPCG(7, 7))
			faulty.Store(true)
			for round := range 10 {
				s.churn(round)
				victim := s.start("load", "--load-piece", "1us")
				survivor := s.start("load", "--load-piece", "1us")
				time.Sleep(time.Duration(random.IntN(500)) * time.Millisecond)
				victim.Stop(os.Kill)
				<-survivor.Done()
			}
			faulty.Store(false)
			equal(t, "replies were lost", lost.Load() > 3, true)
			s.run("load")
			s.checkWarehouse()
			s.expect(0, args("load"), "in 0 commits")
			if catalog == "rest" {
				s.refused(1, args("load", "--catalog-token", "hunter2x"), "--catalog-token")
				return
			}

			archive := s.store()
			for _, key := range s.objects("warehouse/") {
				require.NoError(t, archive.Delete(t.Context(), key))
			}
			s.run("load")
			s.checkWarehouse()
		})
	}
}

func TestABigLoadIsStagedAndPublishedAtOnce(t *testing.T) {
	s := newSite(t)
	s.sql(ledger)
	s.run("run", "--once")
	before := s.metadataOf("account")
	s.sql("ALTER TABLE account ALTER balance TYPE bigint USING 7")
	s.churn(0)
	rounds := 0
	for done := false; !done; rounds++ {
		// Each round has a loader of its own, as each invocation of a function would.
		result, err := load.New(s.store(), load.Options{Piece: 1, Logger: quiet}).Round(t.Context())
		require.NoError(t, err)
		if done = result.CaughtUp; !done {
			files := s.pyIceberg(before, s.metadataOf("account"))
			equal(
				t,
				"rows that changed before the end",
				testenv.DuckDB(t, fmt.Sprintf("SELECT count(*) FROM (FROM '%s' EXCEPT FROM '%s')", files[0], files[1])),
				"0",
			)
		}
	}
	equal(t, "it took several pieces", rounds > 2, true)
	s.checkWarehouse()
}

func TestATransferIsNeverSeenHalfDone(t *testing.T) {
	s := newSite(t)
	s.sql(
		"CREATE TABLE a (id int PRIMARY KEY, n int); CREATE TABLE b (LIKE a INCLUDING ALL); INSERT INTO a SELECT g, 1000 FROM generate_series(1, 40) g; INSERT INTO b SELECT id, 0 FROM a",
	)
	s.run("run", "--once")
	archiver := s.startStreaming(
		"run",
		"--flush-interval",
		"10ms",
		"--batch-size",
		"1KiB",
		"--compact-interval",
		"50ms",
		"--tables",
		"{b: {load_interval: 700ms}}",
	)
	conn := s.db.Connect(t)
	stop := make(chan struct{})
	var writer sync.WaitGroup
	writer.Go(func() {
		for {
			select {
			case <-stop:
				return
			case <-time.After(20 * time.Millisecond):
				_, _ = conn.Exec(t.Context(), "UPDATE a SET n = n - 1; UPDATE b SET n = n + 1")
			}
		}
	})
	defer writer.Wait()
	defer close(stop)
	seen := map[string]bool{}
	for len(seen) < 12 {
		total, moved, _ := strings.Cut(
			strings.Fields(s.query("SELECT (SELECT sum(n) FROM a) + (SELECT sum(n) FROM b) AS total, (SELECT sum(n) FROM b) AS moved"))[1],
			",",
		)
		equal(t, "the total", total, "40000")
		seen[moved] = archiver.Running()
	}
	s.stop(archiver)
	equal(t, "errors in "+archiver.Log(), strings.Contains(archiver.Log(), "level=ERROR"), false)
}

func TestStaleTablesSaySo(t *testing.T) {
	s := newSite(t)
	s.sql(ledger)
	s.run("run", "--once")
	s.sql("ALTER TABLE account ALTER balance TYPE bigint USING 7")
	streamer := s.start("stream", "--copy-rate", "1KB")
	s.awaitLog(streamer, "msg=copying")
	s.stop(streamer)
	s.run("compact")
	s.run("load")
	stale := regexp.MustCompile(`"waltrail.stale":"a statement rewrote`)
	isStale := func(table string) bool {
		content, err := os.ReadFile(s.metadataOf(table))
		require.NoError(t, err)
		return stale.Match(content)
	}
	equal(
		t,
		"stale in the properties",
		fmt.Sprint(isStale("account"), isStale("account_history"), isStale("entry")),
		"true true false",
	)
	s.expect(0, args("status"), "STALE: a statement rewrote its rows")
	duckdb := testenv.OfflineDuckDB(t)
	s.expect(1, args("query", "--duckdb", duckdb, "SELECT count(*) FROM account"), "public.account is stale")
	s.expect(1, args("query", "--duckdb", duckdb, "SELECT id FROM account WHERE id = 1"), "public.account is stale")
	s.run("run", "--once")
	equal(t, "stale after the copy", isStale("account") || isStale("account_history"), false)
	s.checkWarehouse()
}

func TestSettingsByTable(t *testing.T) {
	s := newSite(t)
	file := filepath.Join(s.home, "waltrail.yaml")
	s.env = append(s.env, "WALTRAIL_CONFIG="+file)
	configure := func(text string) { require.NoError(t, os.WriteFile(file, []byte(text), 0o600)) }
	configure(
		"tables:\n  Kept: {keep_deleted: yes}\n  public.soft: {soft_delete: GONE}\n  hidden: {current: OFF}\n  slow: {load_interval: 1h}\n",
	)
	s.sql(
		`CREATE TABLE kept (id int PRIMARY KEY, gone bool, body text); ALTER TABLE kept ALTER body SET STORAGE EXTERNAL;
		INSERT INTO kept SELECT g, g = 1, repeat(g::text, 3000) FROM generate_series(1, 9) g;
		SELECT format('CREATE TABLE %s (LIKE kept INCLUDING ALL); INSERT INTO %1$s TABLE kept', name) FROM unnest('{soft,hidden,slow}'::text[]) name \gexec`,
	)
	s.run("run", "--once")
	s.sql(
		`DELETE FROM kept WHERE id = 2; UPDATE kept SET gone = NULL WHERE id = 3; DELETE FROM kept WHERE id = 3; INSERT INTO kept VALUES (2, false, 'again');
		UPDATE soft SET gone = NOT gone WHERE id < 3; DELETE FROM slow`,
	)
	s.run("stream", "--once")
	s.run("compact")
	for range 2 {
		s.run("load")
		files := s.pyIceberg(s.metadataOf("kept"), s.metadataOf("soft"))
		equal(
			t,
			"kept",
			testenv.DuckDB(
				t,
				"SELECT id, gone, len(body), epoch(_deleted_at) > 1e9 FROM '"+files[0]+"' WHERE id IN (2, 3) ORDER BY id, 3",
			),
			lines("2|false|5|NULL", "2|false|3000|true", "3|NULL|3000|true"),
		)
		equal(
			t,
			"soft",
			testenv.DuckDB(t, "SELECT count(*), min(id), min(len(body)), count(*) FILTER (id = 2) FROM '"+files[1]+"'"),
			"8|1|3000|0",
		)
		equal(
			t,
			"query",
			s.query(
				"SELECT count(_deleted_at) AS kept, (FROM soft SELECT count(*)) AS soft, (FROM hidden SELECT count(*)) AS hidden, (FROM slow SELECT count(*)) AS slow FROM kept",
			),
			lines("kept,soft,hidden,slow", "2,8,9,0"),
		)
		equal(t, "files of a table that is off", len(s.objects("warehouse/public/hidden/")), 0)
		require.NoError(t, os.RemoveAll(s.path("warehouse/public/kept")))
		require.NoError(t, os.RemoveAll(s.path("warehouse/public/soft")))
	}
	slowRows := func() string {
		return testenv.DuckDB(t, "SELECT count(*) FROM '"+s.pyIceberg(s.metadataOf("slow"))[0]+"'")
	}
	equal(t, "rows before the interval is over", slowRows(), "9")

	configure("tables:\n  soft: {soft_delete: absent}\n")
	s.refused(1, args("load", "--now"), `load public.soft`, `no column "absent"`)
	equal(t, "rows, although another table failed", slowRows(), "0")
	configure("tables:\n  soft:\n    currant: view\n")
	s.refused(2, args("load"), "line 3", `did you mean "current"`)
	configure("current: view")
	s.refused(1, args("load"), "a view needs Glue")
	s.refused(2, args("load", "--catalog", "glue"), "Glue cannot read a directory")
	s.refused(2, args("load", "--catalog", "hive"), "is not a catalog")
}

func TestDeletedRowsThroughSchemaChanges(t *testing.T) {
	s := newSite(t)
	s.env = append(s.env, "WALTRAIL_TABLES={kept: {keep_deleted: true}, 'moved, revived': {soft_delete: del}}")
	s.sql(
		`CREATE TABLE kept (id int PRIMARY KEY, n int NOT NULL); INSERT INTO kept SELECT g, g FROM generate_series(1, 4) g;
		CREATE TABLE moved (id int PRIMARY KEY, del bool, other bool); INSERT INTO moved VALUES (1, true, false), (2, false, true);
		CREATE TABLE revived (id int PRIMARY KEY, del bool, big text); ALTER TABLE revived ALTER big SET STORAGE EXTERNAL; INSERT INTO revived VALUES (1, true, repeat('x', 5000))`,
	)
	s.run("run", "--once")
	then := s.sql("SELECT now()")
	s.sql(
		`DELETE FROM kept WHERE id = 4; TRUNCATE kept; INSERT INTO kept SELECT g, g FROM generate_series(1, 3) g; DELETE FROM kept WHERE id = 1;
		ALTER TABLE kept DROP id, ADD PRIMARY KEY (n); DELETE FROM kept WHERE n = 2;
		ALTER TABLE moved DROP del; ALTER TABLE moved RENAME other TO del;
		UPDATE revived SET del = false; ALTER TABLE revived REPLICA IDENTITY NOTHING`,
	)
	s.run("run", "--once")
	const sql = "SELECT sum(n) FILTER (_deleted_at IS NOT NULL) AS gone, count(*) AS n, (FROM moved SELECT sum(id)) AS moved, (FROM revived SELECT max(len(big))) AS big FROM kept"
	equal(t, "now", s.query(sql), lines("gone,n,moved,big", "3,3,1,5000"))
	s.env = append(s.env, "WALTRAIL_AT="+then)
	equal(t, "then, by the column that has the name today", s.query("SELECT id FROM moved"), lines("id", "1"))
}

func TestAMovedArchiveIsLoadedAnewAndHasOneCatalog(t *testing.T) {
	s := newSite(t)
	s.sql("CREATE TABLE tick AS SELECT 1 n")
	s.run("run", "--once")
	s = s.clone(t)
	const leftover = "warehouse/public/tick/data/waltrail-0000000000000001-1-1-a.parquet"
	s.write(leftover, nil)
	s.run("load")
	s.run("load")
	equal(t, "an old leftover is there", slices.Contains(s.objects("warehouse/"), leftover), false)
	s.checkWarehouse()
	s.refused(
		1,
		args("load", "--catalog", testenv.StartREST(t, "t", nil), "--catalog-token", "t"),
		"was loaded with",
		"--catalog none",
	)
}

func TestHistoryTablesFollowMergesAndHoldTheirFiles(t *testing.T) {
	s := newSite(t)
	s.env = append(s.env, "WALTRAIL_KEEP_MERGED=1ms")
	s.sql(
		`CREATE TABLE tick (n int PRIMARY KEY, "Odd Name" text, gone text); INSERT INTO tick VALUES (0, 'odd', 'g'); CREATE TABLE quiet AS SELECT 1 n`,
	)
	s.run("run", "--once")
	quietVersion := s.metadataOf("quiet") + s.metadataOf("quiet_history")
	s.sql(`ALTER TABLE tick RENAME "Odd Name" TO "New Name"; ALTER TABLE tick DROP gone`)
	for n := range 10 {
		s.sql(fmt.Sprintf("INSERT INTO tick VALUES (%d)", n+1))
		s.run("stream", "--once")
		s.run("compact")
		s.run("audit")
	}
	history := func() string {
		return testenv.DuckDB(
			t,
			"SELECT count(*), max(COLUMNS('_name')), max(gone) FROM '"+s.pyIceberg(s.metadataOf("tick_history"))[0]+"'",
		)
	}
	equal(t, "history while the loader was away", history(), "1|odd|g")
	s.run("load")
	equal(t, "history", history(), "11|odd|g")
	equal(t, "versions of a table with no changes", s.metadataOf("quiet")+s.metadataOf("quiet_history"), quietVersion)
	metadata, err := os.ReadFile(s.metadataOf("tick"))
	require.NoError(t, err)
	contains(t, string(metadata), `"name":"new_name"`, `"doc":"New Name"`)
	equal(
		t,
		"the log",
		testenv.DuckDB(
			t,
			"SELECT what FROM '"+s.pyIceberg(s.metadataOf("schema_changes"))[0]+"' WHERE ddl LIKE '%DROP%'",
		),
		"drop column gone",
	)

	s.sql("ALTER TABLE tick RENAME TO tock; DROP TABLE quiet")
	s.run("run", "--once")
	equal(
		t,
		"files under the old names",
		len(
			s.objects("warehouse/public/tick/"),
		)+len(
			s.objects("warehouse/public/tick_history/"),
		)+len(
			s.objects("warehouse/public/quiet/"),
		),
		0,
	)
	s.checkWarehouse()
	s.run("verify")
}

// smallLoads returns the most files and the largest metadata file that the second half of so many loads saw.
func (s *site) smallLoads(count int) (files, bytes int) {
	s.sql("CREATE TABLE tick AS SELECT generate_series(1, 1000) n, 0 v; ALTER TABLE tick ADD PRIMARY KEY (n)")
	s.run("run", "--once")
	archiver := s.startStreaming("run", "--flush-interval", "1ms", "--compact-interval", "1ms", "--keep-merged", "1ms")
	conn := s.db.Connect(s.t)
	for i := range count {
		_, err := conn.Exec(
			s.t.Context(),
			fmt.Sprintf("UPDATE tick SET v = v + 1 WHERE n = %d; INSERT INTO tick VALUES (%d, 0)", 1+i*7%1000, 2000+i),
		)
		require.NoError(s.t, err)
		var metadata []byte
		testenv.Eventually(s.t, "the load is committed", func() bool {
			metadata, _ = os.ReadFile(s.path(fmt.Sprintf("warehouse/public/tick/metadata/v%d.metadata.json", i+3)))
			return len(metadata) > 0
		})
		if i > count/2 {
			files = max(
				files,
				len(
					s.objects("warehouse/public/tick/"),
				)+len(
					s.objects("warehouse/public/tick_history/"),
				)+len(
					s.objects("history/"),
				),
			)
			bytes = max(bytes, len(metadata))
		}
	}
	s.stop(archiver)
	s.run("run", "--once")
	s.checkWarehouse()
	s.t.Logf("%d loads: at most %d files, and metadata of %d bytes", count, files, bytes)
	return files, bytes
}

func TestUpkeepBoundsFilesAndMetadata(t *testing.T) {
	files, bytes := newSite(t).smallLoads(110)
	equal(t, "bounded", files < 450 && bytes < 50_000, true)
}

func TestQueryAtAMomentAndPrintedViews(t *testing.T) {
	s := newSite(t)
	s.sql("CREATE TABLE tick (n int PRIMARY KEY); INSERT INTO tick SELECT generate_series(1, 10)")
	s.run("run", "--once")
	s.sql("DELETE FROM tick WHERE n = 1")
	then := s.sql("SELECT now()")
	s.sql("DELETE FROM tick WHERE n = 2; ALTER TABLE tick RENAME n TO m")
	s.run("run", "--once")
	s.sql("INSERT INTO tick VALUES (100)")
	s.run("stream", "--once")
	views := s.run("query", "--print-views").stdout
	equal(
		t,
		"through printed views",
		testenv.DuckDB(
			t,
			views+"SELECT sum(m), (FROM tick_history SELECT count(*)), (FROM tick_versions SELECT count(valid_to)) FROM tick",
		),
		"152|13|2",
	)
	s.env = append(s.env, "WALTRAIL_AT="+then)
	equal(
		t,
		"then",
		s.query("SELECT sum(m) AS total, (FROM tick_history SELECT count(*)) AS changes FROM tick"),
		lines("total,changes", "54,11"),
	)

	shell := s.command("query", "--csv", "--duckdb", testenv.OfflineDuckDB(t))
	shell.Stdin = strings.NewReader("SELECT count(*) FROM tick;\n")
	contains(t, testenv.Output(t, shell), "\n9")
}

func TestVersionsAreExactOrRefused(t *testing.T) {
	s := newSite(t)
	s.sql(
		`CREATE TABLE doc (id int PRIMARY KEY, rev int, body text); ALTER TABLE doc ALTER body SET STORAGE EXTERNAL; INSERT INTO doc VALUES (1, 0, repeat('x', 3000));
		CREATE TABLE bag (n int); ALTER TABLE bag REPLICA IDENTITY FULL;
		CREATE TABLE half (id int NOT NULL) PARTITION BY LIST (id); CREATE TABLE a PARTITION OF half FOR VALUES IN (1); CREATE TABLE b PARTITION OF half DEFAULT;
		ALTER TABLE b ADD PRIMARY KEY (id)`,
	)
	s.run("run", "--once")
	s.sql(
		"UPDATE doc SET rev = 1; UPDATE doc SET body = NULL; UPDATE doc SET id = 2; TRUNCATE doc; INSERT INTO doc VALUES (2, 5, repeat('y', 4000))",
	)
	s.run("stream", "--once")
	equal(
		t,
		"versions",
		s.query(
			"SELECT id, rev, len(body) AS len, valid_to <= lead(valid_from) OVER (ORDER BY valid_from) AS ended FROM doc_versions ORDER BY valid_from",
		),
		lines("id,rev,len,ended", "1,0,3000,true", "1,1,3000,true", "1,1,NULL,true", "2,1,NULL,true", "2,5,4000,NULL"),
	)
	s.sql("UPDATE doc SET id = 3")
	s.run("stream", "--once")
	duckdb := testenv.OfflineDuckDB(t)
	s.expect(
		1,
		args("query", "--duckdb", duckdb, "FROM doc_versions"),
		"cannot be exact, because an update changed a key",
	)
	s.expect(
		1,
		args("query", "--duckdb", duckdb, "SELECT n FROM bag_versions"),
		"cannot be exact, because the table has no key",
	)
	s.expect(1, args("query", "--duckdb", duckdb, "FROM half_versions"), "cannot be exact", "insert-only")
}

func TestRecipes(t *testing.T) {
	s := newSite(t)
	s.sql(
		`CREATE TABLE orders (id int PRIMARY KEY, tenant text, status text); INSERT INTO orders VALUES (7, 'acme', 'new'), (8, 'other', 'new')`,
	)
	s.run("run", "--once")
	s.sql(
		"UPDATE orders SET status = 'paid' WHERE id = 7; UPDATE orders SET status = 'sent' WHERE id = 7; INSERT INTO orders VALUES (9, 'acme', 'new'); DELETE FROM orders WHERE id = 8",
	)
	s.run("run", "--once")
	for recipe, want := range map[string]string{
		"The current state":      `^new,1\nsent,1$`,
		"A row's history":        `^.*,r,new\n.*,u,paid\n.*,u,sent$`,
		"A table as of a moment": `^7,sent\n9,new$`,
		"State transitions":      `^new,paid,1\npaid,sent,1$`,
		"Counts in windows":      `^(.*,[cud],\d\n?){3,4}$`,
		"Sessions":               `^acme,1,.*,3$`,
		"One tenant's rows":      `^7,sent\n9,new$`,
	} {
		_, rows, _ := strings.Cut(s.query(codeBlock(t, "docs/querying.md", recipe)), "\n")
		equal(t, recipe+" gives "+rows, regexp.MustCompile(want).MatchString(rows), true)
	}
}
