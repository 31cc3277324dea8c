//go:build heavy

package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/waltrail/waltrail/internal/testenv"
)

// throttled has a cluster refuse some actions of each bulk request.
func throttled(t *testing.T, cluster string) *testenv.Proxy {
	return testenv.StartProxy(t,
		testenv.Intercept(t, cluster, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
			body, err := io.ReadAll(r.Body)
			var kept []byte
			var refused []int
			for rest, i := bytes.SplitAfter(body, []byte("\n")), 0; strings.HasSuffix(r.URL.Path, "_bulk") && err == nil && len(rest) > 1; i++ {
				size := 1 + bytes.Count(rest[0][:8], []byte("index"))
				if len(rest) > size+1 && rand.IntN(5) == 0 {
					refused = append(refused, i)
				} else {
					kept = append(kept, bytes.Join(rest[:size], nil)...)
				}
				rest = rest[size:]
			}
			if kept != nil {
				body = kept
			}
			r.Body = io.NopCloser(bytes.NewReader(body))
			r.ContentLength = int64(len(body))
			r.Header.Del("Accept-Encoding")
			recorded := httptest.NewRecorder()
			server.ServeHTTP(recorded, r)
			var answer map[string]any
			if json.Unmarshal(recorded.Body.Bytes(), &answer) == nil && recorded.Code == http.StatusOK {
				for _, i := range refused {
					answer["items"] = slices.Insert(answer["items"].([]any), i, any(json.RawMessage(
						`{"index": {"status": 429, "error": {"type": "rejected_execution_exception"}}}`,
					)))
				}
			}
			w.WriteHeader(recorded.Code)
			_ = json.NewEncoder(w).Encode(answer)
		}))
}

func TestHeavyOpenSearch(t *testing.T) {
	source := suiteArchive(t)
	cluster := testenv.StartOpenSearch(t)
	type hit struct {
		Index  string `json:"_index"`
		ID     string `json:"_id"`
		Source fields `json:"_source"`
	}
	hits := func(indexes string) []hit {
		fetch(cluster + "/_refresh")
		return decode[struct{ Hits struct{ Hits []hit } }](t, []byte(fetch(cluster+"/"+indexes+"/_search?size=1000"))).Hits.Hits
	}
	rows := func() (rows []string) {
		for _, h := range hits("cdc*") {
			rows = append(rows, fmt.Sprintf("%s %s %s %d", h.Index[strings.LastIndex(h.Index, ".")+1:], h.ID,
				h.Source["n"], len(h.Source["body"])-2))
		}
		return sorted(rows)
	}
	testenv.Eventually(t, "it is up",
		func() bool { return strings.Contains(fetch(cluster+"/_cluster/health"), "green") })
	proxy := throttled(t, cluster)
	to := args("--to", strings.Replace(proxy.URL, "http", "opensearch", 1))
	accept(t, source, service{flags: to, proxy: proxy, rows: rows})

	want := rows()
	source.run(append(
		args("replay", "--operation", "insert,update,read", "--table", "item", "--where", "id=7",
			"--until", source.duck("SELECT min(seq) FROM raw WHERE op = 'g'")),
		to...)...)
	sameRows(t, rows(), want)

	// A document follows its table's columns, and one that the mapping refuses can be sent again.
	s := source
	to = append(to, "--table", "Note", "--topic", "{table}")
	s.sql(`CREATE TABLE "Note" (a int, b text, body text, price numeric, day text, _id int, PRIMARY KEY (a, b)); ALTER TABLE "Note" ALTER body SET STORAGE EXTERNAL;
		INSERT INTO "Note" VALUES (1, 'x', repeat('x', 3000), 2, '2026-03-04'); ALTER TABLE "Note" RENAME body TO text; UPDATE "Note" SET price = 1.50;
		INSERT INTO "Note" VALUES (2, 'y', repeat('y', 4000), 0, 'GONE-canary'); UPDATE "Note" SET day = NULL WHERE a = 2`)
	s.run("stream", "--once")
	s.expect(1, append(args("forward"), to...), "rejected 2 events")
	listed := s.expect(0, args("dead-letters"), "mapper_parsing_exception for field [day] of type [date]")
	equal(t, "the reason quotes the value", strings.Contains(listed.stdout, "GONE"), false)
	s.run(append(args("dead-letters", "--resend", "--exclude-column", "day"), to...)...)
	var notes []string
	for _, h := range hits("note") {
		notes = append(notes,
			fmt.Sprintf("%s %s %d %d", h.ID, h.Source["price"], len(h.Source["body"]), len(h.Source["text"])))
	}
	sameRows(t, sorted(notes), args(`["1","x"] 1.50 0 3002`, `["2","y"] 0.0 0 4002`))

	other := siteFor(t, s.db.NewDatabase(t))
	other.sql(`CREATE TABLE "Note" (a int, b text, PRIMARY KEY (a, b)); INSERT INTO "Note" VALUES (1, 'x')`)
	other.run("stream", "--once")
	other.expect(1, append(args("forward"), to...), "index note has been filled by another archive")
}

const flinkJob = `
import org.apache.flink.table.api.*;
import org.apache.flink.types.*;
import java.util.*;

public class Job {
	public static void main(String[] args) throws Exception {
		TableEnvironment tables = TableEnvironment.create(EnvironmentSettings.inStreamingMode());
		tables.getConfig().set("parallelism.default", "1").set("table.local-time-zone", "UTC").set("rest.bind-address", "127.0.0.1").set("rest.address", "127.0.0.1")
			.set("jobmanager.bind-host", "127.0.0.1").set("taskmanager.bind-host", "127.0.0.1").set("taskmanager.host", "127.0.0.1");
		tables.executeSql(args[0]);
		for (String query : Arrays.copyOfRange(args, 1, args.length)) {
			List<String> rows = new ArrayList<>();
			tables.executeSql(query).collect().forEachRemaining(row -> {
				if (row.getKind() == RowKind.INSERT || row.getKind() == RowKind.UPDATE_AFTER) rows.add((String) row.getField(0));
				else if (!rows.remove(row.getField(0))) throw new IllegalStateException("it retracts what it never had: " + row);
			});
			rows.forEach(System.out::println);
		}
		System.exit(0);
	}
}`

func TestHeavyFlinkComputesRowsAndWindows(t *testing.T) {
	s := newSite(t)
	s.sql(`CREATE TABLE sale (id int PRIMARY KEY, amount numeric(10,2), at timestamptz, note text); ALTER TABLE sale ALTER note SET STORAGE EXTERNAL;
		CREATE PROCEDURE fill(first int) BEGIN ATOMIC INSERT INTO sale SELECT g, g * 1.25, timestamptz '2026-03-04 00:00Z' + g * interval '7 min', repeat('n', 100 * (g % 40)) FROM generate_series(first, first + 99) g; END;
		CALL fill(1)`)
	s.run("stream", "--once")
	s.sql("UPDATE sale SET amount = 0 WHERE id < 9; TRUNCATE sale; CALL fill(50); UPDATE sale SET amount = -amount WHERE id % 3 = 0; UPDATE sale SET id = id + 1000 WHERE id % 7 = 0; DELETE FROM sale WHERE id % 5 = 0")
	s.run("stream", "--once")
	s.sql("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots; DELETE FROM sale WHERE id % 11 = 0; UPDATE sale SET at = at + interval '1 hour' WHERE id % 4 = 0; CALL fill(2000)")
	s.run("stream", "--once")
	want := s.sql(`SELECT concat_ws(' ', id, amount, length(note)) FROM sale
		UNION ALL SELECT concat_ws(' ', to_char(at AT TIME ZONE 'UTC', 'MM-DD HH24:00'), count(*), sum(amount)) FROM sale GROUP BY to_char(at AT TIME ZONE 'UTC', 'MM-DD HH24:00')`)
	s.write("../Job.java", []byte(flinkJob))
	for _, schemas := range args("false", "true") {
		s.write("../events.json", []byte(s.run("replay", "--to", "-", "--operation", "insert,update,delete,read",
			"--complete-rows", "--decimals", "string", "--schemas="+schemas).stdout+"\n"))
		job := exec.Command(
			testenv.Program(t, "java"),
			"-XX:TieredStopAtLevel=1",
			"-cp",
			os.Getenv("FLINK_TOOL")+"/pyflink/lib/*",
			"Job.java",
			fmt.Sprintf(
				"CREATE TABLE sale (id INT, amount DECIMAL(10, 2), `at` TIMESTAMP_LTZ(3), note STRING, WATERMARK FOR `at` AS `at` - INTERVAL '30' DAY) WITH ('connector' = 'filesystem', 'path' = '%s', "+
					"'format' = 'debezium-json', 'debezium-json.timestamp-format.standard' = 'ISO-8601', 'debezium-json.schema-include' = '%s')",
				s.path("../events.json"),
				schemas,
			),
			"SELECT CONCAT_WS(' ', CAST(id AS STRING), CAST(amount AS STRING), CAST(CHAR_LENGTH(note) AS STRING)) FROM sale",
			"SELECT CONCAT_WS(' ', DATE_FORMAT(window_start, 'MM-dd HH:mm'), CAST(COUNT(*) AS STRING), CAST(SUM(amount) AS STRING)) FROM TUMBLE(TABLE sale, DESCRIPTOR(`at`), INTERVAL '1' HOUR) GROUP BY window_start, window_end",
		)
		job.Dir = s.home
		sameRows(t, sorted(strings.Split(testenv.Output(t, job), "\n")), sorted(strings.Split(want, "\n")))
	}
}
