//go:build integration

package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/testenv"
	"github.com/waltrail/waltrail/parquet/batchtest"
	"github.com/waltrail/waltrail/tables/foldtest"
)

// TestFollowPassesTheSharedFoldCases runs restore --follow after each batch of each case, so that it applies the
// changes to a table that has rows already.
func TestFollowPassesTheSharedFoldCases(t *testing.T) {
	t.Parallel()
	server := testenv.StartPostgres(t)

	for _, c := range foldtest.Cases() {
		t.Run(c.Name, func(t *testing.T) {
			target := server.NewDatabase(t)
			s := siteFor(t, testenv.Database{})

			var last outcome
			refilled := false
			c.Write(t, s.store(), foldtest.Observer{
				DDL: func(statement string) { target.SQL(t, statement) },
				CatchUp: func() {
					require.Zero(t, last.status, "only the last run may fail: %s", last.stderr)
					last = s.try("restore", "--to", target.URL(), "--follow", "--once")
					refilled = refilled || strings.Contains(last.stderr, "afresh")
				},
			})

			if c.FollowRefusal != "" {
				require.Equal(t, 1, last.status)
				require.Contains(t, last.stderr, c.FollowRefusal)
				return
			}
			require.Zero(t, last.status, last.stderr)
			require.Equal(t, c.FollowRefills, refilled, "whether the table was filled afresh")

			rows := target.SQL(t, "\\pset null "+batchtest.Null+"\nTABLE "+foldtest.TableName)
			c.Check(t, strings.FieldsFunc(rows, func(r rune) bool { return r == '\n' }))
		})
	}
}
