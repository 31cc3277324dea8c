package mysqldb

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/streamer/capture"
)

// Tables reads the wanted tables from the source's catalog. If only is set, it reads just the table of that name.
func (s *Server) Tables(ctx context.Context, only string, wanted func(change.Name) bool) (capture.TableList, error) {
	r := catalogReader{
		server:        s,
		tables:        map[string]*capture.Layout{},
		refused:       map[string]string{},
		keyColumns:    map[string][]string{},
		unorderedKeys: map[change.Name]bool{},
	}
	if only != "" {
		r.nameCondition = " AND TABLE_NAME = " + literal("utf8mb3", []byte(only))
	}
	err := s.withConn(ctx, func(c *conn) error {
		r.conn = c
		return r.read(wanted)
	})
	if err != nil {
		return capture.TableList{}, fmt.Errorf("read the catalog: %w", err)
	}

	var list capture.TableList
	for _, name := range slices.Sorted(maps.Keys(r.tables)) {
		t := r.tables[name]
		if reason := r.refused[name]; reason != "" {
			list.Uncaptured = append(list.Uncaptured, change.Uncaptured{Name: t.Name, Reason: reason})
		} else if len(t.Columns) > 0 {
			// A table with no columns was dropped between two of the queries.
			list.Tables = append(list.Tables, *t)
		}
	}

	if only == "" {
		s.lock.Lock()
		defer s.lock.Unlock()
		s.unorderedKeys = r.unorderedKeys
	}
	return list, nil
}

// catalogReader puts tables together from several views of information_schema. Its maps go by folded table name.
type catalogReader struct {
	server *Server
	conn   *conn
	// nameCondition narrows each query to one table, or is "".
	nameCondition string

	tables map[string]*capture.Layout
	// refused says why a table cannot be captured.
	refused map[string]string
	// keyColumns has the columns of each primary key, in the table's order and not the key's.
	keyColumns map[string][]string
	// unorderedKeys is as in Server.
	unorderedKeys map[change.Name]bool
}

func (r *catalogReader) read(wanted func(change.Name) bool) error {
	if err := r.readTables(wanted); err != nil {
		return err
	}
	if err := r.readColumns(); err != nil {
		return err
	}
	if err := r.readKeys(); err != nil {
		return err
	}
	return r.readForeignKeys()
}

// eachRow selects columns from a view of information_schema, and visits the rows that are about wanted tables. The
// suffix follows the query's WHERE conditions.
func (r *catalogReader) eachRow(columns, view, suffix string, visit func(*capture.Layout, []string)) error {
	rows, err := r.conn.query("SELECT TABLE_NAME, " + columns + " FROM information_schema." + view +
		" WHERE TABLE_SCHEMA = DATABASE()" + r.nameCondition + suffix)
	if err != nil {
		return err
	}
	for _, row := range rows {
		if t := r.tables[r.server.FoldName(row[0])]; t != nil {
			visit(t, row[1:])
		}
	}
	return nil
}

func (r *catalogReader) readTables(wanted func(change.Name) bool) error {
	types := "'BASE TABLE', 'SYSTEM VERSIONED'"
	if r.nameCondition != "" {
		// MariaDB logs a sequence's progress as rows, so the binlog reader may ask for one by name.
		types += ", 'SEQUENCE'"
	}
	rows, err := r.conn.query("SELECT TABLE_NAME, TABLE_TYPE, ENGINE, DATA_LENGTH FROM information_schema.TABLES" +
		" WHERE TABLE_TYPE IN (" + types + ") AND TABLE_SCHEMA = DATABASE()" + r.nameCondition)
	if err != nil {
		return err
	}

	for _, row := range rows {
		name := change.Name{Schema: r.server.Database, Name: r.server.FoldName(row[0])}
		if !wanted(name) {
			continue
		}
		tableType := row[1]
		engine := row[2]
		size, _ := strconv.ParseInt(row[3], 10, 64)
		r.tables[name.Name] = &capture.Layout{Name: name, FullBefore: true, Bytes: size}

		switch {
		case tableType == "SEQUENCE":
			r.refused[name.Name] = "is a sequence"
		case tableType != "BASE TABLE":
			r.refused[name.Name] = "is system-versioned"
		case engine != "InnoDB":
			r.refused[name.Name] = "has the engine " + engine + ", not InnoDB"
		}
	}
	return nil
}

func (r *catalogReader) readColumns() error {
	const selected = "COLUMN_NAME, DATA_TYPE, COLUMN_TYPE, CHARACTER_OCTET_LENGTH, NUMERIC_PRECISION, NUMERIC_SCALE, " +
		"CHARACTER_SET_NAME, COLLATION_NAME, IS_NULLABLE, GENERATION_EXPRESSION, COLUMN_KEY, EXTRA"
	// The indexes of those in a row.
	const (
		name = iota
		dataType
		columnType
		octets
		precision
		scale
		charset
		collation
		nullable
		expression
		key
		extra
	)

	return r.eachRow(selected, "COLUMNS", " ORDER BY ORDINAL_POSITION", func(t *capture.Layout, row []string) {
		base := baseType(row[dataType], row[columnType], row[octets], row[precision], row[scale])
		column := NewColumn(row[name], base, WithCollation(row[columnType], row[charset], row[collation]))
		column.NotNull = row[nullable] == "NO"
		column.Generated = row[expression]
		t.Columns = append(t.Columns, column)
		if strings.Contains(row[extra], "auto_increment") {
			t.AutoIncrement = column.Name
		}

		table := t.Name.Name
		if base == "" {
			const reason = "has column %s of the type %.60s, which cannot be read from the binlog"
			r.refused[table] = fmt.Sprintf(reason, column.Name, row[columnType])
		}
		if row[key] == "PRI" {
			r.keyColumns[table] = append(r.keyColumns[table], column.Name)
		}
	})
}

// uniqueIndex is a candidate for a table's key.
type uniqueIndex struct {
	table   *capture.Layout
	name    string
	columns []string
	// unordered means that it has a column prefix or a descending column.
	unordered bool
}

// readKeys finds the order of each key's columns, from the first unique index that has exactly those. That is the
// primary key, or the index that the server uses in place of one.
func (r *catalogReader) readKeys() error {
	const selected = "INDEX_NAME, COLUMN_NAME, SUB_PART, COLLATION"
	const indexName, columnName, prefixLength, direction = 0, 1, 2, 3
	const suffix = " AND NON_UNIQUE = 0 ORDER BY BINARY TABLE_NAME, INDEX_NAME <> 'PRIMARY', INDEX_NAME, SEQ_IN_INDEX"

	var indexes []*uniqueIndex
	var current *uniqueIndex
	err := r.eachRow(selected, "STATISTICS", suffix, func(t *capture.Layout, row []string) {
		if current == nil || current.table != t || current.name != row[indexName] {
			current = &uniqueIndex{table: t, name: row[indexName]}
			indexes = append(indexes, current)
		}
		current.columns = append(current.columns, row[columnName])
		if row[prefixLength] != "" || row[direction] != "A" {
			current.unordered = true
		}
	})
	if err != nil {
		return err
	}

	for _, index := range indexes {
		t := index.table
		if t.Key == nil && equalInAnyOrder(index.columns, r.keyColumns[t.Name.Name]) {
			t.Key = index.columns
			r.unorderedKeys[t.Name] = index.unordered
		}
	}
	return nil
}

func equalInAnyOrder(a, b []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}
