package postgres

import (
	"context"
	"slices"

	"github.com/jackc/pgerrcode"

	"github.com/waltrail/waltrail/internal/connect/pgconnect"
	"github.com/waltrail/waltrail/internal/problem"
)

// lockedTeardownFix is the next step for a teardown that a lock has stopped.
const lockedTeardownFix = "the slot is gone and no write can fail; run teardown again when that lock is free"

// Teardown removes the slot, the triggers and the publications, and puts replica identities back. If it is
// interrupted, what it leaves cannot make a write fail, and it can be run again.
func (s *Source) Teardown(ctx context.Context) error {
	err := s.dropEverything(ctx)
	switch pgconnect.Code(err) {
	case pgerrcode.InsufficientPrivilege:
		return problem.New("run teardown as the role that ran init, or as a superuser", err)
	case pgerrcode.LockNotAvailable:
		return problem.New(lockedTeardownFix, err)
	}
	return err
}

func (s *Source) dropEverything(ctx context.Context) error {
	for _, at := range slices.Compact([]*server{s.upstream, s.server}) {
		if err := at.locate(ctx); err != nil {
			return err
		}
		if err := s.whileSlotIsBusy(ctx, func() error { return s.dropSlot(ctx, at) }); err != nil {
			return s.explain(err)
		}
	}

	// The event trigger goes first, or it would put back what follows.
	if _, err := s.pool.Exec(ctx, s.sql.stopWatching); err != nil {
		return err
	}
	// These go table by table, since one transaction would need a lock for each.
	for _, query := range []string{s.sql.dropSessionTriggers, s.sql.unlistMostTables} {
		if _, _, err := s.fixTables(ctx, query); err != nil {
			return err
		}
	}
	if _, err := s.pool.Exec(ctx, s.sql.teardown); err != nil {
		return err
	}
	return s.putBackIdentities(ctx)
}
