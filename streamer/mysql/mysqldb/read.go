package mysqldb

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/pace"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/streamer"
	"github.com/waltrail/waltrail/streamer/capture"
	"github.com/waltrail/waltrail/streamer/privacy"
)

func isOutdated(err error) bool {
	return slices.Contains(
		[]uint16{
			mysql.ER_NO_SUCH_TABLE,
			mysql.ER_BAD_FIELD_ERROR,
			mysql.ER_TABLE_DEF_CHANGED,
			mysql.ER_LOCK_WAIT_TIMEOUT,
		},
		Code(err),
	)
}

func explainRead(err error) error {
	switch code := Code(err); {
	case isOutdated(err):
		return streamer.ErrOutdated
	case code == mysql.ER_TABLEACCESS_DENIED_ERROR,
		code == mysql.ER_COLUMNACCESS_DENIED_ERROR,
		code == mysql.ER_DBACCESS_DENIED_ERROR:
		return problem.New("grant SELECT and LOCK TABLES on the database", err)
	}
	return err
}

// scan visits the rows that a condition chooses.
func (s *Server) scan(
	ctx context.Context,
	c *conn,
	table string,
	columns []change.Column,
	condition string,
	visit func(change.Row) error,
) error {
	codecs := make([]Codec, len(columns))
	selected := make([]string, len(columns))
	for i, column := range columns {
		codecs[i] = NewCodec(column.BaseType, s.charsetOf(column))
		selected[i] = codecs[i].expression(column.Name)
	}
	row := make(change.Row, len(columns))
	text := []byte{}
	return explainRead(
		c.each(
			"SELECT "+strings.Join(selected, ", ")+" FROM "+Identifier(table)+" WHERE "+condition,
			func(values []mysql.FieldValue) (err error) {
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
			},
		),
	)
}

// splitColumns returns the key's leading columns that compare with a literal as they sort.
func (s *Server) splitColumns(table *capture.Layout) (columns []change.Column) {
	for _, name := range table.Key {
		column := table.Columns[table.Position(name)]
		if family, _, _ := Family(
			column.BaseType,
		); slices.Contains(
			[]string{"enum", "set", "bit", "float", "double", "time", "year"},
			family,
		) {
			break
		}
		columns = append(columns, column)
	}
	return columns
}

// beyond compares the key with a split, in the form that the optimizer makes a range of. Last is the operator for the last column.
func (s *Server) beyond(columns []change.Column, key request.Key, operator, last string) string {
	if len(key) == 0 {
		return "TRUE"
	}
	codec := NewCodec(columns[0].BaseType, s.charsetOf(columns[0]))
	name := Identifier(columns[0].Name)
	value := codec.literal(columns[0].Type.Kind, key[0])
	if len(key) == 1 || len(columns) == 1 {
		return name + last + value
	}
	return "(" + name + operator + value + " OR " + name + "=" + value + " AND " + s.beyond(
		columns[1:],
		key[1:],
		operator,
		last,
	) + ")"
}

// Split implements capture.Database, as do the methods below.
func (s *Server) Split(
	ctx context.Context,
	table *capture.Layout,
	after request.Key,
	rows int64,
) (split request.Key, err error) {
	columns := s.splitColumns(table)
	s.lock.Lock()
	unordered := s.unordered[table.Name]
	s.lock.Unlock()
	if len(columns) == 0 || unordered {
		return nil, nil
	}
	var names []string
	for _, column := range columns {
		names = append(names, Identifier(column.Name))
	}
	condition := fmt.Sprintf(
		"%s ORDER BY %s LIMIT 1 OFFSET %d",
		s.beyond(columns, after, ">", ">"),
		strings.Join(names, ", "),
		rows-1,
	)
	err = s.with(ctx, func(c *conn) error {
		return s.scan(ctx, c, table.Name.Name, columns, condition, func(row change.Row) error {
			for _, value := range row {
				split = append(split, append([]byte{}, value.Text...))
			}
			return nil
		})
	})
	return split, err
}

func (s *Server) Read(
	ctx context.Context,
	table *capture.Layout,
	from, to request.Key,
	visit func(change.Row) error,
) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go s.giveWay(ctx, func(names func(string) bool) bool { return names(table.Name.Name) }, cancel)
	key := s.splitColumns(table)
	return s.with(ctx, func(c *conn) error {
		return s.scan(
			ctx,
			c,
			table.Name.Name,
			table.Columns,
			s.beyond(key, from, ">", ">")+" AND "+s.beyond(key, to, "<", "<="),
			visit,
		)
	})
}

// giveWay ends a read that a statement waits for, since every later query on that table queues behind the statement.
func (s *Server) giveWay(ctx context.Context, reads func(named func(table string) bool) bool, cancel func(error)) {
	const flush = "Waiting for table flush"
	for pace.Sleep(ctx, 500*time.Millisecond) == nil {
		waiting, _ := s.Texts(
			ctx,
			"SELECT STATE, DB, INFO FROM information_schema.PROCESSLIST WHERE STATE IN ('Waiting for table metadata lock', '"+flush+"')",
		)
		for _, row := range waiting {
			mentions := func(name string) bool {
				return privacy.Mention(strings.ReplaceAll(name, "`", "``")).MatchString(row[2])
			}
			// A flush, as a backup's, waits for every table, as does the end of a database.
			ours := s.Fold(row[1]) == s.Database || mentions(s.Database)
			whole := mentions("DATABASE") || mentions("SCHEMA")
			if reads(func(table string) bool { return row[0] == flush || ours && (whole || mentions(table)) }) {
				cancel(streamer.ErrOutdated)
			}
		}
	}
}

func (s *Server) Freeze(ctx context.Context, still *capture.Layout) (capture.View, error) {
	c, err := s.take(ctx)
	if err != nil {
		return nil, err
	}
	v := &view{server: s, conn: c}
	v.open, v.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	context.AfterFunc(v.open, func() { _ = c.socket.Close() })
	go s.giveWay(v.open, v.concerns, v.cancel)
	err = s.with(ctx, func(beside *conn) error {
		if still != nil {
			if err := beside.run("LOCK TABLES " + Identifier(still.Name.Name) + " READ"); err != nil {
				return explainRead(err)
			}
		}
		before, err := s.horizon(beside)
		if err == nil {
			err = c.during(ctx, func() error { return c.run("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY") })
		}
		if err == nil {
			v.horizon, err = s.horizon(beside)
		}
		v.horizon.Visible = before.Visible
		return cmp.Or(err, beside.run("UNLOCK TABLES"))
	})
	if err != nil {
		v.Close()
		return nil, err
	}
	return v, nil
}

type view struct {
	server  *Server
	conn    *conn
	horizon capture.Horizon
	// open ends when the view gives way. It has each table locked that it has read.
	open   context.Context
	cancel func(error)
	locked sync.Map
}

func (v *view) concerns(named func(string) bool) bool {
	for table := range v.locked.Range {
		if named(table.(string)) {
			return true
		}
	}
	return false
}

func (v *view) Horizon() capture.Horizon { return v.horizon }

func (v *view) Read(ctx context.Context, table *capture.Layout, share float64, visit func(change.Row) error) error {
	v.locked.Store(table.Name.Name, true)
	condition := "TRUE"
	if share < 1 {
		condition = fmt.Sprintf("RAND() < %e", share)
	}
	err := v.conn.during(
		ctx,
		func() error { return v.server.scan(ctx, v.conn, table.Name.Name, table.Columns, condition, visit) },
	)
	if err != nil {
		return cmp.Or(context.Cause(v.open), err)
	}
	return nil
}

func (v *view) Close() {
	v.conn.close()
	v.cancel(nil)
}
