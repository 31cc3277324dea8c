package mysqldb

import (
	"context"
	"regexp"
	"strings"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/streamer/capture"
)

// Target is a database that restore fills. It implements restore.Loader: every table is prepared, then all are filled
// in one transaction.
type Target struct {
	server *Server
	conn   *conn
	// force accepts values that the server changes as it stores them.
	force bool
	// created has the quoted names of the tables to drop if the restore fails.
	created []string
	// columns has, by table, the target's column for each archived column.
	columns map[string][]change.Column
}

// OpenTarget connects to a database. With force, Fill does not check that the values were stored unchanged.
func OpenTarget(ctx context.Context, url string, force bool) (*Target, error) {
	address, err := ParseAddress(url)
	if err != nil {
		return nil, err
	}
	t := &Target{force: force, columns: map[string][]change.Column{}}
	if t.server, err = Open(ctx, address); err != nil {
		return t, err
	}
	t.conn, err = t.server.acquire(ctx)
	return t, err
}

// Dialect returns the kind of source whose tables a Target can take.
func (t *Target) Dialect() change.Dialect { return change.MySQL }

func (t *Target) exec(ctx context.Context, statement string) error {
	return t.conn.interruptible(ctx, func() error { return t.conn.exec(statement) })
}

// Prepare creates a table if the target lacks it, and checks that it can take the archived rows.
func (t *Target) Prepare(ctx context.Context, table *change.Table) (created bool, err error) {
	found, err := t.find(ctx, table.Name.Name)
	if err != nil {
		return false, err
	}
	created = len(found.Tables) == 0 && len(found.Uncaptured) == 0
	if created {
		if err := t.create(ctx, table); err != nil {
			return created, err
		}
		if found, err = t.find(ctx, table.Name.Name); err != nil {
			return created, err
		}
	}
	if len(found.Tables) == 0 {
		reason := change.ListUncaptured(found.Uncaptured)
		return created, problem.Newf("drop it, so that restore creates it", "the target's table %s", reason)
	}

	if err := t.matchColumns(table, &found.Tables[0]); err != nil {
		return created, err
	}
	return created, t.refuseTriggers(ctx, table.Name.Name)
}

func (t *Target) find(ctx context.Context, table string) (capture.TableList, error) {
	return t.server.Tables(ctx, table, func(name change.Name) bool { return name.Name == t.server.FoldName(table) })
}

func (t *Target) matchColumns(archived *change.Table, target *capture.Layout) error {
	table := archived.Name.Name
	for _, column := range archived.Columns {
		i := target.Position(column.Name)
		if i < 0 {
			const fix = "add it, or drop the table so that restore creates it as it was then"
			return problem.Newf(fix, "the target has no column %q", column.Name)
		}
		t.columns[table] = append(t.columns[table], target.Columns[i])
	}
	return nil
}

func (t *Target) refuseTriggers(ctx context.Context, table string) error {
	const query = "SELECT 1 FROM information_schema.TRIGGERS" +
		" WHERE EVENT_MANIPULATION = 'INSERT' AND EVENT_OBJECT_SCHEMA = DATABASE() AND EVENT_OBJECT_TABLE = "
	triggers, err := t.server.Query(ctx, query+literal("utf8mb3", []byte(table)))
	if len(triggers) > 0 {
		const fix = "drop them until the restore is done"
		return problem.Newf(fix, "the target has triggers, which the rows have already gone through")
	}
	return err
}

func (t *Target) create(ctx context.Context, table *change.Table) error {
	statement, err := createStatement(table)
	if err != nil {
		return err
	}
	if err := t.exec(ctx, statement); err != nil {
		return problem.New("create it yourself, for example from `mysqldump --no-data`", err)
	}
	t.created = append(t.created, Identifier(table.Name.Name))
	return nil
}

// typeSyntax matches a column's type and nothing more, so that a forged archive cannot inject SQL through one.
var typeSyntax = regexp.MustCompile(
	`^[a-z0-9]+(\((\d+(,\d+)?|('([^'\\]|\\.)*',?)+)\))?( unsigned)?( zerofill)?( CHARACTER SET \w+ COLLATE \w+)?$`,
)

// createStatement returns the CREATE TABLE of a plain table with a primary key. A generated column becomes an ordinary
// one, which takes the archived values.
func createStatement(table *change.Table) (string, error) {
	var definitions []string
	for _, column := range table.Columns {
		typeName := restoredType(column)
		if !typeSyntax.MatchString(typeName) {
			return "", problem.Newf("create the table yourself", "column %q has the type %.80q", column.Name, typeName)
		}
		nullability := " NULL"
		if column.NotNull {
			nullability = " NOT NULL"
		}
		definitions = append(definitions, Identifier(column.Name)+" "+typeName+nullability)
	}

	var key []string
	for _, id := range table.PrimaryKey {
		column := table.Columns[table.ColumnIndex(id)]
		part := Identifier(column.Name)
		// An index can hold only a prefix of a text or a blob.
		typeName, _, _ := strings.Cut(restoredType(column), " ")
		if strings.HasSuffix(typeName, "text") || strings.HasSuffix(typeName, "blob") {
			part += "(255)"
		}
		key = append(key, part)
	}
	if len(key) > 0 {
		definitions = append(definitions, "PRIMARY KEY ("+strings.Join(key, ", ")+")")
	}

	name := Identifier(table.Name.Name)
	return "CREATE TABLE " + name + " (" + strings.Join(definitions, ", ") + ") ENGINE = InnoDB", nil
}

// restoredType returns the source's type, unless that could not hold the archived values.
func restoredType(column change.Column) string {
	switch {
	case column.Mask != "":
		return "longtext CHARACTER SET ascii COLLATE ascii_bin"
	case strings.Contains(column.SourceType, "?"):
		// The source's catalog shows a ? for each four-byte character in the labels of an enum or a set.
		return "longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_bin"
	}
	return column.SourceType
}

// Commit makes the rows of all tables durable.
func (t *Target) Commit(ctx context.Context) error {
	err := t.exec(ctx, "COMMIT")
	// The tables stay even after an error: if only the answer was lost, the rows are there.
	t.created = nil
	return err
}

// Close disconnects. Unless Commit was called, it drops the tables that Prepare has created.
func (t *Target) Close() {
	t.conn.close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	if len(t.created) > 0 {
		// A failure leaves empty tables, which the next restore can use.
		_ = t.server.withConn(ctx, func(c *conn) error {
			return c.exec("SET lock_wait_timeout = 60", "DROP TABLE "+strings.Join(t.created, ", "))
		})
	}
	t.server.Close()
}
