package status

import "github.com/waltrail/waltrail/internal/health/vitals"

// checkSetUp reports a PostgreSQL set-up that the streamer could not upgrade by itself.
func (s *Status) checkSetUp(pending *vitals.Upgrade, script func(vitals.Upgrade) (string, error)) {
	if pending == nil || script == nil {
		return
	}
	fix := "have an administrator run the SQL below; status --json has it as upgrade_sql"
	var err error
	s.UpgradeSQL, err = script(*pending)
	if err != nil {
		fix = "have an administrator run the SQL from waltrail init --print"
	}
	s.warn("set-up", "the database has an earlier release's set-up, which can make pg_dump and pg_repack fail", fix)
}
