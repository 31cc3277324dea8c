package query

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/history"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
)

// definer writes the views that a query may need. A view costs requests, and an archive may have thousands of tables.
type definer struct {
	strings.Builder
	archive store.Store
	view    *history.View
	// words are those of the query. It is nil if every view is needed.
	words map[string]bool
	// checked means that files are hashed first. DuckDB notices a damaged page, but not a damaged footer.
	checked bool
}

var (
	word         = regexp.MustCompile(`\w+`)
	listsCatalog = regexp.MustCompile(`(?i)\b(show|information_schema|duckdb_\w+|query_table|pg_catalog)\b`)
)

func defineViews(ctx context.Context, archive store.Store, view *history.View, sql string) (string, error) {
	d := &definer{archive: archive, view: view}
	if sql != "" && !listsCatalog.MatchString(sql) {
		// On S3, hashing would mean downloading everything for any query.
		_, remote := archive.(*store.S3)
		d.words, d.checked = map[string]bool{}, !remote
		for _, w := range word.FindAllString(strings.ToLower(sql), -1) {
			d.words[w] = true
		}
	}
	if err := d.defineChanges(ctx); err != nil {
		return "", err
	}
	if d.words != nil && !d.words["schema_changes"] && !slices.ContainsFunc(slices.Collect(maps.Keys(d.words)), func(w string) bool { return strings.HasSuffix(w, "_history") }) {
		return d.String(), nil
	}
	if err := view.Complete(ctx); err != nil {
		return "", err
	}
	for _, id := range slices.Sorted(maps.Keys(view.Tables)) {
		if err := d.defineHistory(ctx, view.Tables[id]); err != nil {
			return "", err
		}
	}
	err := d.defineSchemaChanges(ctx)
	return d.String() + "CREATE SCHEMA IF NOT EXISTS public; SET search_path = 'main,public';\n", err
}

func (d *definer) needs(view string) bool { return d.words == nil || d.words[view] }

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
	fmt.Fprintf(d, "CREATE VIEW changes AS FROM read_parquet(%s, hive_partitioning = false);\n", pathList(paths))
	return nil
}

// wholeTransactions returns a table expression for a table's history, without a transaction that is not all there yet.
func (d *definer) wholeTransactions(ctx context.Context, table int64, columns []column) (string, error) {
	var paths []string
	for _, file := range d.view.Files[table] {
		holder := d.view.StoreOf(file)
		if d.checked {
			if hash, _, err := store.HashObject(ctx, holder, file.Key); err != nil {
				return "", store.Required(file.Key, err)
			} else if hash != file.SHA256 {
				return "", store.Damaged(file.Key, store.ErrAltered)
			}
		}
		paths = append(paths, holder.Location(file.Key))
	}
	return fmt.Sprintf("(FROM %s WHERE _seq <= %d)", readHistory(paths, columns), d.view.Head.CompleteSeq), nil
}

func (d *definer) defineHistory(ctx context.Context, table *manifests.Table) error {
	name := table.Name.Name + "_history"
	if !d.needs(name) {
		return nil
	}
	var columns []column
	var selected []string
	for _, field := range table.Fields {
		columns, selected = append(columns, column{field.ID, field.Name, typeName(field.Type)}), append(selected, showField(field.Field))
	}
	for _, c := range systemColumns {
		columns, selected = append(columns, c), append(selected, c.name)
	}
	rows, err := d.wholeTransactions(ctx, table.ID, columns)
	fmt.Fprintf(d, "CREATE SCHEMA IF NOT EXISTS memory.%s; CREATE VIEW memory.%[1]s.%s AS SELECT %s FROM %s;\n",
		identifier(table.Name.Schema), identifier(name), strings.Join(selected, ", "), rows)
	return err
}

// showField turns the stored stand-in for a timestamptz's infinity into DuckDB's own. Dates and timestamps are stored as that already.
func showField(field parquet.Field) string {
	name := identifier(field.Name)
	infinite := func(value string) string {
		return fmt.Sprintf("CASE epoch_us(%s) WHEN %d THEN 'infinity'::TIMESTAMPTZ WHEN -%[2]d THEN '-infinity'::TIMESTAMPTZ ELSE %[1]s END", value, parquet.InstantInfinity)
	}
	switch {
	case field.Type.Kind != change.TimestampTZ:
		return name
	case field.Type.List:
		return fmt.Sprintf("[%s FOR _seq IN %s] AS %[2]s", infinite("_seq"), name)
	}
	return infinite(name) + " AS " + name
}

func (d *definer) defineSchemaChanges(ctx context.Context) error {
	if !d.needs("schema_changes") {
		return nil
	}
	names := []string{"(NULL::BIGINT, NULL::VARCHAR, NULL::VARCHAR)"}
	for _, id := range slices.Sorted(maps.Keys(d.view.Descriptions)) {
		shown := d.view.Descriptions[id].Shown()
		names = append(names, fmt.Sprintf("(%d, %s, %s)", id, literal(shown.Schema), literal(shown.Name.Name)))
	}
	events, err := d.wholeTransactions(ctx, parquet.EventsTable, append(slices.Clip(systemColumns), column{23, "_details", textMap}))
	fmt.Fprintf(d, `CREATE VIEW schema_changes AS SELECT _seq AS seq, _commit_time AS commit_time, schema_name, table_name, _source['partition'] AS partition,
		_details['what'] AS what, _details['ddl'] AS ddl, _details['stale'] AS stale, _details['since_time']::TIMESTAMPTZ AS since, _lsn AS lsn, _tx_id AS tx_id, _table_id AS table_id
		FROM %s LEFT JOIN (VALUES %s) names(id, schema_name, table_name) ON id = _schema_id WHERE _op IN ('s', 'g');`+"\n", events, strings.Join(names, ", "))
	return err
}
