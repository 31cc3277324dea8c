package mysqldb

import (
	"context"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/streamer/mysql/mysqlddl"
)

// Programs reads the triggers, views and stored routines by which a write reaches further tables. It remembers what it
// has read, so it is of use only until the next statement that defines anything.
type Programs struct {
	server *Server
	// answers has each query's rows.
	answers map[string][][]string
}

// NewPrograms returns a reader that has read nothing yet.
func (s *Server) NewPrograms() *Programs {
	return &Programs{server: s, answers: map[string][][]string{}}
}

// Reach is what a statement can have changed, foreign keys aside.
type Reach struct {
	// Targets has the tables and views that it can have written.
	Targets []mysqlddl.Target
	// Unsure means that there may be more, since something is gone, hidden from the user or not understood.
	Unsure bool
	// Related means that the statement, or something that it has run, points to the server's Database.
	Related bool
	// Fresh means that the source's catalog was read for this answer.
	Fresh bool
}

// tracer works out one Reach.
type tracer struct {
	*Programs
	Reach
	// queue has the statements and programs that are yet to be followed.
	queue []mysqlddl.Writes
	// seen has the queries whose programs have been queued.
	seen map[string]bool
}

// Reach follows a statement through everything that it can have run.
func (p *Programs) Reach(ctx context.Context, statement mysqlddl.Writes) (Reach, error) {
	t := &tracer{Programs: p, queue: []mysqlddl.Writes{statement}, seen: map[string]bool{}}
	for i := 0; i < len(t.queue); i++ {
		if err := t.follow(ctx, t.queue[i]); err != nil {
			return Reach{}, err
		}
	}
	return t.Reach, nil
}

func (t *tracer) follow(ctx context.Context, writes mysqlddl.Writes) error {
	t.Unsure = t.Unsure || writes.Unsure
	t.Related = t.Related || writes.Related
	for _, target := range writes.Targets {
		if err := t.followTarget(ctx, target); err != nil {
			return err
		}
	}
	for _, routine := range writes.Routines {
		if err := t.followDefinition(ctx, routine.Kind, routine.Name); err != nil {
			return err
		}
	}
	// Even a view that is only read can call a function that writes.
	for _, name := range writes.Sources {
		if _, err := t.followView(ctx, mysqlddl.Target{Name: t.fold(name)}); err != nil {
			return err
		}
	}
	return nil
}

func (t *tracer) fold(name change.Name) change.Name {
	return change.Name{Schema: t.server.FoldName(name.Schema), Name: t.server.FoldName(name.Name)}
}

// query returns no rows for something that is gone or hidden.
func (t *tracer) query(ctx context.Context, query string) ([][]string, error) {
	const maxAnswers = 10000
	if rows, known := t.answers[query]; known {
		return rows, nil
	}
	if len(t.answers) >= maxAnswers {
		clear(t.answers)
	}
	rows, err := t.server.Query(ctx, query)
	switch Code(err) {
	case mysql.ER_SP_DOES_NOT_EXIST, mysql.ER_TRG_DOES_NOT_EXIST, mysql.ER_BAD_DB_ERROR, mysql.ER_DBACCESS_DENIED_ERROR,
		mysql.ER_PROCACCESS_DENIED_ERROR, mysql.ER_TABLEACCESS_DENIED_ERROR, mysql.ER_SPECIFIC_ACCESS_DENIED_ERROR:
		err = nil
	}
	if err == nil {
		t.answers[query] = rows
		t.Fresh = true
	}
	return rows, err
}

func (t *tracer) followTarget(ctx context.Context, target mysqlddl.Target) error {
	target.Name = t.fold(target.Name)
	if slices.Contains(t.Targets, target) {
		return nil
	}
	t.Targets = append(t.Targets, target)
	if isView, err := t.followView(ctx, target); isView || err != nil {
		return err
	}

	query := "SELECT 1 FROM information_schema.TABLES" + about("TABLE_SCHEMA", "TABLE_NAME", target.Name)
	tables, err := t.query(ctx, query)
	if err != nil {
		return err
	}
	grants, err := t.query(ctx, "SHOW GRANTS")
	if err != nil {
		return err
	}
	showsTriggers := len(tables) > 0 && mysqlddl.GrantsTrigger(slices.Concat(grants...), target.Name)
	t.Unsure = t.Unsure || !showsTriggers && !t.hasNoTriggers(target.Name)
	return t.followTriggers(ctx, target)
}

// about returns the condition for the rows of an information_schema view that are about one table.
func about(schemaColumn, nameColumn string, table change.Name) string {
	return " WHERE " + schemaColumn + " = " + literal("utf8mb3", []byte(table.Schema)) +
		" AND " + nameColumn + " = " + literal("utf8mb3", []byte(table.Name))
}

// hasNoTriggers knows the tables that servers and common tools write with statements, and which the user may not see.
func (t *tracer) hasNoTriggers(table change.Name) bool {
	ptTableChecksum := change.Name{Schema: "percona", Name: "checksums"}
	return table.Schema != t.server.Database && (table.Schema == "mysql" || table == ptTableChecksum)
}

// followView queues what a view runs, and passes the target's operations on to the view's tables.
func (t *tracer) followView(ctx context.Context, target mysqlddl.Target) (isView bool, err error) {
	query := "SELECT VIEW_DEFINITION FROM information_schema.VIEWS" + about("TABLE_SCHEMA", "TABLE_NAME", target.Name)
	rows, err := t.query(ctx, query)
	if len(rows) == 0 {
		return false, err
	}
	if target.Ops == 0 && t.seen[query] {
		return true, nil
	}
	t.seen[query] = true

	definition := rows[0][0]
	writes := mysqlddl.ViewWrites(definition, target, t.server.Database)
	t.queue = append(t.queue, writes)
	return true, nil
}

func (t *tracer) followTriggers(ctx context.Context, target mysqlddl.Target) error {
	triggers, err := t.query(ctx, "SELECT TRIGGER_NAME, EVENT_MANIPULATION FROM information_schema.TRIGGERS"+
		about("EVENT_OBJECT_SCHEMA", "EVENT_OBJECT_TABLE", target.Name))
	if err != nil {
		return err
	}
	for _, trigger := range triggers {
		if !target.Ops.Fire(trigger[1]) {
			continue
		}
		if err := t.followDefinition(ctx, "TRIGGER", change.Name{Schema: target.Schema, Name: trigger[0]}); err != nil {
			return err
		}
	}
	return nil
}

// followDefinition queues the body of a TRIGGER, FUNCTION or PROCEDURE. The bodies in information_schema will not do,
// because their strings have lost their escapes.
func (t *tracer) followDefinition(ctx context.Context, kind string, name change.Name) error {
	const sqlMode, definition = 1, 2
	query := "SHOW CREATE " + kind + " " + Identifier(name.Schema) + "." + Identifier(name.Name)
	if t.seen[query] {
		return nil
	}
	t.seen[query] = true

	var rows [][]string
	if name.Schema != "" {
		var err error
		if rows, err = t.query(ctx, query); err != nil {
			return err
		}
	}
	if len(rows) == 0 || rows[0][definition] == "" {
		t.Unsure = true
		return nil
	}
	mode := mysqlddl.ParseMode(rows[0][sqlMode])
	t.queue = append(t.queue, mysqlddl.ProgramWrites(rows[0][definition], mode, name.Schema, t.server.Database))
	return nil
}
