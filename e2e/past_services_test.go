//go:build services

package e2e

import (
	"testing"

	"github.com/waltrail/waltrail/internal/testenv"
)

func TestVersionsCoverTheWholePastInTrino(t *testing.T) {
	s := newSite(t)
	glue := testenv.StartGlue(t, nil)
	s.onS3(testenv.StartVersity(t)).withGlue(glue)
	sums := livePast(s)
	s.sql(ownNames)
	s.run("run", "--once")
	trino := testenv.StartTrino(t, glue, s.endpoint)

	for table, view := range map[string]string{"item": "db1.item_versions_", "bag": "db1.bag_versions"} {
		sql, want := asOf(view, sums[table], "|")
		equal(t, "the past of "+table, trino.SQL(t, sql), want)
	}
	checkOwnNames(t, "db1", func(sql string) string { return trino.SQL(t, sql) })
	trino.SQL(t, "SELECT count(op) FROM db1.changes_ UNION ALL SELECT count(what) FROM db1.schema_changes_")
}
