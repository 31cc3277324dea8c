package mysqldb

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/streamer/capture"
	"github.com/waltrail/waltrail/streamer/mysql/mysqlddl"
)

// Tables describes the database's tables that are wanted, or only the one with a name.
func (s *Server) Tables(
	ctx context.Context,
	only string,
	wanted func(change.Name) bool,
) (catalog capture.Catalog, err error) {
	r := catalogReader{
		Server:    s,
		tables:    map[string]*capture.Layout{},
		refused:   map[string]string{},
		primary:   map[string][]string{},
		unordered: map[change.Name]bool{},
	}
	if only != "" {
		r.only = " AND TABLE_NAME = " + literal("utf8mb3", []byte(only))
	}
	if err := s.with(ctx, func(c *conn) error { r.conn = c; return r.read(wanted) }); err != nil {
		return catalog, fmt.Errorf("read the catalog: %w", err)
	}
	for _, name := range slices.Sorted(maps.Keys(r.tables)) {
		if t := r.tables[name]; r.refused[name] != "" {
			catalog.Uncaptured = append(catalog.Uncaptured, t.Name.String()+" "+r.refused[name])
		} else if len(t.Columns) > 0 {
			catalog.Tables = append(catalog.Tables, *t)
		}
	}
	if only == "" {
		s.lock.Lock()
		defer s.lock.Unlock()
		s.unordered = r.unordered
	}
	return catalog, nil
}

type catalogReader struct {
	*Server
	conn      *conn
	only      string
	tables    map[string]*capture.Layout
	refused   map[string]string
	primary   map[string][]string
	unordered map[change.Name]bool
}

// each visits the rows of a view that are about wanted tables.
func (r *catalogReader) each(columns, view, more string, visit func(*capture.Layout, []string)) error {
	rows, err := r.conn.texts(
		"SELECT TABLE_NAME, " + columns + " FROM information_schema." + view + " = DATABASE()" + r.only + more,
	)
	for _, row := range rows {
		if t := r.tables[r.Fold(row[0])]; t != nil {
			visit(t, row[1:])
		}
	}
	return err
}

func (r *catalogReader) read(wanted func(change.Name) bool) error {
	kinds := "'BASE TABLE', 'SYSTEM VERSIONED'"
	if r.only != "" {
		// MariaDB logs a sequence's progress as rows, so one may be asked for by name.
		kinds += ", 'SEQUENCE'"
	}
	rows, err := r.conn.texts(
		"SELECT TABLE_NAME, TABLE_TYPE, ENGINE, DATA_LENGTH FROM information_schema.TABLES WHERE TABLE_TYPE IN (" + kinds + ") AND TABLE_SCHEMA = DATABASE()" + r.only,
	)
	for _, row := range rows {
		t := &capture.Layout{Name: change.Name{Schema: r.Database, Name: r.Fold(row[0])}, FullBefore: true}
		t.Bytes, _ = strconv.ParseInt(row[3], 10, 64)
		if !wanted(t.Name) {
			continue
		}
		r.tables[t.Name.Name] = t
		if row[1] == "SEQUENCE" {
			r.refused[t.Name.Name] = "is a sequence"
		} else if row[1] != "BASE TABLE" {
			r.refused[t.Name.Name] = "is system-versioned"
		} else if row[2] != "InnoDB" {
			r.refused[t.Name.Name] = "has the engine " + row[2] + ", not InnoDB"
		}
	}
	for _, part := range []func() error{r.readColumns, r.readKeys, r.readCascades} {
		if err == nil {
			err = part()
		}
	}
	return err
}

func (r *catalogReader) readColumns() error {
	return r.each(
		"COLUMN_NAME, DATA_TYPE, COLUMN_TYPE, CHARACTER_OCTET_LENGTH, NUMERIC_PRECISION, NUMERIC_SCALE, CHARACTER_SET_NAME, COLLATION_NAME, IS_NULLABLE, GENERATION_EXPRESSION, COLUMN_KEY",
		"COLUMNS WHERE TABLE_SCHEMA",
		" ORDER BY ORDINAL_POSITION",
		func(t *capture.Layout, row []string) {
			column := NewColumn(
				row[0],
				baseType(row[1], row[2], row[3], row[4], row[5]),
				WithCollation(row[2], row[6], row[7]),
			)
			column.NotNull = row[8] == "NO"
			column.Generated = row[9]
			t.Columns = append(t.Columns, column)
			if column.BaseType == "" {
				r.refused[t.Name.Name] = fmt.Sprintf(
					"has column %s of the type %.60s, which cannot be read from the binlog",
					column.Name,
					row[2],
				)
			}
			if row[10] == "PRI" {
				r.primary[t.Name.Name] = append(r.primary[t.Name.Name], column.Name)
			}
		},
	)
}

// readKeys finds the order of each primary key, which may be a unique index that stands in for one.
func (r *catalogReader) readKeys() error {
	type index struct {
		table     *capture.Layout
		name      string
		columns   []string
		unordered bool
	}
	var indexes []*index
	err := r.each(
		"INDEX_NAME, COLUMN_NAME, SUB_PART, COLLATION",
		"STATISTICS WHERE TABLE_SCHEMA",
		" AND NON_UNIQUE = 0 ORDER BY BINARY TABLE_NAME, INDEX_NAME <> 'PRIMARY', INDEX_NAME, SEQ_IN_INDEX",
		func(t *capture.Layout, row []string) {
			if last := len(indexes) - 1; last < 0 || indexes[last].table != t || indexes[last].name != row[0] {
				indexes = append(indexes, &index{table: t, name: row[0]})
			}
			last := indexes[len(indexes)-1]
			last.columns = append(last.columns, row[1])
			last.unordered = last.unordered || row[2] != "" || row[3] != "A"
		},
	)
	for _, i := range indexes {
		primary := r.primary[i.table.Name.Name]
		if i.table.Key == nil &&
			slices.Equal(slices.Sorted(slices.Values(i.columns)), slices.Sorted(slices.Values(primary))) {
			i.table.Key = i.columns
			r.unordered[i.table.Name] = i.unordered
		}
	}
	return err
}

func (r *catalogReader) readCascades() error {
	// MariaDB shows a foreign key's rules only to a user who may write the table, but its definition to any reader.
	children := map[*capture.Layout]bool{}
	err := r.each(
		"1",
		"KEY_COLUMN_USAGE WHERE TABLE_SCHEMA",
		" AND REFERENCED_TABLE_NAME IS NOT NULL",
		func(t *capture.Layout, _ []string) { children[t] = true },
	)
	for t := range children {
		// A cascade goes on through a table that is not captured.
		for through := []change.Name{t.Name}; len(through) > 0 && err == nil; through = through[1:] {
			var found []capture.Cascade
			found, err = r.cascadesOf(through[0])
			for _, c := range found {
				captured := c.Parent.Schema == r.Database && r.tables[c.Parent.Name] != nil &&
					r.refused[c.Parent.Name] == ""
				if !captured &&
					!slices.ContainsFunc(
						t.Cascades,
						func(known capture.Cascade) bool { return known.Parent == c.Parent },
					) {
					through = append(through, c.Parent)
				}
				t.Cascades = append(t.Cascades, c)
			}
		}
	}
	return err
}

func (r *catalogReader) cascadesOf(table change.Name) ([]capture.Cascade, error) {
	rows, err := r.conn.texts("SHOW CREATE TABLE " + Identifier(table.Schema) + "." + Identifier(table.Name))
	if code := Code(
		err,
	); code == mysql.ER_NO_SUCH_TABLE || code == mysql.ER_BAD_DB_ERROR ||
		code == mysql.ER_TABLEACCESS_DENIED_ERROR {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	cascades := mysqlddl.Cascades(rows[0][1], table.Schema)
	for i, c := range cascades {
		cascades[i].Parent = change.Name{Schema: r.Fold(c.Parent.Schema), Name: r.Fold(c.Parent.Name)}
	}
	return cascades, nil
}
