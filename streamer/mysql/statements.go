package mysql

import (
	"maps"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/streamer/capture"
	"github.com/waltrail/waltrail/streamer/mysql/mysqlddl"
)

const (
	loggedAsStatement = "a write was logged as a statement, with no rows"
	inXA              = "an XA transaction has changed it, whose rows the binlog has before they count"
)

func (f *follower) statement(text string, effects []mysqlddl.Effect) error {
	for _, e := range effects {
		if e.Kind >= mysqlddl.Create && (!f.isNew("") || f.void) {
			continue
		}
		if err := f.apply(e, text); err != nil {
			return err
		}
	}
	if !f.grouped {
		f.commit()
	}
	return nil
}

func (f *follower) apply(e mysqlddl.Effect, text string) error {
	switch s := f.session; e.Kind {
	case mysqlddl.Begin:
		f.grouped = true
	case mysqlddl.Commit:
		f.grouped = false
	case mysqlddl.Rollback, mysqlddl.RollbackTo:
		f.grouped = e.Kind == mysqlddl.RollbackTo
		f.doubt(f.written(), "the binlog has rows of it that were rolled back")
	case mysqlddl.EndXA:
		f.xid = e.Table.Name
	case mysqlddl.SettleXA:
		tables, known := f.place.Prepared[e.Table.Name]
		f.doubt(tables, inXA)
		if !known {
			s.DoubtAll("an XA transaction from before the archive has ended")
		}
		delete(f.place.Prepared, e.Table.Name)
		f.grouped = false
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
		// No rename replaces a table, so if the new name is taken, nothing has happened.
		if e.IfExists && s.Exists(e.To) {
			s.Touch(e.To)
			return nil
		}
		return s.Rename(e.Table, e.To, f.wants(e.To), text)
	case mysqlddl.Alter:
		e.DDL = text
		return s.Alter(e.Table, e.Alteration)
	case mysqlddl.Write:
		s.DoubtAll(loggedAsStatement)
	}
	return nil
}

// written returns the tables that the open transaction has rows of.
func (f *follower) written() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(f.place.Done)), func(table string) bool { return table == "" })
}

func (f *follower) doubt(tables []string, reason string) {
	for _, table := range tables {
		f.session.Doubt(change.Name{Schema: f.Database, Name: table}, reason)
	}
}

// prepare ends the first part of an XA transaction, which in one phase is all of it.
func (f *follower) prepare(onePhase bool) {
	if !onePhase {
		f.place.Prepared[f.xid] = f.written()
		f.doubt(f.written(), inXA)
	}
	f.commit()
}

// perhapsTemporary is for a statement whose names may be those of its session's temporary tables.
func perhapsTemporary(effects []mysqlddl.Effect) (doubts []mysqlddl.Effect) {
	for _, e := range effects {
		if e.Kind != mysqlddl.Truncate && e.Kind != mysqlddl.Alter && e.Kind != mysqlddl.Rename {
			doubts = append(doubts, e)
			continue
		}
		doubt := capture.Alteration{Stale: "a statement named it, or a temporary table of its name"}
		doubts = append(doubts, mysqlddl.Effect{Kind: mysqlddl.Alter, Table: e.Table, Alteration: doubt})
		if e.Kind == mysqlddl.Rename {
			doubts = append(doubts, mysqlddl.Effect{Kind: mysqlddl.Alter, Table: e.To, Alteration: doubt})
		}
	}
	return doubts
}
