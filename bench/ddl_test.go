//go:build bench

package bench

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// migration is DDL whose time is measured. Its scripts get the round's number, so that each round has new names.
type migration struct {
	name             string
	setUp            string
	prepare, perform func(round int) string
}

// TestMigrations shows what the event trigger adds to the application's DDL.
func TestMigrations(t *testing.T) {
	for _, m := range []migration{
		{
			name: "20 ATTACH PARTITION among 2,000",
			setUp: "CREATE TABLE p (id int, day int, PRIMARY KEY (id, day)) PARTITION BY LIST (day);" +
				repeated(0, 2000, "CREATE TABLE p%d PARTITION OF p FOR VALUES IN (%[1]d);"),
			prepare: func(round int) string {
				return repeated(round, 20, "CREATE TABLE n%d (LIKE p INCLUDING ALL);")
			},
			perform: func(round int) string {
				return repeated(round, 20, "ALTER TABLE p ATTACH PARTITION n%d FOR VALUES IN (-1 - %[1]d);")
			},
		},
		{
			name:    "500 CREATE TABLE in one transaction",
			prepare: func(int) string { return "" },
			perform: func(round int) string {
				return "BEGIN;" + repeated(round, 500, "CREATE TABLE t%d (id int PRIMARY KEY, a int);") + "COMMIT;"
			},
		},
	} {
		t.Run(m.name, func(t *testing.T) {
			race(m.name, m.on(t, "Without waltrail", false), m.on(t, "With it", true))
		})
	}
}

func (m migration) on(t *testing.T, name string, watched bool) contender {
	s := newSite(t)
	s.SQL(t, m.setUp+"ANALYZE")
	if watched {
		s.newArchive(false).run("init")
	}
	return contender{name: name, run: func(round int) sample {
		s.SQL(t, m.prepare(round))
		psql := s.Client("psql", "-Xq", "-v", "ON_ERROR_STOP=1")
		psql.Stdin = strings.NewReader(m.perform(round))
		taken := measure(t, psql)
		require.NotContains(t, s.Log(), "LOG:  waltrail", "the event trigger failed")
		return taken
	}}
}

// repeated fills a statement in with the round's own run of numbers.
func repeated(round, count int, statement string) string {
	var script strings.Builder
	for i := range count {
		fmt.Fprintf(&script, statement+"\n", round*count+i)
	}
	return script.String()
}
