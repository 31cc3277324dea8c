package query

// A field whose values do not fit its type in history has moved, as package parquet explains. Its views then read
// files that have the moved field: row files, and copies of the history files.

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/tables/viewsql"
	"github.com/waltrail/waltrail/tables/warehouse"
	"github.com/waltrail/waltrail/tables/warehouse/filename"
)

// findMoves works out a table's moves, once, and gives its fields in shown their types.
// It must be called before any of the table's views is written.
func (b *viewBuilder) findMoves(ctx context.Context, table int64) error {
	if _, known := b.moves[table]; known {
		return nil
	}
	moves, err := b.gauge.Moves(ctx, b.view, table)
	if err != nil {
		return err
	}
	b.moves[table] = moves
	b.shown = b.shown.WithMoves(table, b.movesInSQL(table))
	return nil
}

// movesInSQL returns a table's moves as readMoved gives them. Long integers are text there, which keeps them exact
// until a view's last step makes them numbers.
func (b *viewBuilder) movesInSQL(table int64) parquet.Moves {
	moves := maps.Clone(b.moves[table])
	for id, move := range moves {
		if move.Integers {
			move.Type.Kind = change.String
			moves[id] = move
		}
	}
	return moves
}

// readMoved is readFields for a table's files with moved fields. The fields must include _schema_id and _exact.
func (b *viewBuilder) readMoved(table int64, paths []string, fields []parquet.Field, moreOptions string) string {
	moves := b.moves[table]
	var stored []parquet.Field
	var replaced []string
	for _, field := range fields {
		stored = append(stored, moves.Field(field))
		if moves[field.ID].Integers {
			replaced = append(replaced, b.integerText(table, field)+" AS "+viewsql.Identifier(field.Name))
		}
	}
	files := readFields(paths, stored, moreOptions)
	if len(replaced) == 0 {
		return files
	}
	return fmt.Sprintf("(SELECT * REPLACE (%s) FROM %s)", strings.Join(replaced, ", "), files)
}

// integerText returns the expression for the source's text of a field of long integers, or for a list of those.
func (b *viewBuilder) integerText(table int64, field parquet.Field) string {
	name := viewsql.Identifier(field.Name)
	move := b.moves[table][field.ID]
	exact := fmt.Sprintf("map_extract(_exact, %s)[1]", b.sourceName(table, field.ID))
	switch {
	case move.Type.Kind == change.String:
		return name
	case move.Type.List:
		const format = `coalesce(CAST('[' || regexp_extract(%s, '\{(.*)\}', 1) || ']' AS VARCHAR[]), ` +
			`TRY_CAST(%s AS BIGINT[])::VARCHAR[])`
		return fmt.Sprintf(format, exact, name)
	}
	return fmt.Sprintf("coalesce(%s, TRY_CAST(%s AS BIGINT)::VARCHAR)", exact, name)
}

// sourceName returns the expression for the name that a field's column had when a row was written.
func (b *viewBuilder) sourceName(table int64, field int32) string {
	latest := b.view.Tables[table].Field(field).Source
	cases := ""
	for _, binding := range b.view.BindingsOf(table) {
		i := slices.Index(binding.FieldIDs, field)
		if i >= 0 && binding.Columns[i].Name != latest {
			cases += fmt.Sprintf(" WHEN %d THEN %s", binding.SchemaID, viewsql.Literal(binding.Columns[i].Name))
		}
	}
	if cases == "" {
		return viewsql.Literal(latest)
	}
	return fmt.Sprintf("CASE _schema_id%s ELSE %s END", cases, viewsql.Literal(latest))
}

// movedHistoryPaths returns the locations of copies of a table's history files that have the moved fields. It takes
// those that the warehouse has, and writes the others into the scratch folder.
func (b *viewBuilder) movedHistoryPaths(ctx context.Context, table int64) ([]string, error) {
	loaded, err := b.loadedCopies(ctx, table)
	if err != nil {
		return nil, err
	}
	var paths []string
	for _, file := range b.view.Files[table] {
		path, isLoaded := loaded[filename.CopySuffix(file, b.moves[table])]
		if !isLoaded {
			if path, err = b.writeCopy(ctx, file); err != nil {
				return nil, err
			}
		}
		paths = append(paths, path)
	}
	return paths, nil
}

// loadedCopies returns the locations of the files in a table's history table, by the ends of their names.
func (b *viewBuilder) loadedCopies(ctx context.Context, table int64) (map[string]string, error) {
	loaded, err := b.loadedTable(ctx, warehouse.History, table)
	if err != nil {
		return nil, unlessUnusable(err)
	}
	published, _ := loaded.Published()
	files, err := loaded.Files(ctx, published)
	paths := map[string]string{}
	for _, file := range files {
		paths[filename.Suffix(file.Key)] = b.archive.Location(file.Key)
	}
	return paths, unlessUnusable(err)
}

func (b *viewBuilder) writeCopy(ctx context.Context, file manifests.File) (path string, err error) {
	body, err := store.NewScratch()
	if err != nil {
		return "", err
	}
	defer body.Close()
	if err := b.view.WriteMoved(ctx, body, file, b.moves[file.Table]); err != nil {
		return "", err
	}
	key := "moved/" + rand.Text() + ".parquet"
	return b.scratch.Location(key), b.scratch.Create(ctx, key, body, nil)
}
