//go:build integration

package restore

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/connect/pgconnect"
	"github.com/waltrail/waltrail/internal/testenv"
	"github.com/waltrail/waltrail/internal/testenv/storetest"
	"github.com/waltrail/waltrail/parquet/batchtest"
)

// installExtension does what CREATE EXTENSION would. The extension marks some rows of units, all of settings and jobs,
// and none of cache. Only it may use the schema of jobs.
const installExtension = `BEGIN;
CREATE SCHEMA hidden;
CREATE TABLE units (id bigint PRIMARY KEY, note text);
CREATE TABLE settings (LIKE units INCLUDING ALL);
CREATE TABLE cache (LIKE units INCLUDING ALL);
CREATE TABLE hidden.jobs (LIKE units INCLUDING ALL);
INSERT INTO units VALUES (1, 'built in');
INSERT INTO settings VALUES (1, 'built in');
INSERT INTO cache VALUES (1, 'built in');
ALTER EXTENSION plpgsql ADD TABLE units;
ALTER EXTENSION plpgsql ADD TABLE settings;
ALTER EXTENSION plpgsql ADD TABLE cache;
ALTER EXTENSION plpgsql ADD TABLE hidden.jobs;
UPDATE pg_extension SET extconfig = '{units, settings, hidden.jobs}'::regclass[],
  extcondition = ARRAY['WHERE units.id > 5000 -- not ours', '', ''];
COMMIT;`

// extensionSite has an archive with an extension's tables whole, and a target with that extension.
type extensionSite struct {
	*batchtest.Archive
	t                      *testing.T
	db                     testenv.Database
	units, settings, cache *change.Table
}

func newExtensionSite(t *testing.T, server *testenv.Postgres) *extensionSite {
	s := &extensionSite{Archive: batchtest.New(t, storetest.NewMemory()), t: t, db: server.NewDatabase(t)}
	s.db.SQL(t, installExtension)
	s.units = s.Create(batchtest.Table(1, "units", "note"))
	s.settings = s.Create(batchtest.Table(2, "settings", "note"))
	s.cache = s.Create(batchtest.Table(3, "cache", "note"))
	jobs := batchtest.Table(4, "jobs", "note")
	jobs.Schema = "hidden"
	s.Create(jobs)

	var builtIn []change.Row
	for id := range 2*maxMarkedRows + 1 {
		builtIn = append(builtIn, batchtest.Row(strconv.Itoa(id), "of the source"))
	}
	s.Copy(s.units, builtIn...)
	s.Copy(s.cache, batchtest.Row("2", "of the source"))
	return s
}

func (s *extensionSite) options(role string) Options {
	s.Cut()
	options := testOptions(s.t)
	var err error
	options.Target, err = pgconnect.Parse(s.db.As(role).URL(), "--to")
	require.NoError(s.t, err)
	return options
}

func (s *extensionSite) rows(table string) string {
	return s.db.SQL(s.t, fmt.Sprintf("SELECT string_agg(id || '=' || note, ', ' ORDER BY id) FROM %s", table))
}

func TestTablesOfExtensions(t *testing.T) {
	server := testenv.StartPostgres(t)

	t.Run("only marked rows are loaded", func(t *testing.T) {
		s := newExtensionSite(t, server)
		s.Commit(
			batchtest.Insert(s.units, batchtest.Row("5001", "it's\tmine")),
			batchtest.Insert(s.settings, batchtest.Row("1", "built in")),
			batchtest.Insert(s.settings, batchtest.Row("2", "mine")),
		)
		result, err := Run(t.Context(), s.Store, s.options("postgres"))
		require.NoError(t, err)
		require.Len(t, result.Tables, 3)
		require.Equal(t, "1=built in, 5001=it's\tmine", s.rows("units"))
		require.Equal(t, "1=built in, 2=mine", s.rows("settings"))
		require.Equal(t, "1=built in", s.rows("cache"))

		_, err = Run(t.Context(), s.Store, s.options("postgres"))
		require.ErrorContains(t, err, "is not empty in the target")
	})

	t.Run("privileges are needed only for rows", func(t *testing.T) {
		s := newExtensionSite(t, server)
		s.db.SQL(t, "CREATE ROLE app LOGIN PASSWORD 'pw'; REVOKE TEMPORARY ON DATABASE "+s.db.Name+" FROM PUBLIC")
		_, err := Run(t.Context(), s.Store, s.options("app:pw"))
		require.NoError(t, err)

		s.Commit(batchtest.Insert(s.units, batchtest.Row("5001", "mine")))
		_, err = Run(t.Context(), s.Store, s.options("app:pw"))
		require.ErrorContains(t, err, "permission denied for table units")
		s.db.SQL(t, "GRANT SELECT, INSERT ON units TO app")
		_, err = Run(t.Context(), s.Store, s.options("app:pw"))
		require.NoError(t, err)
		require.Equal(t, "1=built in, 5001=mine", s.rows("units"))
	})

	t.Run("following", func(t *testing.T) {
		s := newExtensionSite(t, server)
		follow := func(changes ...change.Change) error {
			s.Commit(changes...)
			_, err := Follow(t.Context(), s.Store, s.options("postgres"), true)
			return err
		}
		require.NoError(t, follow(batchtest.Insert(s.cache, batchtest.Row("3", "new"))))

		// A row that Follow did not write is not its to delete.
		s.db.SQL(t, "INSERT INTO units VALUES (6000, 'of the target')")
		require.NoError(t, follow(batchtest.Update(s.units, nil, batchtest.Row("1", "edited"))))
		require.ErrorContains(t, follow(batchtest.Insert(s.units, batchtest.Row("5001", "a"))), "is not empty")
		s.db.SQL(t, "DELETE FROM units WHERE id = 6000")

		require.NoError(t, follow(batchtest.Insert(s.settings, batchtest.Row("2", "a"))))
		require.Equal(t, "1=built in, 5001=a", s.rows("units"))
		require.NoError(t, follow(
			batchtest.Update(s.units, batchtest.Row("5001", batchtest.Unsent), batchtest.Row("4999", "a")),
			batchtest.Update(s.settings, nil, batchtest.Row("2", "b")),
		))
		require.Equal(t, "1=built in", s.rows("units"))
		require.Equal(t, "1=built in, 2=b", s.rows("settings"))
		require.Equal(t, "1=built in", s.rows("cache"))
	})
}
