package mysqlddl

import (
	"slices"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
)

// Ops is a set of the things that a write can do to a table's rows.
type Ops uint8

// The members of Ops.
const (
	Inserts Ops = 1 << iota
	Updates
	Deletes
)

// Fire reports whether they run a trigger for these events, such as INSERT.
func (o Ops) Fire(events string) bool {
	return o&Inserts != 0 && strings.Contains(events, "INSERT") ||
		o&Updates != 0 && strings.Contains(events, "UPDATE") ||
		o&Deletes != 0 && strings.Contains(events, "DELETE")
}

// Target is a table or a view that may be written.
type Target struct {
	change.Name
	Ops Ops
}

// Routine is a stored FUNCTION or PROCEDURE, as Kind says.
type Routine struct {
	Kind string
	Name change.Name
}

// Writes is what the text of a statement or a stored program shows of its writes. It errs on the side of more.
type Writes struct {
	Targets []Target
	// Sources has the tables and views that it names in any other way.
	Sources []change.Name
	// Routines has those that it may call.
	Routines []Routine
	// Unsure means that it may write in a way that is not understood.
	Unsure bool
	// Related means that it runs in the watched database, or names it.
	Related bool
}

// writeScanner gathers Writes. Names belong to schema unless they are qualified.
type writeScanner struct {
	Writes
	schema string
}

func newWriteScanner(t tokens, schema, watched string) *writeScanner {
	isWatched := func(t token) bool { return !t.isString && strings.EqualFold(t.text, watched) }
	related := strings.EqualFold(schema, watched) || slices.ContainsFunc(t, isWatched)
	return &writeScanner{Writes: Writes{Related: related}, schema: schema}
}

// statementWrites reads a statement that is none of those that Parse knows otherwise.
func statementWrites(t tokens, schema, watched string) Writes {
	s := newWriteScanner(t, schema, watched)
	s.scan(t)
	// The server logs a call of a function that writes as a SELECT.
	s.Unsure = s.Unsure || len(s.Targets) == 0 && !t.take("SELECT", "DO")
	return s.Writes
}

// ProgramWrites reads the statement that creates a trigger or a stored routine.
func ProgramWrites(create string, mode Mode, schema, watched string) Writes {
	t := tokenize(create, mode)
	s := newWriteScanner(t, schema, watched)
	if header := t; header.seek("TRIGGER") && header.seek("FOR EACH ROW") && !t[:len(t)-len(header)].contains("(") {
		t = header
	} else {
		t.seek("(")
	}
	s.scan(t)
	// In this mode a procedure is called with no keyword and no brackets.
	s.Unsure = s.Unsure || mode&oracle != 0
	return s.Writes
}

// ViewWrites reads the query of a view, whose tables are targets if the view is one. An empty query is hidden.
func ViewWrites(query string, view Target, watched string) Writes {
	t := tokenize(query, 0)
	s := newWriteScanner(t, view.Schema, watched)
	s.Unsure = query == ""
	s.scan(t)
	if view.Ops != 0 {
		for _, name := range s.Sources {
			s.addTarget(name, view.Ops)
		}
	}
	return s.Writes
}

func (s *writeScanner) addTarget(name change.Name, ops Ops) {
	if target := (Target{Name: name, Ops: ops}); !slices.Contains(s.Targets, target) {
		s.Targets = append(s.Targets, target)
	}
}

// scan looks for writes, sources and calls at any depth, so that it need not know the grammar around them.
func (s *writeScanner) scan(t tokens) {
	for len(t) > 0 {
		switch {
		case t.take("INSERT (", "REPLACE (", "KEY UPDATE", "FOR UPDATE", "ON UPDATE", "@ INSERT", "@ UPDATE"):
		case t.take("INSERT"):
			s.scanInsert(&t, Inserts)
		case t.take("REPLACE"):
			s.scanInsert(&t, Inserts|Deletes)
		case t.take("LOAD DATA", "LOAD XML"):
			s.scanLoad(&t)
		case t.take("UPDATE"):
			s.scanUpdate(t)
		case t.take("DELETE"):
			s.scanDelete(t)
		case t.take("FROM", "TABLE"):
			s.addSources(t.references(s.schema))
		case t.take("CALL"):
			s.Routines = append(s.Routines, Routine{Kind: "PROCEDURE", Name: t.name(s.schema)})
		case t.take("EXECUTE"):
			s.Unsure = true
		default:
			s.scanCall(&t)
		}
	}
}

// scanCall consumes a token or a qualified name, and notes it if it can be the call of a stored function.
func (s *writeScanner) scanCall(t *tokens) {
	first := (*t)[0]
	if first.isString || !first.quoted && !isWordByte(first.text[0]) {
		t.word()
		return
	}
	before := len(*t)
	name := t.name(s.schema)
	isPlainWord := !first.quoted && len(*t) == before-1
	if !t.startsWith("(") || isPlainWord && isBuiltIn(name.Name) {
		return
	}
	if routine := (Routine{Kind: "FUNCTION", Name: name}); !slices.Contains(s.Routines, routine) {
		s.Routines = append(s.Routines, routine)
	}
}

func (s *writeScanner) scanInsert(t *tokens, ops Ops) {
	t.skip("LOW_PRIORITY", "DELAYED", "HIGH_PRIORITY", "IGNORE", "INTO")
	name := t.name(s.schema)
	if t.upTo(";").contains("DUPLICATE KEY") {
		ops |= Updates
	}
	s.addTarget(name, ops)
}

func (s *writeScanner) scanLoad(t *tokens) {
	ops := Inserts
	if t.upTo("INTO TABLE").contains("REPLACE") {
		ops |= Deletes
	}
	t.seek("INTO TABLE")
	s.addTarget(t.name(s.schema), ops)
	// The list of columns is no call, whatever comes before it.
	if !t.upTo("(").contains("=") {
		t.seek("(")
	}
}

// scanUpdate takes the tables whose columns are set as targets, or all tables if a column is not qualified.
func (s *writeScanner) scanUpdate(t tokens) {
	t.skip("LOW_PRIORITY", "IGNORE")
	t = t.upTo(";")
	references := t.references(s.schema)
	s.addSources(references)

	t.seekOutsideBrackets("SET")
	var qualifiers []string
	for _, assignment := range t.list() {
		column := assignment.upTo("=")
		qualifier := ""
		if n := len(column); n >= 3 && column[n-2].text == "." {
			qualifier = column[n-3].text
		}
		qualifiers = append(qualifiers, qualifier)
	}
	s.addNamedTargets(references, qualifiers, Updates)
}

// scanDelete reads DELETE FROM a, DELETE a FROM a JOIN b, and DELETE FROM a USING a JOIN b.
func (s *writeScanner) scanDelete(t tokens) {
	t.skip("LOW_PRIORITY", "QUICK", "IGNORE", "HISTORY")
	t = t.upTo(";")
	separator := "FROM"
	if t.take("FROM") {
		separator = "USING"
	}
	rest := t
	if !rest.seekOutsideBrackets(separator) {
		s.addNamedTargets(t.references(s.schema), []string{""}, Deletes)
		return
	}

	references := rest.references(s.schema)
	s.addSources(references)
	named := t.upTo(separator)
	var qualifiers []string
	for _, item := range named.list() {
		item = item.upTo(". *")
		qualifiers = append(qualifiers, item.name("").Name)
	}
	s.addNamedTargets(references, qualifiers, Deletes)
}

// addNamedTargets adds the references that go by some names or aliases. A name that fits none stands for all.
func (s *writeScanner) addNamedTargets(references []reference, names []string, ops Ops) {
	s.Unsure = s.Unsure || len(references) == 0
	for _, name := range names {
		fits := func(r reference) bool {
			return name != "" && (strings.EqualFold(r.alias, name) || strings.EqualFold(r.table.Name, name))
		}
		fitsNone := !slices.ContainsFunc(references, fits)
		for _, r := range references {
			if fitsNone || fits(r) {
				s.addTarget(r.table, ops)
			}
		}
	}
}

func (s *writeScanner) addSources(references []reference) {
	for _, r := range references {
		if !slices.Contains(s.Sources, r.table) {
			s.Sources = append(s.Sources, r.table)
		}
	}
}

// reference is a table in a list of joined tables. If it has no alias, then alias is whatever word follows it.
type reference struct {
	table change.Name
	alias string
}

// referenceEnds are the words that end a list of joined tables.
var referenceEnds = []string{
	"SET", "WHERE", "GROUP", "HAVING", "ORDER", "LIMIT", "UNION", "RETURNING", "INTO", "ON DUPLICATE", "SELECT", ";",
}

// references returns the tables of the joins that t starts with, without those of subqueries.
func (t tokens) references(schema string) (found []reference) {
	expectsTable := true
	depth := 0
	for len(t) > 0 && depth >= 0 && !t.startsWith(referenceEnds...) {
		switch {
		case t.take("FOR JOIN", "FOR ORDER BY", "FOR GROUP BY", "LATERAL", "{ OJ"):
		case t.take(",", "JOIN", "STRAIGHT_JOIN"):
			expectsTable = true
		case t.take(")"):
			depth--
		case t.take("("):
			if expectsTable && !t.startsWith("SELECT", "WITH", "VALUES", "TABLE") {
				depth++
			} else {
				t.list()
				expectsTable = false
			}
		case expectsTable:
			found = append(found, t.reference(schema))
			expectsTable = false
		default:
			t.word()
		}
	}
	return found
}

// reference consumes a table's name, and looks ahead for its alias.
func (t *tokens) reference(schema string) reference {
	table := t.name(schema)
	ahead := *t
	if ahead.take("PARTITION (") {
		ahead.list()
	}
	ahead.take("AS")
	return reference{table: table, alias: ahead.word()}
}

// GrantsTrigger reports whether the lines of SHOW GRANTS let their user see a table's triggers.
func GrantsTrigger(grants []string, table change.Name) bool {
	granted := false
	for _, grant := range grants {
		t := tokenize(grant, 0)
		if !t.upTo("ON").contains("TRIGGER", "ALL PRIVILEGES") {
			continue
		}
		revokes := t.take("REVOKE")
		t.seek("ON")
		object := t.name("")
		// A database's name is a pattern, in which a backslash keeps a wildcard plain.
		inSchema := object.Schema == "*" || strings.ReplaceAll(object.Schema, `\`, "") == table.Schema
		if !inSchema || object.Name != "*" && object.Name != table.Name {
			continue
		}
		if revokes {
			return false
		}
		granted = true
	}
	return granted
}
