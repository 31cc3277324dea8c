package mysql

import (
	"context"
	"maps"
	"slices"

	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/streamer/capture"
	"github.com/waltrail/waltrail/streamer/mysql/mysqldb"
	"github.com/waltrail/waltrail/streamer/mysql/mysqlddl"
)

// parseStatement returns a statement as UTF-8, and its effects on the transaction and on the captured database.
func (d database) parseStatement(ctx context.Context, e *replication.QueryEvent) (string, []mysqlddl.Effect, error) {
	text, effects, err := d.parseForAnyDatabase(ctx, e)
	effects = slices.DeleteFunc(effects, func(e mysqlddl.Effect) bool {
		return e.Kind.ConcernsTables() && e.Table.Schema != d.Database && e.To.Schema != d.Database
	})
	return text, effects, err
}

// parseForAnyDatabase is parseStatement with the effects on other databases too.
func (d database) parseForAnyDatabase(
	ctx context.Context, e *replication.QueryEvent,
) (string, []mysqlddl.Effect, error) {
	// Nearly every statement in a row binlog is this one.
	if string(e.Query) == "BEGIN" {
		return "", []mysqlddl.Effect{{Kind: mysqlddl.Begin}}, nil
	}

	status := readStatusVariables(e.StatusVars)
	_, charset := d.Collation(status.collation)
	text, err := charset.Append(ctx, nil, string(e.Query))
	if err != nil {
		return "", nil, err
	}
	if mysqldb.IsRaw(text) {
		// A binary constant keeps the statement from converting, but its keywords can still be read.
		text = e.Query
	}

	effects := mysqlddl.Parse(string(text), status.mode, string(e.Schema), d.Database)
	for i, effect := range effects {
		effects[i].Table = d.name(effect.Table.Schema, effect.Table.Name)
		effects[i].To = d.name(effect.To.Schema, effect.To.Name)
		d.FoldParents(effect.Keys)
		if effect.Kind == mysqlddl.Write {
			d.placeWrite(&effects[i], status.databases)
		}
	}
	return string(text), effects, nil
}

// placeWrite takes a write out of the captured database if it cannot have reached that. Opened has the databases that
// the server says it has opened, or is nil.
func (d database) placeWrite(write *mysqlddl.Effect, opened []string) {
	writes := &write.Writes
	if opened != nil {
		writes.Related = slices.ContainsFunc(opened, func(name string) bool { return d.FoldName(name) == d.Database })
	}
	// RDS keeps a heartbeat in the server's own tables, which cannot have triggers.
	isHeartbeat := len(writes.Targets) == 1 && writes.Targets[0].Schema == "mysql" && len(writes.Routines) == 0
	if !writes.Related && (opened != nil || isHeartbeat) {
		write.Table = change.Name{}
	}
}

// applyStatement applies a statement's effects, and commits if the statement is a transaction of its own or ends one.
func (f *follower) applyStatement(ctx context.Context, text string, effects []mysqlddl.Effect) error {
	if !f.awaitsCommit && !slices.ContainsFunc(effects, func(e mysqlddl.Effect) bool { return e.Kind.Begins() }) {
		// A statement that is a transaction of its own defines something, in some database.
		f.programs = nil
	}
	for _, e := range effects {
		if !e.Kind.ConcernsTables() {
			f.applyToTransaction(e)
			continue
		}
		isNew := f.advance(statementsKey)
		if !isNew || f.void {
			continue
		}
		f.outdateXA(e)
		if err := f.applyToTables(ctx, e, text); err != nil {
			return err
		}
	}
	if !f.awaitsCommit {
		f.commit()
	}
	return nil
}

func (f *follower) applyToTransaction(e mysqlddl.Effect) {
	switch e.Kind {
	case mysqlddl.Begin, mysqlddl.BeginXA:
		f.awaitsCommit = true
	case mysqlddl.Commit:
		f.awaitsCommit = false
	case mysqlddl.Rollback, mysqlddl.RollbackTo:
		f.awaitsCommit = e.Kind == mysqlddl.RollbackTo
		f.markStale(f.writtenTables(), "the binlog has rows of it that were rolled back")
	}
}

func (f *follower) applyToTables(ctx context.Context, e mysqlddl.Effect, text string) error {
	switch s := f.session; e.Kind {
	case mysqlddl.Create:
		if f.wants(e.Table) {
			s.Create(e.Table, text)
			return s.Alter(e.Table, e.Alteration)
		}
	case mysqlddl.Touch:
		s.Touch(e.Table)
	case mysqlddl.Drop:
		s.Drop(e.Table, text)
	case mysqlddl.DropSchema:
		s.DropSchema(e.Table.Schema, text)
	case mysqlddl.Truncate:
		if t := s.Table(e.Table); t != nil && f.wants(e.Table) {
			return s.Row(t, change.Truncate, nil, nil)
		}
	case mysqlddl.Rename:
		// A rename never replaces a table. So if the new name is taken, there was no table to rename.
		if e.IfExists && s.Exists(e.To) {
			s.Touch(e.To)
			return nil
		}
		return s.Rename(e.Table, e.To, f.wants(e.To), text)
	case mysqlddl.Alter:
		e.DDL = text
		return s.Alter(e.Table, f.alteration(e))
	case mysqlddl.Write:
		f.applyWrite(ctx, e.Writes)
	}
	return nil
}

// writtenTables returns the tables that the open transaction has rows of.
func (f *follower) writtenTables() []string {
	names := slices.Sorted(maps.Keys(f.position.Done))
	return slices.DeleteFunc(names, func(name string) bool { return name == statementsKey })
}

func (f *follower) markStale(tables []string, reason string) {
	for _, table := range tables {
		f.session.Invalidate(change.Name{Schema: f.Database, Name: table}, reason)
		f.session.InvalidateDescendants(change.Name{Schema: f.Database, Name: table})
	}
}

// allowForTemporaryTables rewrites the effects of a statement that ran in a session with temporary tables. Such a table
// hides a real one of the same name, so it is unknown which was truncated, altered or renamed. The real one is made
// stale instead.
func allowForTemporaryTables(effects []mysqlddl.Effect) []mysqlddl.Effect {
	makeStale := func(table change.Name) mysqlddl.Effect {
		alteration := capture.Alteration{Stale: "a statement named it, or a temporary table of its name"}
		return mysqlddl.Effect{Kind: mysqlddl.Alter, Table: table, Alteration: alteration}
	}

	var rewritten []mysqlddl.Effect
	for _, e := range effects {
		switch e.Kind {
		case mysqlddl.Truncate, mysqlddl.Alter:
			rewritten = append(rewritten, makeStale(e.Table))
		case mysqlddl.Rename:
			rewritten = append(rewritten, makeStale(e.Table), makeStale(e.To))
		default:
			rewritten = append(rewritten, e)
		}
	}
	return rewritten
}
