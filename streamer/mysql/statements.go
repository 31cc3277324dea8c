package mysql

import (
	"context"
	"encoding/binary"
	"maps"
	"slices"

	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/streamer/capture"
	"github.com/waltrail/waltrail/streamer/mysql/mysqldb"
	"github.com/waltrail/waltrail/streamer/mysql/mysqlddl"
)

// Reasons why a table is stale.
const (
	staleLoggedAsStatement = "a write was logged as a statement, with no rows"
	staleInXA              = "an XA transaction has changed it, whose rows the binlog has before they count"
)

// parseStatement returns a statement as UTF-8, and its effects on the transaction and on the captured database.
func (d database) parseStatement(ctx context.Context, e *replication.QueryEvent) (string, []mysqlddl.Effect, error) {
	// Nearly every statement in a row binlog is this one.
	if string(e.Query) == "BEGIN" {
		return "", []mysqlddl.Effect{{Kind: mysqlddl.Begin}}, nil
	}

	mode, collation := readStatusVariables(e.StatusVars)
	_, charset := d.Collation(collation)
	text, err := charset.Append(ctx, nil, string(e.Query))
	if err != nil {
		return "", nil, err
	}
	if mysqldb.IsRaw(text) {
		// A binary constant keeps the statement from converting, but its keywords can still be read.
		text = e.Query
	}

	effects := mysqlddl.Parse(string(text), mode, string(e.Schema), d.Database)
	for i, effect := range effects {
		effects[i].Table = d.name(effect.Table.Schema, effect.Table.Name)
		effects[i].To = d.name(effect.To.Schema, effect.To.Name)
		d.FoldParents(effect.Keys)
	}
	effects = slices.DeleteFunc(effects, func(e mysqlddl.Effect) bool {
		return e.Kind.ConcernsTables() && e.Table.Schema != d.Database && e.To.Schema != d.Database
	})
	return string(text), effects, nil
}

// The codes of a query event's first status variables.
const (
	statusFlags         = 0
	statusSQLMode       = 1
	statusAutoIncrement = 3
	statusCharsets      = 4
	statusCatalog       = 6
)

// readStatusVariables returns the sql_mode and the client's collation that a statement ran with. Each variable is a
// code and a value whose size depends on the code, so reading stops at the first unknown code. The server writes these
// two before any such.
func readStatusVariables(status []byte) (mode mysqlddl.Mode, collation uint64) {
	for len(status) > 2 {
		code := status[0]
		value := status[1:]
		var size int
		switch code {
		case statusFlags, statusAutoIncrement:
			size = 4
		case statusSQLMode:
			size = 8
		case statusCharsets:
			size = 6
		case statusCatalog:
			size = 1 + int(value[0])
		default:
			return mode, collation
		}
		if len(value) < size {
			break
		}

		switch code {
		case statusSQLMode:
			mode = mysqlddl.Mode(binary.LittleEndian.Uint64(value))
		case statusCharsets:
			collation = uint64(binary.LittleEndian.Uint16(value))
		}
		status = value[size:]
	}
	return mode, collation
}

// applyStatement applies a statement's effects, and commits if the statement is a transaction of its own or ends one.
func (f *follower) applyStatement(text string, effects []mysqlddl.Effect) error {
	for _, e := range effects {
		if !e.Kind.ConcernsTables() {
			f.applyToTransaction(e)
			continue
		}
		isNew := f.advance(statementsKey)
		if !isNew || f.void {
			continue
		}
		if err := f.applyToTables(e, text); err != nil {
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
	case mysqlddl.Begin:
		f.awaitsCommit = true
	case mysqlddl.Commit:
		f.awaitsCommit = false
	case mysqlddl.Rollback, mysqlddl.RollbackTo:
		f.awaitsCommit = e.Kind == mysqlddl.RollbackTo
		f.markStale(f.writtenTables(), "the binlog has rows of it that were rolled back")
	case mysqlddl.EndXA:
		f.xid = e.Table.Name
	case mysqlddl.SettleXA:
		tables, known := f.position.Prepared[e.Table.Name]
		f.markStale(tables, staleInXA)
		if !known {
			f.session.InvalidateAll("an XA transaction from before the archive has ended")
		}
		delete(f.position.Prepared, e.Table.Name)
		f.awaitsCommit = false
	}
}

func (f *follower) applyToTables(e mysqlddl.Effect, text string) error {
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
		return s.Alter(e.Table, e.Alteration)
	case mysqlddl.Write:
		s.InvalidateAll(staleLoggedAsStatement)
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

// prepareXA ends the part of an XA transaction that has its rows. With onePhase that is its commit. Otherwise the rows
// are archived before they take effect, and may yet be rolled back, so their tables are stale now and again at its end.
func (f *follower) prepareXA(onePhase bool) {
	if !onePhase {
		f.position.Prepared[f.xid] = f.writtenTables()
		f.markStale(f.writtenTables(), staleInXA)
	}
	f.commit()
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
