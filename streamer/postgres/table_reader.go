package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/connect/pgconnect"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/streamer"
)

// pagesPerRange is how much of a table is read under one lock.
const pagesPerRange = 512

// tableSize has the pages of a table's heap, and its bytes with the TOAST values.
type tableSize struct{ pages, bytes int64 }

// ranges returns how many runs of pages the table is read in.
func (s tableSize) ranges() int64 { return max(1, (s.pages+pagesPerRange-1)/pagesPerRange) }

// pageRange returns the condition for the index-th run of pages. The last has no end, so the size may be an estimate.
func (s tableSize) pageRange(index int64) string {
	where := fmt.Sprintf("WHERE ctid >= '(%d,0)'", index*pagesPerRange)
	if index+1 < s.ranges() {
		where += fmt.Sprintf(" AND ctid < '(%d,0)'", (index+1)*pagesPerRange)
	}
	return where
}

// measure returns the tables' sizes. It waits for no lock: a locked table's size comes from its statistics.
func (s *server) measure(ctx context.Context, oids []uint32) (map[uint32]tableSize, error) {
	const query = `
		SELECT oid, coalesce(CASE WHEN free THEN pg_relation_size(oid) / block END, relpages),
			coalesce(
				CASE WHEN free THEN pg_relation_size(oid) + coalesce(pg_relation_size(nullif(reltoastrelid, 0)), 0) END,
				relpages * block)
		FROM pg_class, CAST(current_setting('block_size') AS int8) block,
			LATERAL (SELECT oid NOT IN (
				SELECT relation FROM pg_locks WHERE mode = 'AccessExclusiveLock' AND relation IS NOT NULL)) is_(free)
		WHERE oid = ANY ($1)`
	rows, _ := s.pool.Query(ctx, query, oids) // ForEachRow returns its error
	var oid uint32
	var size tableSize
	sizes := map[uint32]tableSize{}
	_, err := pgx.ForEachRow(rows, []any{&oid, &size.pages, &size.bytes}, func() error {
		sizes[oid] = size
		return nil
	})
	return sizes, err
}

// tableReader reads a table on one of a snapshot's connections.
type tableReader struct {
	*Source
	conn  *rowConn
	facts *tableFacts
	table *change.Table
	// columns are those that are read, and positions their indexes in the table schema.
	columns   []columnFacts
	positions []int
}

// newTableReader returns a reader of the stored columns that the table schema has, and does not omit.
func (s *Source) newTableReader(conn *rowConn, facts *tableFacts, table *change.Table) *tableReader {
	r := &tableReader{Source: s, conn: conn, facts: facts, table: table}
	for i, position := range positionsOf(table, facts.Columns) {
		column := facts.Columns[i]
		omitted := slices.ContainsFunc(table.Omitted, func(o change.Omitted) bool { return o.Name == column.Name })
		if !column.Virtual && position >= 0 && !omitted {
			r.columns = append(r.columns, column)
			r.positions = append(r.positions, position)
		}
	}
	return r
}

// arrange puts the values of the reader's columns into a row of the table schema.
func (r *tableReader) arrange(row change.Row, values [][]byte) {
	for i, value := range values {
		row[r.positions[i]] = change.Text(value)
		if value == nil {
			row[r.positions[i]].Presence = change.Null
		}
	}
}

// locked runs an action under the table's lock.
// A failure that concerns only the table is returned as failed; err means that the snapshot is lost.
func (r *tableReader) locked(ctx context.Context, action func() error) (failed, err error) {
	failed = r.lock(ctx)
	if failed == nil {
		failed = action()
	}
	// This frees the table's lock, and keeps the snapshot.
	if _, err := r.conn.Exec(ctx, "ROLLBACK TO unlocked"); err != nil {
		return nil, errors.Join(failed, err)
	}
	return r.explainRead(failed), nil
}

// lock locks the table, and checks that its name and file are still the snapshot's. A table that was rewritten since
// would look empty. Locking before the snapshot instead would hang the application.
func (r *tableReader) lock(ctx context.Context) error {
	const statements = "SET LOCAL enable_sort = off; LOCK TABLE ONLY %s IN ACCESS SHARE MODE; " +
		"SELECT WHERE %s::regclass::oid = %d AND pg_relation_filenode(%[3]d) = %d"
	name := pgconnect.Table(r.facts.Name)
	query := fmt.Sprintf(statements, name, pgconnect.Literal(name), r.facts.OID, r.facts.Filenode)
	results, err := r.conn.PgConn().Exec(ctx, query).ReadAll()
	if err != nil {
		return err
	}
	if check := results[len(results)-1]; len(check.Rows) == 0 {
		return streamer.ErrOutdated
	}
	return nil
}

// explainRead tells the failures that a new snapshot will cure from those that need the user. No value is quoted.
func (r *tableReader) explainRead(err error) error {
	switch code := pgconnect.Code(err); code {
	case pgerrcode.InsufficientPrivilege:
		return problem.Newf(readFix, "role %q cannot read all of it: %w", r.config.User, err)
	case pgerrcode.UntranslatableCharacter, pgerrcode.CharacterNotInRepertoire:
		return problem.Newf("correct the row, or leave the table out with --exclude",
			"a value has no UTF-8 form (%s)", code)
	case pgerrcode.ProgramLimitExceeded, pgerrcode.InternalError, pgerrcode.DataCorrupted:
		const fix = "correct the row (PostgreSQL sends at most 1 GB of text for one), " +
			"or leave the table out with --exclude"
		return problem.New(fix, err)
	case pgerrcode.UndefinedTable, pgerrcode.UndefinedColumn, pgerrcode.InvalidSchemaName, pgerrcode.LockNotAvailable:
		if r.hasGarbledName() {
			return problem.Newf("rename it, or leave the table out with --exclude", "a name in it is not UTF-8")
		}
		return streamer.ErrOutdated
	case pgerrcode.InvalidTextRepresentation,
		pgerrcode.NumericValueOutOfRange,
		pgerrcode.InvalidDatetimeFormat,
		pgerrcode.DatetimeFieldOverflow:
		// The server's message would quote the key.
		return errBadKey
	}
	return err
}

// hasGarbledName reports whether the table's name or a column's lost bytes on its way through JSON.
func (r *tableReader) hasGarbledName() bool {
	garbled := func(name string) bool { return strings.ContainsRune(name, utf8.RuneError) }
	return garbled(r.facts.Name.String()) ||
		slices.ContainsFunc(r.facts.Columns, func(c columnFacts) bool { return garbled(c.Name) })
}

var errBadKey = errors.New("a key does not fit its column")

func columnList(columns []columnFacts) string {
	var names []string
	for _, column := range columns {
		names = append(names, pgconnect.Identifier(column.Name))
	}
	return strings.Join(names, ", ")
}

// read visits some columns of the rows that a clause selects. The values are valid only during the visit.
func (r *tableReader) read(
	ctx context.Context,
	columns []columnFacts,
	clause string,
	params [][]byte,
	visit func(values [][]byte) error,
) error {
	// The connection's other queries read the catalog, and need their rows whole.
	r.conn.diverter.kind.Store(dataRowType)
	defer r.conn.diverter.kind.Store(0)

	query := fmt.Sprintf("SELECT %s FROM %s %s", columnList(columns), r.facts.rowSource(), clause)
	result := r.conn.PgConn().ExecParams(ctx, query, params, nil, nil, nil)
	err := r.visitRows(ctx, result, columns, visit)
	if ctx.Err() != nil {
		// Reading the rest would keep the lock from whoever waits for it.
		_ = r.conn.PgConn().Conn().Close()
	}
	_, closeErr := result.Close()
	if err != nil {
		return err
	}
	return closeErr
}

func (r *tableReader) visitRows(
	ctx context.Context,
	result *pgconn.ResultReader,
	columns []columnFacts,
	visit func([][]byte) error,
) error {
	// The query reads today's catalog, in which a name may stand for another column.
	sameColumn := func(field pgconn.FieldDescription, c columnFacts) bool {
		return int32(field.TableAttributeNumber) == c.Num
	}
	for first := true; result.NextRow(); first = false {
		if first && !slices.EqualFunc(result.FieldDescriptions(), columns, sameColumn) {
			return streamer.ErrOutdated
		}
		var err error
		if r.conn.diverter.diverted != nil {
			err = r.visitLargeRow(ctx, columns, visit)
		} else {
			err = r.visitSmallRow(columns, result.Values(), visit)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
