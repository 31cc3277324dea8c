//go:build integration

package e2e

import (
	"strings"
	"testing"
)

// sameRows demands that query gives what the source does for a statement whose values print alike in both.
func (s *site) sameRows(what, statement string) {
	s.t.Helper()
	_, rows, _ := strings.Cut(s.query(statement), "\n")
	equal(s.t, what+": "+statement, strings.NewReplacer(",", "|", "NULL", "").Replace(rows), s.sql(statement))
}

// skipTrigger returns statements between which the event triggers do not fire, and leave no sign of that.
func (s *site) skipTrigger(statements string) string {
	// The setting is new in version 17.
	if s.db.Version >= 17 {
		return "SET event_triggers = off; " + statements + "; RESET event_triggers;"
	}
	trigger := "ALTER EVENT TRIGGER waltrail_" + s.db.Name
	return trigger + "_ddl DISABLE; " + trigger + "_rewrite DISABLE; " + statements + "; " +
		trigger + "_ddl ENABLE ALWAYS; " + trigger + "_rewrite ENABLE ALWAYS;"
}

func TestASkippedEventTriggerLeavesNoOldValues(t *testing.T) {
	s := newSite(t)
	const scale = "ALTER TABLE @ ALTER n TYPE int USING n * 100"
	tables := map[string]struct{ columns, skipped, after string }{
		"polled":          {skipped: scale},
		"toasted":         {columns: ", note text", skipped: scale, after: "ALTER TABLE @ ALTER n SET NOT NULL"},
		"hidden":          {skipped: scale, after: "ALTER TABLE @ ALTER n SET NOT NULL"},
		"hidden_by_other": {skipped: scale, after: "ALTER TABLE @ ADD other int"},
		"truncated_first": {skipped: "TRUNCATE @; INSERT INTO @ VALUES (2, 6); " + scale, after: "ALTER TABLE @ ALTER n SET DEFAULT 1"},
		"volatile":        {columns: ", m int", skipped: "ALTER TABLE @ DROP n, ADD n bigserial", after: "ALTER TABLE @ ALTER n DROP DEFAULT"},
		"replaced": {
			skipped: "ALTER TABLE @ DROP n, ADD n int; INSERT INTO @ VALUES (2, 6)",
			after:   "ALTER TABLE @ ALTER n SET DEFAULT 1",
		},
		"lost_key": {
			skipped: "ALTER TABLE @ DROP CONSTRAINT @_pkey; INSERT INTO @ VALUES (1, 6)",
			after:   "ALTER TABLE @ ALTER n SET DEFAULT 1",
		},
	}
	for name, table := range tables {
		s.sql(strings.ReplaceAll("CREATE TABLE @ (id int PRIMARY KEY, n int"+table.columns+"); INSERT INTO @ VALUES (1, 5)", "@", name))
	}
	s.sql(`ALTER TABLE lost_key REPLICA IDENTITY FULL;
		CREATE TABLE vacuumed (id int PRIMARY KEY, note text); INSERT INTO vacuumed VALUES (1, 'a');
		CREATE TABLE emptied (id int PRIMARY KEY)`)
	s.run("run", "--once")

	start := s.duck("SELECT max(seq) FROM raw")
	s.sql(`VACUUM FULL vacuumed; ALTER TABLE vacuumed ADD n int;
		TRUNCATE emptied; INSERT INTO emptied VALUES (1); ALTER TABLE emptied ADD n int`)
	s.run("run", "--once")
	equal(t, "copies after statements that no trigger reports, and that change no value", s.copiesAfter(start), "")

	for name, table := range tables {
		s.sql(strings.ReplaceAll(s.skipTrigger(table.skipped), "@", name))
	}
	between := s.sql("SELECT now()")
	var selects []string
	for name, table := range tables {
		s.sql(strings.ReplaceAll(table.after, "@", name))
		selects = append(selects, strings.ReplaceAll("SELECT '@' AS name, id, n FROM @", "@", name))
	}
	s.run("run", "--once")
	s.sameRows("after the copies", "SELECT * FROM ("+strings.Join(selects, " UNION ALL ")+") t ORDER BY length(name), name, id, n")
	s.expect(1, args("restore", "--at", between, "--table", "hidden", "--to", s.db.NewDatabase(t).URL()), "is stale")
}
