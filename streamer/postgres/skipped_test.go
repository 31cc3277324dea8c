package postgres

import (
	"testing"

	"github.com/jackc/pgx/v5/pgtype"
	"github.com/stretchr/testify/require"
)

func TestAReportDoesNotHideASkippedStatement(t *testing.T) {
	type ddl = []statement
	const reporting = 900
	own := func(f *tableFacts) { f.Columns[len(f.Columns)-1].Xmin = "900" }
	toast := func(oid uint32) statement { return func(f *tableFacts) { f.Toast = oid } }
	indexedBy := func(xmin string) statement { return func(f *tableFacts) { f.IndexXmin = xmin } }
	replaceNote := func(by string) ddl {
		dropped := func(f *tableFacts) { f.DroppedXmins = map[int32]string{2: by} }
		return ddl{dropColumn("note"), addColumn("note", pgtype.TextOID), own, dropped}
	}
	tests := map[string]struct {
		setUp, change ddl
		truncated     bool
		stale         string
	}{
		"its own change":            {change: ddl{own}},
		"a new file":                {change: ddl{replaceFile, own}, stale: staleRewritten},
		"a new TOAST table":         {setUp: ddl{toast(5)}, change: ddl{replaceFile, toast(6), own}, stale: staleRewritten},
		"VACUUM FULL":               {setUp: ddl{toast(5)}, change: ddl{replaceFile, own}},
		"TRUNCATE":                  {truncated: true, change: ddl{replaceFile, indexedBy("800"), own}},
		"a rewrite after TRUNCATE":  {truncated: true, change: ddl{replaceFile, indexedBy("801"), own}, stale: staleRewritten},
		"a column that it replaced": {change: replaceNote("900")},
		"a column replaced earlier": {change: replaceNote("800"), stale: staleAmbiguous},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			changes := withSession(t, "", func(s *session) {
				reportOf(t, s, 700, ordersAfter(test.setUp...), lockedTable{Created: true, Empty: true})
				s.tracker.CheckedLSN = 50
				if test.truncated {
					s.tracker.noteTruncate(ordersOID, 800)
				}
				reportOf(t, s, reporting, ordersAfter(append(test.setUp, test.change...)...), lockedTable{})
			})
			marker := changes[len(changes)-1].Marker
			require.Equal(t, test.stale, marker.Stale)
			require.Equal(t, test.stale != "", marker.SinceLSN == 50, "it reaches back to the last check")
		})
	}
}

func TestTransactionIDsWrapAround(t *testing.T) {
	require.True(t, precedes("4294967290", 1<<32+5))
	require.False(t, precedes("6", 1<<32+5))
}
