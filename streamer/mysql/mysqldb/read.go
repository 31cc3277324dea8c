package mysqldb

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/streamer"
	"github.com/waltrail/waltrail/streamer/capture"
)

// Split returns the key that comes so many rows after another, or after the table's start. It returns nil if fewer rows
// are left, or if the table's key cannot be split into ranges.
func (s *Server) Split(ctx context.Context, table *capture.Layout, after request.Key, rows int64) (request.Key, error) {
	columns := rangeColumns(table)
	s.lock.Lock()
	unordered := s.unorderedKeys[table.Name]
	s.lock.Unlock()
	if len(columns) == 0 || unordered {
		return nil, nil
	}

	condition := fmt.Sprintf("%s ORDER BY %s LIMIT 1 OFFSET %d", s.keyAfter(columns, after), nameList(columns), rows-1)
	var split request.Key
	err := s.withConn(ctx, func(c *conn) error {
		return s.scan(ctx, c, table.Name.Name, columns, condition, func(row change.Row) error {
			for _, value := range row {
				split = append(split, append([]byte{}, value.Text...))
			}
			return nil
		})
	})
	return split, err
}

// Read visits the rows whose keys are after from, up to and including to. A nil key leaves that end open.
func (s *Server) Read(
	ctx context.Context, table *capture.Layout, from, to request.Key, visit func(change.Row) error,
) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go s.giveWay(ctx, func() []string { return []string{table.Name.Name} }, cancel)

	key := rangeColumns(table)
	condition := s.keyAfter(key, from) + " AND " + s.keyUpTo(key, to)
	return s.withConn(ctx, func(c *conn) error {
		return s.scan(ctx, c, table.Name.Name, table.Columns, condition, visit)
	})
}

// unrangedFamilies are the types whose comparison with a constant may disagree with the order of an index.
var unrangedFamilies = []string{"enum", "set", "bit", "float", "double", "time", "year"}

// rangeColumns returns the key's leading columns by which the table can be split into ranges.
func rangeColumns(table *capture.Layout) []change.Column {
	var columns []change.Column
	for _, name := range table.Key {
		column := table.Columns[table.Position(name)]
		family, _, _ := Family(column.BaseType)
		if slices.Contains(unrangedFamilies, family) {
			break
		}
		columns = append(columns, column)
	}
	return columns
}

// nameList returns the columns' quoted names, with commas between them.
func nameList(columns []change.Column) string {
	names := make([]string, len(columns))
	for i, column := range columns {
		names[i] = Identifier(column.Name)
	}
	return strings.Join(names, ", ")
}

func (s *Server) keyAfter(columns []change.Column, key request.Key) string {
	return s.compareKey(columns, key, ">", ">")
}

func (s *Server) keyUpTo(columns []change.Column, key request.Key) string {
	return s.compareKey(columns, key, "<", "<=")
}

// compareKey returns a condition such as (a>1 OR a=1 AND b>2), with lastOperator for the last column. The optimizer
// turns this form into an index range, which it does not do for (a, b) > (1, 2).
func (s *Server) compareKey(columns []change.Column, key request.Key, operator, lastOperator string) string {
	if len(key) == 0 {
		return "TRUE"
	}
	first := columns[0]
	codec := NewCodec(first.BaseType, s.charsetOf(first))
	name := Identifier(first.Name)
	value := codec.literal(first.Type.Kind, key[0])
	if len(key) == 1 || len(columns) == 1 {
		return name + lastOperator + value
	}
	rest := s.compareKey(columns[1:], key[1:], operator, lastOperator)
	return "(" + name + operator + value + " OR " + name + "=" + value + " AND " + rest + ")"
}

// scan visits the rows that meet a condition. A row's memory is reused for the next.
func (s *Server) scan(
	ctx context.Context, c *conn, table string, columns []change.Column, condition string, visit func(change.Row) error,
) error {
	codecs := make([]Codec, len(columns))
	selected := make([]string, len(columns))
	for i, column := range columns {
		codecs[i] = NewCodec(column.BaseType, s.charsetOf(column))
		selected[i] = codecs[i].expression(column.Name)
	}
	query := "SELECT " + strings.Join(selected, ", ") + " FROM " + Identifier(table) + " WHERE " + condition

	row := make(change.Row, len(columns))
	text := []byte{}
	err := c.eachRow(query, func(values []mysql.FieldValue) (err error) {
		text = text[:0]
		for i := range values {
			start := len(text)
			switch value := &values[i]; value.Type {
			case mysql.FieldValueTypeNull:
				row[i] = change.Value{Presence: change.Null}
				continue
			case mysql.FieldValueTypeFloat:
				text = codecs[i].AppendFloat(text, value.AsFloat64())
			case mysql.FieldValueTypeString:
				if text, err = codecs[i].Append(ctx, text, string(value.AsString())); err != nil {
					return err
				}
			default:
				text = appendField(text, value)
			}
			row[i] = change.Text(text[start:])
		}
		return visit(row)
	})
	return explainRead(err)
}

// explainRead returns streamer.ErrOutdated for a table that was altered or is locked, and names a missing privilege.
func explainRead(err error) error {
	switch Code(err) {
	case mysql.ER_NO_SUCH_TABLE, mysql.ER_BAD_FIELD_ERROR, mysql.ER_TABLE_DEF_CHANGED, mysql.ER_LOCK_WAIT_TIMEOUT:
		return streamer.ErrOutdated
	case mysql.ER_TABLEACCESS_DENIED_ERROR, mysql.ER_COLUMNACCESS_DENIED_ERROR, mysql.ER_DBACCESS_DENIED_ERROR:
		return problem.New("grant SELECT and LOCK TABLES on the database", err)
	}
	return err
}
