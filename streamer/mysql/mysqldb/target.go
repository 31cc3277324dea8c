package mysqldb

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/streamer/capture"
)

// statementBytes is far below any max_allowed_packet. A larger row goes alone.
const statementBytes = 512 << 10

// Target fills empty tables in one transaction. It reads each back, since MySQL rounds and cuts values even in strict mode.
type Target struct {
	server  *Server
	conn    *conn
	force   bool
	created []string
	// columns has, by table, the target's column for each archived one. It has no name if the target computes it.
	columns map[string][]change.Column
}

// OpenTarget connects. With force, values may change on their way in.
func OpenTarget(ctx context.Context, url string, force bool) (*Target, error) {
	at, err := ParseAddress(url)
	if err != nil {
		return nil, err
	}
	t := &Target{force: force, columns: map[string][]change.Column{}}
	if t.server, err = Open(ctx, at); err == nil {
		t.conn, err = t.server.take(ctx)
	}
	return t, err
}

// Dialect implements restore.Loader, as do the methods below.
func (t *Target) Dialect() change.Dialect { return change.MySQL }

func (t *Target) run(ctx context.Context, statement string) error {
	return t.conn.during(ctx, func() error { return t.conn.run(statement) })
}

func (t *Target) Prepare(ctx context.Context, table *change.Table) (created bool, err error) {
	find := func() (capture.Catalog, error) {
		return t.server.Tables(
			ctx,
			table.Name.Name,
			func(name change.Name) bool { return name.Name == t.server.Fold(table.Name.Name) },
		)
	}
	found, err := find()
	if created = err == nil && len(found.Tables)+len(found.Uncaptured) == 0; created {
		if err = t.create(ctx, table); err == nil {
			found, err = find()
		}
	}
	if err != nil {
		return created, err
	}
	if len(found.Tables) == 0 {
		return created, problem.Newf(
			"drop it, so that restore creates it",
			"the target's table %s",
			strings.Join(found.Uncaptured, ""),
		)
	}
	for _, archived := range table.Columns {
		i := found.Tables[0].Position(archived.Name)
		if i < 0 {
			return created, problem.Newf(
				"add it, or drop the table so that restore creates it as it was then",
				"the target has no column %q",
				archived.Name,
			)
		}
		column := found.Tables[0].Columns[i]
		if column.Generated != "" {
			column.Name = ""
		}
		t.columns[table.Name.Name] = append(t.columns[table.Name.Name], column)
	}
	triggers, err := t.server.Texts(
		ctx,
		"SELECT 1 FROM information_schema.TRIGGERS WHERE EVENT_MANIPULATION = 'INSERT' AND EVENT_OBJECT_SCHEMA = DATABASE() AND EVENT_OBJECT_TABLE = "+literal(
			"utf8mb3",
			[]byte(table.Name.Name),
		),
	)
	if len(triggers) > 0 {
		err = problem.Newf(
			"drop them until the restore is done",
			"the target has triggers, which the rows have already gone through",
		)
	}
	return created, err
}

// typeSyntax admits nothing but a type into a statement.
var typeSyntax = regexp.MustCompile(
	`^[a-z0-9]+(\((\d+(,\d+)?|('([^'\\]|\\.)*',?)+)\))?( unsigned)?( zerofill)?( CHARACTER SET \w+ COLLATE \w+)?$`,
)

// create makes a plain table, in which a generated column has its archived values.
func (t *Target) create(ctx context.Context, table *change.Table) error {
	var definitions, key []string
	for _, column := range table.Columns {
		typeName := column.SourceType
		if column.Mask != "" {
			typeName = "longtext CHARACTER SET ascii COLLATE ascii_bin"
		} else if strings.Contains(typeName, "?") {
			// The catalog shows that for a label's characters of four bytes.
			typeName = "longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_bin"
		}
		if !typeSyntax.MatchString(typeName) {
			return problem.Newf("create the table yourself", "column %q has the type %.80q", column.Name, typeName)
		}
		definitions = append(
			definitions,
			Identifier(column.Name)+" "+typeName+map[bool]string{true: " NOT NULL", false: " NULL"}[column.NotNull],
		)
	}
	for _, id := range table.PrimaryKey {
		column := table.Columns[table.Position(id)]
		name, _, _ := strings.Cut(column.SourceType, " ")
		key = append(key, Identifier(column.Name))
		if column.Mask != "" || strings.Contains(column.SourceType, "?") || strings.HasSuffix(name, "text") ||
			strings.HasSuffix(name, "blob") {
			key[len(key)-1] += "(255)"
		}
	}
	if len(key) > 0 {
		definitions = append(definitions, "PRIMARY KEY ("+strings.Join(key, ", ")+")")
	}
	if err := t.run(
		ctx,
		"CREATE TABLE "+Identifier(table.Name.Name)+" ("+strings.Join(definitions, ", ")+") ENGINE = InnoDB",
	); err != nil {
		return problem.New("create it yourself, for example from `mysqldump --no-data`", err)
	}
	t.created = append(t.created, Identifier(table.Name.Name))
	return nil
}

var paddedNumber = regexp.MustCompile(`(\.\d+?)0+([,\]}]|$)`)

// digest sums rows in any order.
type digest struct {
	columns   []change.Column
	rows, sum uint64
}

func (d *digest) add(row change.Row) error {
	for i, column := range d.columns {
		// No text makes a decimal in JSON, so 1.50 comes back as 1.5.
		if column.BaseType == "json" && row[i].Presence == change.Present {
			row[i].Text = paddedNumber.ReplaceAll(row[i].Text, []byte("$1$2"))
		}
	}
	hash := sha256.Sum256(change.AppendRow(nil, row))
	d.rows++
	d.sum = d.sum + binary.BigEndian.Uint64(hash[:])
	return nil
}

func (t *Target) Fill(ctx context.Context, table *change.Table, rows func(visit func(change.Row) error) error) error {
	name := Identifier(table.Name.Name)
	// Tables load in no useful order for foreign keys.
	if err := t.run(ctx, "SET autocommit = 0, foreign_key_checks = 0"); err != nil {
		return err
	}
	if occupied, err := t.conn.text("SELECT 1 FROM " + name + " LIMIT 1 FOR UPDATE"); err != nil || occupied != "" {
		return cmp.Or(
			err,
			problem.Newf(
				"restore into an empty database, empty the table first, or choose other tables with --table",
				"it is not empty in the target",
			),
		)
	}
	var columns []change.Column
	var positions []int
	var codecs []Codec
	var names []string
	for i, column := range t.columns[table.Name.Name] {
		if column.Name != "" {
			columns, positions, names = append(
				columns,
				column,
			), append(
				positions,
				i,
			), append(
				names,
				Identifier(column.Name),
			)
			codecs = append(codecs, Codec{Charset: t.server.charsetOf(table.Columns[i])})
		}
	}
	sent := digest{columns: columns}
	stored := digest{columns: columns}
	var tuples []byte
	flush := func() error {
		if len(tuples) == 0 {
			return nil
		}
		defer func() { tuples = tuples[:0] }()
		return withoutValues(
			t.run(ctx, "INSERT INTO "+name+" ("+strings.Join(names, ", ")+") VALUES "+string(tuples[1:])),
		)
	}
	values := make(change.Row, len(columns))
	literals := make([]string, len(columns))
	err := rows(func(row change.Row) error {
		for i, position := range positions {
			values[i] = (change.Value{Presence: change.Null})
			literals[i] = "NULL"
			if row[position].Presence == change.Present {
				values[i], literals[i] = row[position], codecs[i].literal(
					table.Columns[position].Type.Kind,
					row[position].Text,
				)
			}
		}
		if tuples = fmt.Appendf(tuples, ",(%s)", strings.Join(literals, ",")); len(tuples) < statementBytes {
			return sent.add(values)
		}
		return cmp.Or(sent.add(values), flush())
	})
	if err == nil {
		err = flush()
	}
	if err != nil || t.force {
		return err
	}
	err = t.conn.during(
		ctx,
		func() error { return t.server.scan(ctx, t.conn, table.Name.Name, columns, "TRUE", stored.add) },
	)
	if err == nil && (sent.rows != stored.rows || sent.sum != stored.sum) {
		return problem.Newf(
			"give its columns the types that they had, or drop it so that restore creates it, or accept that with --force",
			"the target has rounded, cut or changed some values",
		)
	}
	return err
}

// withoutValues drops a server's message, which quotes rows.
func withoutValues(err error) error {
	if code := Code(err); code != 0 {
		return problem.Newf(
			"`perror` explains the number; check the table's constraints and max_allowed_packet",
			"the target refuses a row with error %d",
			code,
		)
	}
	return err
}

func (t *Target) Commit(ctx context.Context) error {
	err := t.run(ctx, "COMMIT")
	// After a lost answer the rows may be there.
	t.created = nil
	return err
}

// Close drops the tables that it has created, unless it has committed.
func (t *Target) Close() {
	t.conn.close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	if len(t.created) > 0 {
		// A failure leaves empty tables, which the next restore takes.
		_ = t.server.with(ctx, func(c *conn) error {
			return c.run("SET lock_wait_timeout = 60", "DROP TABLE "+strings.Join(t.created, ", "))
		})
	}
	t.server.Close()
}
