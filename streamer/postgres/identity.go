package postgres

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/connect/pgconnect"
	"github.com/waltrail/waltrail/internal/problem"
)

// This file gives REPLICA IDENTITY FULL to the tables that have none, and puts it back, as sql/identity.sql describes.
// Either needs a lock for which the application's statements queue up. So the waits for it are short and few.

const (
	// identityPatience is the wait for a table's lock, and identityWaits how many of them may fail in one pass.
	identityPatience = 100 * time.Millisecond
	identityWaits    = 10
	// noPatience is the shortest lock_timeout that there is.
	noPatience = time.Millisecond

	// Locked tables are tried again after as long as they have been locked, within these bounds.
	minIdentityRetry = time.Second
	maxIdentityRetry = 5 * time.Minute
)

// identityRetry says when to wait again for tables that were locked. It is zero while there are none.
type identityRetry struct{ lockedSince, at time.Time }

func (r identityRetry) isDue(now time.Time) bool { return !r.at.IsZero() && now.After(r.at) }

// next returns the retry that follows a pass in which some table was locked.
func (r identityRetry) next(now time.Time) identityRetry {
	if r.at.IsZero() {
		return identityRetry{lockedSince: now, at: now.Add(minIdentityRetry)}
	}
	if r.isDue(now) {
		r.at = now.Add(min(now.Sub(r.lockedSince), maxIdentityRetry))
	}
	return r
}

// updateIdentities sets and puts back the replica identities that it can. The other tables' counters are watched.
func (s *Source) updateIdentities(ctx context.Context) error {
	waits := identityWaits
	if time.Now().Before(s.identityRetry.at) {
		waits = 0
	}
	_, busy, err := s.fixIdentities(ctx, s.sql.identities, waits)
	if err != nil {
		return err
	}

	if len(busy) == 0 {
		s.identityRetry = identityRetry{}
	} else {
		s.identityRetry = s.identityRetry.next(time.Now())
	}
	return nil
}

// putBackIdentities gives every table the replica identity that it had before waltrail changed it.
func (s *Source) putBackIdentities(ctx context.Context) error {
	denied, busy, err := s.fixIdentities(ctx, s.sql.formerIdentities, identityWaits)
	switch {
	case err != nil:
		return err
	case len(denied) > 0:
		return problem.Newf("run teardown as their owner, or as a superuser",
			"role %q may not put back the replica identity of %s", s.config.User, listNames(denied))
	case len(busy) > 0:
		return problem.Newf(lockedTeardownFix,
			"cannot put back the replica identity of %s while another session locks it", listNames(busy))
	}
	return nil
}

// fixIdentities is fixTables with shorter waits. Once so many have failed, it waits no more.
func (s *Source) fixIdentities(ctx context.Context, query string, waits int) (denied, busy []change.Name, err error) {
	fixes, err := s.listFixes(ctx, query)
	if err != nil {
		return nil, nil, err
	}
	for _, fix := range fixes {
		patience := identityPatience
		if len(busy) >= waits {
			patience = noPatience
		}
		err := s.applyFix(ctx, fix, patience)
		switch {
		case isLocked(err):
			busy = append(busy, fix.Name)
		case isRefusal(err):
			denied = append(denied, fix.Name)
		case err != nil:
			return nil, nil, err
		}
	}
	return denied, busy, nil
}

// isRefusal reports whether the server has refused a statement. An extension or an event trigger may, with any code.
func isRefusal(err error) bool {
	server, ok := errors.AsType[*pgconn.PgError](err)
	return ok && server.SeverityUnlocalized == "ERROR"
}

// choseInsertOnly reports whether the user wants only a table's inserts.
func (s *Source) choseInsertOnly(table *tableFacts) bool {
	return s.options.Tables.InsertOnly(table.names()...)
}

// identityFix returns how to give a table a replica identity that can be used.
func identityFix(table *tableFacts) string {
	alter := "as its owner, ALTER TABLE " + pgconnect.Table(table.Name) + " REPLICA IDENTITY "
	hasKey := len(table.PrimaryKey) > 0 && !table.Deferrable
	switch {
	case hasKey && len(table.Identity) == 0:
		return alter + "DEFAULT"
	case table.Full, table.hasVirtualColumn():
		return "give it a primary key of ordinary columns, and then, " + alter + "DEFAULT"
	}
	return alter + "FULL"
}

// hasVirtualColumn reports whether the table has a column that rules out publishing its updates under FULL.
func (t *tableFacts) hasVirtualColumn() bool {
	return slices.ContainsFunc(t.Columns, func(c columnFacts) bool { return c.Virtual })
}
