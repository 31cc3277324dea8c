package postgres

import (
	"context"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/waltrail/waltrail/internal/config/tableconfig"
	"github.com/waltrail/waltrail/internal/connect/pgconnect"
	"github.com/waltrail/waltrail/internal/filter/tablefilter"
	"github.com/waltrail/waltrail/internal/health/vitals"
)

// upgrade moves an earlier release's set-up to today's, as sql/upgrade.sql describes. If the role may not, or a
// transaction stays open for too long, the streamer goes on with the set-up as it is.
func (s *Source) upgrade(ctx context.Context, conn *pgx.Conn) error {
	const harm = "the set-up is an earlier release's, which can make pg_dump and pg_repack fail"
	err := s.runUpgrade(ctx, conn)
	switch pgconnect.Code(err) {
	case pgerrcode.InsufficientPrivilege, pgerrcode.UndefinedTable:
		s.logger.Warn(harm, "fix", "have an administrator run the SQL that `waltrail status` prints")
		return nil
	case pgerrcode.QueryCanceled, pgerrcode.LockNotAvailable, pgerrcode.DeadlockDetected:
		s.logger.Warn(harm, "fix", "run `waltrail init` once the server's long transactions have ended")
		return nil
	}
	return err
}

func (s *Source) runUpgrade(ctx context.Context, conn *pgx.Conn) error {
	if _, err := conn.Exec(ctx, s.sql.beginUpgrade); err != nil {
		return err
	}
	// The last step checks that no table was refused.
	if _, err := s.updateMembership(ctx); err != nil {
		return err
	}

	if _, err := conn.Exec(ctx, "SET statement_timeout = '10s'"); err != nil {
		return err
	}
	_, err := conn.Exec(ctx, s.sql.finishUpgrade)
	if _, resetErr := conn.Exec(ctx, "SET statement_timeout = 0"); resetErr != nil {
		return resetErr
	}
	return err
}

// pendingUpgrade returns what `status` needs to write the SQL for an outdated set-up, or nil for a current one.
func (s *Source) pendingUpgrade(found installation) *vitals.Upgrade {
	if !found.outdated {
		return nil
	}
	return &vitals.Upgrade{
		Slot:           s.options.Slot,
		Role:           s.config.User,
		Include:        s.options.Include,
		Exclude:        s.options.Exclude,
		InsertOnly:     insertOnlyVitals(s.options.Tables),
		EventTrigger:   found.eventTriggers > 0,
		SessionTrigger: s.options.SessionTrigger,
	}
}

func insertOnlyVitals(tables *tableconfig.Settings) (settings []vitals.InsertOnlySetting) {
	for _, entry := range tables.Entries {
		if entry.InsertOnly != nil {
			settings = append(settings, vitals.InsertOnlySetting{Patterns: entry.Name, Chosen: *entry.InsertOnly})
		}
	}
	return settings
}

// UpgradeScript returns the SQL with which an administrator upgrades the set-up that a streamer has reported.
func UpgradeScript(pending vitals.Upgrade) (string, error) {
	if err := checkSlotName(pending.Slot); err != nil {
		return "", err
	}
	filter, err := tablefilter.New(pending.Include, pending.Exclude)
	if err != nil {
		return "", err
	}
	options := Options{
		Slot:           pending.Slot,
		NoEventTrigger: !pending.EventTrigger,
		SessionTrigger: pending.SessionTrigger,
	}
	options.Tables = &tableconfig.Settings{}
	for _, setting := range pending.InsertOnly {
		patterns, err := tablefilter.Parse([]string{setting.Patterns})
		if err != nil {
			return "", err
		}
		entry := tableconfig.Entry{Patterns: patterns, InsertOnly: &setting.Chosen}
		options.Tables.Entries = append(options.Tables.Entries, entry)
	}
	sql, err := newStatements(options, pending.Role, filter)
	return sql.upgradeScript, err
}
