package postgres

import (
	"context"
	"time"
)

// A slot keeps WAL until it is read. Without max_slot_wal_keep_size nothing bounds that, so the user is told when
// the slot is created, and whenever a streamer leaves it behind.

// exitPatience bounds what the last look at the server adds to an exit.
const exitPatience = time.Second

// checkDiskRisk notes in diskRiskFix whether the slot can fill the server's disk.
// If the server does not answer, the last finding stands.
func (s *Source) checkDiskRisk(ctx context.Context) {
	const query = `SELECT current_setting('max_slot_wal_keep_size') = '-1'
		AND EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = $1 AND database = current_database())`
	var atRisk bool
	if err := s.upstream.pool.QueryRow(ctx, query, s.options.Slot).Scan(&atRisk); err != nil {
		return
	}
	if !atRisk {
		s.diskRiskFix.Store(nil)
		return
	}
	fix := s.upstream.findProvider(ctx).walLimitFix() + ". If you stop for good, run `waltrail teardown`"
	s.diskRiskFix.Store(&fix)
}

// warnOfNewSlot warns if the slot that was just created can fill the server's disk.
func (s *Source) warnOfNewSlot(ctx context.Context) {
	s.checkDiskRisk(ctx)
	s.warnOfDiskRisk("whenever waltrail is stopped, the database's disk fills: " +
		"the server keeps all its WAL for the new slot, and max_slot_wal_keep_size sets no limit")
}

// WarnOfSlotLeft warns if the slot can fill the server's disk. A command that has used the slot calls it as it exits.
func (s *Source) WarnOfSlotLeft(ctx context.Context) {
	if s.diskRiskFix.Load() == nil {
		return
	}
	// The limit may have been set meanwhile.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), exitPatience)
	defer cancel()
	s.checkDiskRisk(ctx)
	s.warnOfDiskRisk("the database's disk fills from now on, while waltrail is stopped: " +
		"the server keeps all its WAL for the slot, and max_slot_wal_keep_size sets no limit")
}

func (s *Source) warnOfDiskRisk(message string) {
	if fix := s.diskRiskFix.Load(); fix != nil {
		s.logger.Warn(message, "slot", s.options.Slot, "fix", *fix)
	}
}
