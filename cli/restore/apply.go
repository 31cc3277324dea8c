package restore

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/waltrail/waltrail/cli/rowsql"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/tables/state"
)

// errMisfit means that a table's changes cannot be applied one by one.
var errMisfit = errors.New("the table must be filled afresh")

// So many statements, or bytes of values, go to the server at once.
const batchStatements, batchBytes = 2000, 8 << 20

// extensionOperators lets a key of an extension's type be compared.
const extensionOperators = `SELECT set_config('search_path', string_agg(DISTINCT extnamespace::regnamespace::text, ', '), true) FROM pg_extension`

type applier struct {
	*restorer
	target  *target
	readers map[int64]*state.Reader
	parts   map[int64]*state.Part

	batch *pgconn.Batch
	// needed says of each statement in the batch whether it must find a row.
	needed     []bool
	size       int
	parameters [][]byte
}

// applyChanges brings a table from a place to the cut, and returns the number of its changes.
func (r *restorer) applyChanges(ctx context.Context, table state.Table, from place) (count int64, err error) {
	a := &applier{
		restorer: r,
		readers:  map[int64]*state.Reader{},
		parts:    map[int64]*state.Part{},
		batch:    &pgconn.Batch{},
	}
	for _, part := range table.Parts {
		a.parts[part.ID] = part
		a.readers[part.ID] = state.NewReader(r.view.Descriptions.Describe, table.Table, part.Table)
	}
	err = r.view.Scan(ctx, table.ID, from.Seq+1, r.cut.Seq, func(c *change.Change) error {
		if c.CopyID != 0 || a.parts[c.Table.ID] == nil {
			return nil
		}
		count++
		if a.target == nil {
			if err := a.begin(ctx, table, from); err != nil {
				return err
			}
		}
		return a.apply(ctx, c)
	})
	if err == nil {
		err = a.flush(ctx)
	}
	if count > 0 && (err == nil || errors.Is(err, errMisfit)) {
		if _, err := r.tx.Exec(ctx, "SET LOCAL search_path = pg_catalog"); err != nil {
			return 0, err
		}
	}
	return count, err
}

func (a *applier) begin(ctx context.Context, table state.Table, from place) (err error) {
	if a.target, err = a.prepare(ctx, table); err != nil {
		return err
	}
	if a.target.oid != from.Target {
		return errMisfit
	}
	_, err = a.tx.Exec(ctx, extensionOperators)
	return err
}

func (a *applier) apply(ctx context.Context, c *change.Change) error {
	t := a.target
	part := a.parts[c.Table.ID]
	// A partition's key need not be unique in the whole table.
	ambiguous := c.Op != change.Insert && part.Apply == change.Keyed && t.Partitioned &&
		(len(t.PrimaryKey) == 0 || !slices.Equal(t.PrimaryKey, part.Key))
	if c.Op == change.Truncate || ambiguous || !state.SameKeys(c.Table, part.Table) {
		return errMisfit
	}
	project := func(image change.Row) change.Row {
		return slices.Clone(a.readers[part.ID].Project(c.Table.SchemaID, image))
	}
	old := project(c.Before)
	row := project(c.After)
	if len(c.Before) == 0 {
		old = slices.Clone(row)
	}
	stays := c.Op != change.Delete && t.matcher.Takes(row)
	if c.Op != change.Delete && !t.matcher.Decides(row) {
		return errMisfit
	}
	if err := errors.Join(t.reveal(old), t.reveal(row)); err != nil {
		return err
	}
	keyed := *t.Table.Table
	keyed.Apply = part.Apply
	keyed.Key = part.Key
	sql := rowsql.Table{Table: &keyed, Value: a.parameter}
	if stays && slices.ContainsFunc(t.positions, func(i int) bool { return row[i].Presence == change.Absent }) {
		if c.Op == change.Insert {
			return errMisfit
		}
		return a.queue(ctx, sql.Replace(sql.Where(old, nil), row, t.positions), true)
	}
	if c.Op != change.Insert {
		if err := a.queue(ctx, sql.Delete(sql.Where(old, nil)), len(t.matcher) == 0); err != nil {
			return err
		}
	}
	if !stays {
		return nil
	}
	return a.queue(ctx, sql.Insert(row, t.positions), true)
}

func (a *applier) parameter(value change.Value) string {
	var text []byte
	if value.Presence == change.Present {
		text = append([]byte{}, value.Text...)
	}
	a.parameters = append(a.parameters, text)
	a.size += len(text)
	return fmt.Sprint("$", len(a.parameters))
}

// queue takes the parameters that were made for the statement.
func (a *applier) queue(ctx context.Context, sql string, needsRow bool) error {
	// A table with no key has a statement for each pattern of NULLs, so those are not kept.
	if a.target.Apply == change.Keyed {
		prepared, err := a.tx.Prepare(ctx, sql, sql)
		if err != nil {
			return err
		}
		a.batch.ExecPrepared(prepared.Name, a.parameters, nil, nil)
	} else {
		a.batch.ExecParams(sql, a.parameters, nil, nil, nil)
	}
	a.needed = append(a.needed, needsRow)
	a.parameters = nil
	if len(a.needed) < batchStatements && a.size < batchBytes {
		return nil
	}
	return a.flush(ctx)
}

func (a *applier) flush(ctx context.Context) error {
	if len(a.needed) == 0 {
		return nil
	}
	results, err := a.tx.Conn().PgConn().ExecBatch(ctx, a.batch).ReadAll()
	for i := 0; err == nil && i < len(results); i++ {
		if a.needed[i] && results[i].CommandTag.RowsAffected() != 1 {
			err = errMisfit
		}
	}
	a.batch = &pgconn.Batch{}
	a.needed = nil
	a.size = 0
	return err
}
