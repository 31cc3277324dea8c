//go:build services

package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/testenv"
)

// The jobs are due on 30 February, so none ever runs.
const installExtensions = `CREATE EXTENSION postgis; CREATE EXTENSION pg_cron; CREATE EXTENSION pg_repack;
	CREATE SCHEMA partman; CREATE EXTENSION pg_partman SCHEMA partman;
	INSERT INTO spatial_ref_sys (srid, auth_name) VALUES (910001, 'first'), (910002, 'second');
	SELECT cron.schedule('first', '0 0 30 2 *', 'SELECT 1')`

const changeConfiguration = `UPDATE spatial_ref_sys SET auth_name = 'changed' WHERE srid = 910001;
	DELETE FROM spatial_ref_sys WHERE srid = 910002;
	INSERT INTO spatial_ref_sys (srid, auth_name) VALUES (910003, 'third');
	UPDATE spatial_ref_sys SET auth_name = 'built in' WHERE srid = 2000;
	SELECT cron.schedule('second', '0 0 30 2 *', 'SELECT 2'), cron.unschedule('first')`

func TestPostgresExtensions(t *testing.T) {
	t.Parallel()
	for _, user := range args(superuser, plainOwner) {
		t.Run(roleOf(user), func(t *testing.T) {
			t.Parallel()
			app := ownedDatabase(t, withUsualRoles(t, testenv.StartPostgresWithExtensions(t)))
			admin := app.As(superuser)
			admin.SQL(t, installExtensions)
			app.SQL(t, `CREATE TABLE place (id int PRIMARY KEY, at geometry(Point, 4326));
				INSERT INTO place VALUES (1, 'SRID=4326;POINT(1 2)')`)
			s := siteFor(t, app.As(user))
			const systems = "SELECT string_agg(srid || ' ' || auth_name, ' ' ORDER BY srid) AS s FROM spatial_ref_sys"

			require.NotContains(t, s.run("run", "--once").stderr, "level=ERROR")
			equal(t, "publications for all tables", s.sql(publicationsOfAllTables), "0")
			equal(t, "reference systems", s.query(systems), lines("s", "910001 first 910002 second"))
			equal(t, "tables with archived rows", s.duck(`SELECT string_agg(DISTINCT table_name, ' ' ORDER BY table_name)
				FROM raw WHERE op = 'r' AND table_name <> 'job'`), "place spatial_ref_sys")

			admin.SQL(t, changeConfiguration)
			succeedsSilently(t, admin.Repack("place"))
			app.SQL(t, "INSERT INTO place VALUES (2, 'SRID=4326;POINT(3 4)'); UPDATE place SET id = 3 WHERE id = 1")
			s.checkClean(0)
			equal(t, "reference systems", s.query(systems), lines("s", "910001 changed 910003 third"))
			equal(t, "archived rows that PostGIS installs",
				s.duck("SELECT count(*) FROM raw WHERE coalesce(after['srid'], before['srid'])::int < 910000"), "0")

			equal(t, "changes to pg_repack's work tables",
				s.duck("SELECT count(*) FROM raw WHERE schema_name = 'repack'"), "0")

			// Only the superuser can read pg_cron's jobs.
			jobs := ""
			if user == superuser {
				jobs = "second"
			} else {
				equal(t, "archived jobs", s.duck("SELECT count(*) FROM raw WHERE table_name = 'job'"), "0")
			}
			target := ownedDatabase(t, withUsualRoles(t, testenv.StartPostgresWithExtensions(t))).As(superuser)
			target.SQL(t, admin.Schema(t))
			s.run("restore", "--to", target.URL())
			for _, query := range args(
				"SELECT id, st_astext(at) FROM place ORDER BY id",
				"SELECT count(*) FROM spatial_ref_sys",
				systems+" WHERE srid > 910000",
			) {
				equal(t, query, target.SQL(t, query), admin.SQL(t, query))
			}
			equal(t, "restored jobs", target.SQL(t, "SELECT jobname FROM cron.job"), jobs)
		})
	}
}
