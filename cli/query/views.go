package query

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/tables/history"
	"github.com/waltrail/waltrail/tables/state"
	"github.com/waltrail/waltrail/tables/viewsql"
	"github.com/waltrail/waltrail/tables/warehouse"
)

// definer writes the views that a query may need. A view costs requests, and an archive may have thousands of tables.
type definer struct {
	strings.Builder
	Options
	archive, scratch store.Store
	view             *history.View
	warehouse        *warehouse.Warehouse
	cut              state.Cut
	// words are those of the query. It is nil if every view is needed.
	words map[string]bool
	// checked means that files are hashed first. DuckDB notices a damaged page, but not a damaged footer.
	checked bool
}

var (
	word         = regexp.MustCompile(`\w+`)
	listsCatalog = regexp.MustCompile(`(?i)\b(show|information_schema|duckdb_\w+|query_table|pg_catalog)\b`)
)

// defineViews returns SQL for views over an archive. What has to be worked out for them goes into folder.
func defineViews(ctx context.Context, archive store.Store, folder string, options Options) (_ string, err error) {
	d := &definer{Options: options, archive: archive}
	if d.scratch, err = store.Open(ctx, folder); err != nil {
		return "", err
	}
	if d.view, err = history.OpenView(ctx, archive); err != nil {
		return "", err
	}
	if d.SQL != "" && !listsCatalog.MatchString(d.SQL) {
		// On S3, hashing would mean downloading everything for any query.
		_, remote := archive.Bucket()
		d.words = map[string]bool{}
		d.checked = !remote
		for _, w := range word.FindAllString(strings.ToLower(d.SQL), -1) {
			d.words[w] = true
		}
	}
	if err := d.view.Complete(ctx, d.scratch); err != nil {
		return "", err
	}
	if d.cut, err = state.FindCut(ctx, d.view, d.At); err != nil {
		return "", err
	}
	planned := map[int64]state.Table{}
	for _, table := range state.Plan(d.view.Catalog, d.cut) {
		planned[table.ID] = table
	}
	for _, id := range slices.Sorted(maps.Keys(d.view.Tables)) {
		if err := d.defineTable(ctx, d.view.Tables[id], planned[id]); err != nil {
			return "", err
		}
	}
	if err := d.defineSchemaChanges(ctx); err != nil {
		return "", err
	}
	err = d.defineChanges(ctx)
	return d.String() + "CREATE SCHEMA IF NOT EXISTS public;\nSET search_path = 'main,public';\n", err
}

func (d *definer) needs(view string) bool { return d.words == nil || d.words[view] }

// ownSchema has the views that are about the archive as a whole.
const ownSchema = ""

func (d *definer) define(schema, name, sql string) {
	// DuckDB has a use of its own for these names.
	if slices.Contains([]string{"main", "memory", "temp", "system"}, schema) {
		schema += "_"
	}
	fmt.Fprintf(
		d,
		"CREATE SCHEMA IF NOT EXISTS %s;\nCREATE OR REPLACE VIEW %[1]s.%s AS %s;\n",
		identifier(cmp.Or(schema, "main")),
		identifier(name),
		sql,
	)
}

// refuse defines a view that fails with a message, so that only the queries that use it do.
// Every column fails too, or DuckDB could answer a filter without looking.
func (d *definer) refuse(schema, name string, fields []parquet.Field, cause error) {
	failure := "error(" + literal("waltrail: "+cause.Error()) + ")"
	var columns []string
	for _, f := range fields {
		columns = append(
			columns,
			fmt.Sprintf(
				"CASE WHEN %s THEN NULL::%s END AS %s",
				failure,
				viewsql.DuckDB.TypeName(f.Type),
				identifier(f.Name),
			),
		)
	}
	d.define(schema, name, fmt.Sprintf("SELECT %s WHERE %s", strings.Join(columns, ", "), failure))
}

func (d *definer) defineChanges(ctx context.Context) error {
	if !d.needs("changes") || d.view.Newest == 0 {
		return nil
	}
	// A list rather than a pattern makes a missing batch an error, and leaves out expired ones that are not deleted yet.
	var paths []string
	for number := d.view.Floor; number <= d.view.Newest; number++ {
		if d.checked {
			if _, err := parquet.ReadBatch(ctx, d.archive, number); err != nil {
				return err
			}
		}
		paths = append(paths, d.archive.Location(store.Batches.Key(number)))
	}
	sql := fmt.Sprintf("FROM read_parquet(%s, hive_partitioning = false)", pathList(paths))
	if !d.At.IsZero() {
		sql += fmt.Sprintf(" WHERE seq <= %d", d.cut.Seq)
	}
	d.define(ownSchema, "changes", sql)
	return nil
}

func (d *definer) defineTable(ctx context.Context, table *manifests.Table, planned state.Table) error {
	name := table.Name
	if planned.Table != nil && d.needs(name.Name) {
		if err := d.defineCurrent(ctx, table, planned); err != nil {
			return fmt.Errorf("work out table %s: %w", table.Source, err)
		}
	}
	if !d.needs(name.Name+"_history") && !d.needs(name.Name+"_versions") {
		return nil
	}
	var paths []string
	for _, file := range d.view.Files[table.ID] {
		holder := d.view.StoreOf(file)
		if d.checked {
			if hash, _, err := store.HashObject(ctx, holder, file.Key); err != nil {
				return store.Required(file.Key, err)
			} else if hash != file.SHA256 {
				return store.Damaged(file.Key, store.ErrAltered)
			}
		}
		paths = append(paths, holder.Location(file.Key))
	}
	fields := append(plainFields(table.Fields), parquet.HistoryFields()...)
	rows := readTyped(paths, fields, "")
	d.define(
		name.Schema,
		name.Name+"_history",
		fmt.Sprintf("SELECT %s FROM %s WHERE _seq <= %d", show(fields), rows, d.cut.Seq),
	)
	if planned.Table != nil && d.needs(name.Name+"_versions") {
		// The rows of the copy that a moment builds on may lie behind it.
		d.defineVersions(name, planned, fmt.Sprintf("(FROM %s WHERE _seq <= %d OR _op = 'r')", rows, d.cut.Seq))
	}
	return nil
}

func (d *definer) defineVersions(name change.Name, planned state.Table, history string) {
	view, err := viewsql.Source{
		Catalog: d.view.Catalog,
		Table:   planned,
		Dialect: viewsql.DuckDB,
		History: history,
	}.Versions()
	if err != nil {
		d.refuse(
			name.Schema,
			name.Name+"_versions",
			view.Columns,
			fmt.Errorf("%s: %w; use %s_history", planned.Name, err, name.Name),
		)
		return
	}
	d.define(name.Schema, name.Name+"_versions", fmt.Sprintf("SELECT %s FROM (%s)", show(view.Columns), view.SQL))
}

func plainFields(fields []manifests.Field) (plain []parquet.Field) {
	for _, field := range fields {
		plain = append(plain, field.Field)
	}
	return plain
}

func (d *definer) defineSchemaChanges(ctx context.Context) error {
	const name = "schema_changes"
	if !d.needs(name) {
		return nil
	}
	file, err := store.NewScratch()
	if err != nil {
		return err
	}
	defer file.Close()
	if err := d.view.WriteSchemaLog(ctx, file, d.cut.Seq); err != nil {
		return err
	}
	d.define(
		ownSchema,
		name,
		"FROM "+readTyped([]string{d.scratch.Location(name + ".parquet")}, history.SchemaLogFields(), ""),
	)
	return d.scratch.Create(ctx, name+".parquet", file, nil)
}
