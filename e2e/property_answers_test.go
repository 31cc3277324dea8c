//go:build services

package e2e

import (
	"encoding/csv"
	"fmt"
	"math/big"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/testenv"
)

const answersSchema = `
	CREATE TABLE keyed (id int PRIMARY KEY, note text, amount numeric(65,30), tokens numeric(78,0), free numeric);
	CREATE TABLE keyless (LIKE keyed);
	CREATE TABLE parent (LIKE keyed);
	CREATE TABLE child (extra text, PRIMARY KEY (id)) INHERITS (parent);
	CREATE TABLE grandchild () INHERITS (child)`

var (
	answersTables = []string{"keyed", "keyless", "parent", "child", "grandchild"}

	// Each column's numbers grow more extreme along its list.
	extremeNumbers = map[string][]string{
		"amount": {"19.99", "-0.5", "1e-30", "123456789012.25", "9e34"},
		"tokens": {"7", "1e18", "-1e37", "2::numeric ^ 200", "2::numeric ^ 256 - 1"},
		"free":   {"1.50", "1e-13", "1e27", "-1e40", "1e-60"},
	}
)

// answersWorkload makes random statements for the tables of answersSchema.
type answersWorkload struct {
	*workload
	// reach is how many of each column's numbers are in use so far.
	reach   int
	version int
}

func (w *answersWorkload) write() string {
	table := pick(w.random, answersTables...)
	column := pick(w.random, "amount", "tokens", "free")
	number := pick(w.random, extremeNumbers[column][:w.reach]...)
	id := w.random.IntN(20)
	return pick(w.random,
		fmt.Sprintf("INSERT INTO %s (id, note, %s) VALUES (%d, 'a', %s), (%[3]d + 1, 'b', %[4]s) ON CONFLICT DO NOTHING", table, column, id, number),
		fmt.Sprintf("INSERT INTO %s (id, note) VALUES (%d, 'twin'), (%[2]d, 'twin') ON CONFLICT DO NOTHING", table, id),
		fmt.Sprintf("UPDATE %s SET %s = %s WHERE id %% 3 = %d", table, column, number, id%3),
		fmt.Sprintf("UPDATE %s SET id = id + 100 WHERE id %% 7 = %d", table, id%7),
		fmt.Sprintf("DELETE FROM %s WHERE id %% 9 = %d", table, id%9),
	)
}

// rewrite returns a statement that changes every row of a table with no row in the log, and may skip the event trigger.
func (w *answersWorkload) rewrite() string {
	table := pick(w.random, "keyed", "keyless", "parent")
	statement := pick(w.random,
		"ALTER TABLE "+table+" ALTER note TYPE text USING 'x' || note",
		"ALTER TABLE "+table+" ALTER id TYPE bigint USING id + 1000",
	)
	if w.version < 17 || w.random.IntN(3) == 0 {
		return statement
	}
	return "SET LOCAL event_triggers = off; " + statement
}

// selectAnswers returns a query, for PostgreSQL and for DuckDB, of the rows that from gives for each table.
func selectAnswers(from func(table string) string) string {
	var selects []string
	for _, table := range answersTables {
		selects = append(selects, fmt.Sprintf("SELECT '%s', id::text, coalesce(note, '-'), "+
			"coalesce(amount::text, '-'), coalesce(tokens::text, '-'), coalesce(free::text, '-') FROM %s", table, from(table)))
	}
	return strings.Join(selects, " UNION ALL ")
}

// answerRows sorts the rows of selectAnswers, and gives their numbers 12 significant digits, which every type keeps.
func answerRows(t *testing.T, text string, separator rune) (rows []string) {
	reader := csv.NewReader(strings.NewReader(text))
	reader.Comma = separator
	records, err := reader.ReadAll()
	require.NoError(t, err)
	for _, record := range records {
		for i, field := range record {
			if number, isNumber := new(big.Float).SetPrec(300).SetString(field); isNumber {
				record[i] = number.Text('g', 12)
			}
		}
		rows = append(rows, strings.Join(record, " "))
	}
	return sorted(rows)
}

func TestRandomWorkloadGivesTheSourcesAnswers(t *testing.T) {
	t.Parallel()
	for seed := range uint64(2) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { randomAnswers(t, seed) })
	}
}

func randomAnswers(t *testing.T, seed uint64) {
	s := newSite(t)
	s.sql(answersSchema)
	w := &answersWorkload{
		workload: &workload{t: t, conn: s.db.Connect(t), random: rand.New(rand.NewPCG(seed, 3))},
		version:  s.db.Version,
	}
	s.run("run", "--once")

	tables := selectAnswers(func(table string) string { return table })
	ask := func(sql string, flags ...string) []string {
		got := s.run(append(args("query", "--csv", "--duckdb", testenv.OfflineDuckDB(t), sql), flags...)...)
		_, rows, _ := strings.Cut(got.stdout, "\n")
		return answerRows(t, rows, ',')
	}

	var moments []pastMoment
	for w.reach = 2; w.reach <= 5; w.reach++ {
		for range 20 {
			w.try(w.write(), w.write())
			if w.random.IntN(12) == 0 {
				w.try(w.rewrite())
			}
		}
		s.run("run", "--once")
		w.try(w.write(), w.write())
		moment := pastMoment{at: s.sql("SELECT now()"), rows: answerRows(t, s.sql(tables), '|')}
		moments = append(moments, moment)
		s.run("stream", "--once")
		require.Equal(t, moment.rows, ask(tables), "query")
	}

	s.run("run", "--once")
	for _, m := range moments {
		require.Equal(t, m.rows, ask(tables, "--at", m.at), "query --at %s", m.at)
		versions := selectAnswers(func(table string) string {
			return fmt.Sprintf("%s_versions WHERE valid_from <= '%s' AND (valid_to > '%[2]s' OR valid_to IS NULL)", table, m.at)
		})
		require.Equal(t, m.rows, ask(versions), "versions at %s", m.at)
	}

	files := map[string]string{}
	for _, table := range s.status().Tables {
		files[table.Name.Name] = s.pyIceberg(table.Metadata)[0]
	}
	fromIceberg := testenv.DuckDB(t, selectAnswers(func(table string) string { return "'" + files[table] + "'" }))
	require.Equal(t, moments[len(moments)-1].rows, answerRows(t, fromIceberg, '|'), "PyIceberg")
}
