//go:build services

package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/testenv"
)

// workload makes random statements for whatever tables the database has now. Those that fail are part of the test.
type workload struct {
	t      *testing.T
	conn   *pgx.Conn
	random *rand.Rand
	names  int
}

var sampleValues = map[string][]string{
	"integer": {"0", "-7", "2147483647"},
	"bigint":  {"1", "9007199254740993"},
	"numeric": {"1.50", "'NaN'", "1e40", "-0.001", "12"},
	"text": {
		"''",
		"'a'",
		`E'tab\t\\N'`,
		"(SELECT string_agg(md5(g || '.' || txid_current()), '') FROM generate_series(1, 120) g)",
	},
	"timestamp with time zone": {"'infinity'", "'0044-03-15 BC'", "'2026-03-04 05:06:07.8+01'"},
	"integer[]":                {"'{}'", "'{1,NULL}'", "'{{1},{2}}'"},
	"mood":                     {"enum_first(NULL::mood)", "enum_last(NULL::mood)"},
}

var sampleTypes = []string{
	"integer",
	"bigint",
	"numeric",
	"text",
	"text",
	"timestamp with time zone",
	"integer[]",
	"mood",
}

func (w *workload) list(query string, args ...any) []string {
	rows, _ := w.conn.Query(w.t.Context(), query, args...)
	found, err := pgx.CollectRows(rows, pgx.RowTo[string])
	require.NoError(w.t, err)
	return found
}

func (w *workload) table() string {
	return pick(w.random,
		w.list("SELECT oid::regclass::text FROM pg_class WHERE relkind IN ('r', 'p') AND oid >= 16384 ORDER BY oid")...)
}

// column returns one of a table's columns other than the first, and its type.
func (w *workload) column(table string) (name, typeName string) {
	name, typeName, _ = strings.Cut(
		pick(w.random, w.list(`SELECT attname || ' ' || format_type(atttypid, NULL) FROM pg_attribute
		WHERE attrelid = $1::text::regclass AND attnum > 0 AND attname <> 'id' AND NOT attisdropped ORDER BY attnum`, table)...),
		" ",
	)
	return name, typeName
}

func (w *workload) value(typeName string) string {
	return pick(w.random, append([]string{"NULL"}, sampleValues[typeName]...)...)
}

func (w *workload) name() string {
	w.names++
	return fmt.Sprint("n", w.names)
}

// try runs statements as one transaction.
func (w *workload) try(statements ...string) {
	if _, err := w.conn.Exec(w.t.Context(), strings.Join(statements, "; ")); err == nil {
		w.t.Log(strings.Join(statements, "; "))
	}
}

func (w *workload) write() string {
	table := w.table()
	id := w.random.IntN(30)
	column, typeName := w.column(table)
	return pick(
		w.random,
		fmt.Sprintf("INSERT INTO %s (id, %s) SELECT g, %s FROM generate_series(%d, %d) g ON CONFLICT DO NOTHING", table,
			column, w.value(typeName), id, id+w.random.IntN(12)),
		fmt.Sprintf("INSERT INTO %s (id) VALUES (%d), (%[2]d) ON CONFLICT DO NOTHING", table, id),
		fmt.Sprintf("UPDATE %s SET %s = %s WHERE id %% 4 = %d", table, column, w.value(typeName), id%4),
		fmt.Sprintf("UPDATE %s SET id = (id + %d) %% 60 WHERE id %% 9 = %d", table, 1+w.random.IntN(59), id%9),
		fmt.Sprintf("DELETE FROM %s WHERE id %% 11 = %d", table, id%11),
	)
}

func (w *workload) alter() string {
	table, other, name, newType := w.table(), w.table(), w.name(), pick(w.random, sampleTypes...)
	column, _ := w.column(table)
	alter := "ALTER TABLE " + table + " "
	return pick(
		w.random,
		alter+"ADD "+name+" "+newType,
		alter+"ADD "+name+" "+newType+" DEFAULT "+w.value(newType),
		alter+"ADD "+name+" integer DEFAULT (random() * 100)::int",
		alter+"DROP "+column,
		alter+"RENAME "+column+" TO "+name,
		alter+"ALTER "+column+" DROP DEFAULT, ALTER "+column+" TYPE text",
		alter+"ALTER "+column+" DROP DEFAULT, ALTER "+column+" TYPE integer USING id * 2",
		alter+"ALTER id TYPE bigint",
		alter+"RENAME TO "+name,
		alter+"SET SCHEMA "+pick(w.random, "public", "attic"),
		alter+"REPLICA IDENTITY "+pick(w.random, "FULL", "NOTHING"),
		alter+"REPLICA IDENTITY FULL; "+alter+"ADD PRIMARY KEY (id); "+alter+"REPLICA IDENTITY DEFAULT",
		alter+"DROP CONSTRAINT "+pick(w.random, w.list(
			"SELECT conname FROM pg_constraint WHERE contype = 'p' AND conrelid = $1::text::regclass",
			table,
		)...),
		alter+"DETACH PARTITION "+other,
		"CREATE TABLE "+name+" (LIKE sale INCLUDING ALL); INSERT INTO "+name+" (id) VALUES (41), (42); ALTER TABLE sale ATTACH PARTITION "+name+" FOR VALUES FROM (40) TO (50)",
		"CREATE TABLE "+name+" PARTITION OF sale FOR VALUES FROM (50) TO (60)",
		"CREATE TABLE "+name+" (id int PRIMARY KEY, v text); INSERT INTO "+name+" VALUES (1, 'a'); UPDATE "+name+" SET id = 2",
		"CREATE TABLE "+name+" AS TABLE "+table,
		"CREATE TABLE "+name+" (id int PRIMARY KEY, v numeric); DROP TABLE "+table+"; ALTER TABLE "+name+" RENAME TO "+strings.TrimPrefix(
			table,
			"attic.",
		),
		"ALTER TYPE mood RENAME VALUE '"+w.list("SELECT enum_first(NULL::mood)::text")[0]+"' TO '"+name+"'",
		"TRUNCATE "+table,
	)
}

type pastMoment struct {
	at     string
	target testenv.Database
	rows   []string
	// settled means that no copy was owed.
	settled bool
}

func TestRandomWorkloadRestoresAtEveryMoment(t *testing.T) {
	t.Parallel()
	for seed := range uint64(2) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { randomWorkload(t, seed) })
	}
}

func randomWorkload(t *testing.T, seed uint64) {
	s := newSite(t)
	trigger := seed%2 == 0
	s.env = append(s.env, fmt.Sprint("WALTRAIL_EVENT_TRIGGER=", trigger), "WALTRAIL_KEEP_MERGED=1ms",
		"WALTRAIL_KEEP_BATCHES=1ms")
	s.sql(`CREATE SCHEMA attic; CREATE TYPE mood AS ENUM ('sad', 'glad');
		CREATE TABLE keyed (id int PRIMARY KEY, body text, amount numeric, m mood);
		CREATE TABLE keyless (id int, body text);
		CREATE TABLE sale (id int PRIMARY KEY, body text) PARTITION BY RANGE (id);
		CREATE TABLE sale_a PARTITION OF sale FOR VALUES FROM (0) TO (20); CREATE TABLE sale_b PARTITION OF sale FOR VALUES FROM (20) TO (40)`)
	random := rand.New(rand.NewPCG(seed, 1))
	w := &workload{t: t, conn: s.db.Connect(t), random: rand.New(rand.NewPCG(seed, 2))}
	for range 10 {
		w.try(w.write())
	}
	s.run("run", "--once")

	defer func() {
		if t.Failed() {
			t.Log(s.query(
				"SELECT seq, lsn, table_id, table_name, what, stale, since, ddl FROM schema_changes ORDER BY seq",
			))
		}
	}()

	var moments []pastMoment
	for round := range 10 {
		var archiver *testenv.Process
		if random.IntN(4) > 0 {
			archiver = s.start("run", "--flush-interval", "10ms", "--batch-size", fmt.Sprint(1<<(10+random.IntN(8))),
				"--compact-interval", fmt.Sprint(1+random.IntN(80), "ms"),
				"--file-size", fmt.Sprint(1<<(14+random.IntN(6))))
		}
		for range 25 {
			switch random.IntN(8) {
			case 0:
				w.try(w.alter())
				w.try(pick(w.random, "VACUUM FULL "+w.table(), "SELECT"))
			case 1:
				w.try(w.write(), w.alter(), w.write())
			default:
				w.try(w.write(), w.write())
			}
			time.Sleep(time.Duration(random.IntN(20)) * time.Millisecond)
		}
		if archiver != nil {
			equal(t, "the archiver is running: "+archiver.Log(), archiver.Running(), true)
			archiver.Stop(os.Kill)
			equal(t, "errors in "+archiver.Log(), strings.Contains(archiver.Log(), "level=ERROR"), false)
		}
		// With no trigger, only the catalog's next check can vouch for a moment.
		settled := !trigger || round%2 == 0
		if settled {
			s.run("stream", "--once")
			w.try(w.write())
		}
		at := s.sql(pick(random, "SELECT now()", "SELECT pg_current_wal_insert_lsn()"))
		moments = append(moments, pastMoment{at, s.db.EmptyCopy(t), s.db.Rows(t), settled})
		if !trigger {
			s.run("run", "--once")
		}
	}
	s.run("stream", "--once")
	s.checkRestore()
	s.run("run", "--once")
	s.run("verify")
	s.checkForward()
	s.checkWarehouse()
	_, warning, _ := strings.Cut(s.db.Log(), "LOG:  waltrail")
	equal(t, "the event trigger's warning", warning[:min(len(warning), 300)], "")
	if trigger {
		equal(t, "changes that the trigger missed",
			s.query("SELECT what FROM schema_changes WHERE ddl IS NULL AND what <> 'create table' AND lsn > (SELECT min(lsn) FROM schema_changes)"),
			"what")
	}
	for _, m := range moments {
		got := s.try("restore", "--to", m.target.URL(), "--at", m.at)
		if got.status == 0 {
			sameRows(t, m.target.Rows(t), m.rows)
		} else if m.settled || !strings.Contains(got.stderr, "is stale at") {
			t.Fatalf("restore --at %s: %s", m.at, got.stderr)
		}
	}
}
