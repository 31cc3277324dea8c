package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/connect/pgconnect"
	"github.com/waltrail/waltrail/internal/problem"
)

// There are two publications: one for inserts, with every captured table, and one for updates and deletes, with only
// those that have a replica identity. Publishing the others' updates would make the application's statements fail.

// updateMembership adds schemas and tables to the publications, and removes tables. Refused names the tables that it
// could not. It also gives a replica identity to those that need one.
func (s *Source) updateMembership(ctx context.Context) (refused, err error) {
	// The tables of a schema that cannot be added are listed one by one, or else refused by name.
	if _, _, err := s.fixTables(ctx, s.sql.addSchemas); err != nil {
		return nil, err
	}
	// This follows the schemas, or the event trigger would list each table that it changes for inserts too.
	if err := s.updateIdentities(ctx); err != nil {
		return nil, err
	}
	denied, busy, err := s.fixTables(ctx, s.sql.membership)
	switch {
	case err != nil:
		return nil, err
	case len(denied) > 0:
		const fix = "make it their owner or a member of the owning role, leave them out with --exclude, or " + scriptFix
		refused = problem.Newf(fix, "role %q may not publish %s", s.config.User, listNames(denied))
	case len(busy) > 0:
		refused = problem.Temporary("try again when that session is done",
			fmt.Errorf("cannot publish %s while another session locks it", listNames(busy)))
	}
	return refused, nil
}

// publishAll is updateMembership for callers that cannot go on without every table.
func (s *Source) publishAll(ctx context.Context) error {
	refused, err := s.updateMembership(ctx)
	if err != nil {
		return err
	}
	return refused
}

// fixTables runs the statements that a query returns, one by one so that locks do not pile up.
// It carries on past tables that the role may not change, or that are locked, and returns those.
func (s *Source) fixTables(ctx context.Context, query string) (denied, busy []change.Name, err error) {
	fixes, err := s.listFixes(ctx, query)
	if err != nil {
		return nil, nil, err
	}
	for _, fix := range fixes {
		// A table that is being altered must not hold up the others.
		err := s.applyFix(ctx, fix, time.Second)
		switch {
		case pgconnect.Code(err) == pgerrcode.InsufficientPrivilege:
			denied = append(denied, fix.Name)
		case isLocked(err):
			busy = append(busy, fix.Name)
		case err != nil:
			return nil, nil, err
		}
	}
	return denied, busy, nil
}

// tableFix is a statement that brings one table's part of the set-up up to date.
type tableFix struct {
	OID uint32
	change.Name
	Statement string
}

func (s *Source) listFixes(ctx context.Context, query string) ([]tableFix, error) {
	rows, _ := s.pool.Query(ctx, query) // CollectRows returns its error
	return pgx.CollectRows(rows, pgx.RowToStructByPos[tableFix])
}

// applyFix runs a fix, which waits no longer than patience for a lock.
func (s *Source) applyFix(ctx context.Context, fix tableFix, patience time.Duration) error {
	_, err := s.pool.Exec(ctx, fmt.Sprintf("SET LOCAL lock_timeout = %d; %s", patience.Milliseconds(), fix.Statement))
	switch pgconnect.Code(err) {
	case pgerrcode.UndefinedTable,
		pgerrcode.InvalidSchemaName,
		pgerrcode.UndefinedObject,
		pgerrcode.DuplicateObject,
		pgerrcode.UniqueViolation:
		// Someone changed the catalog meanwhile, which the next poll notices.
		return nil
	}
	if err != nil {
		return fmt.Errorf("set up table %s: %w", fix.Name, err)
	}
	return nil
}

// isLocked reports whether a statement failed because another session holds a lock.
func isLocked(err error) bool {
	code := pgconnect.Code(err)
	return code == pgerrcode.LockNotAvailable || code == pgerrcode.DeadlockDetected
}

// listNames names the first five tables, and counts the rest.
func listNames(names []change.Name) string {
	names = slices.Compact(names)
	var texts []string
	for _, name := range names[:min(len(names), 5)] {
		texts = append(texts, name.String())
	}
	if len(names) > len(texts) {
		texts = append(texts, fmt.Sprintf("%d more tables", len(names)-len(texts)))
	}
	return strings.Join(texts, ", ")
}
