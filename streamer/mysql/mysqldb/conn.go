package mysqldb

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"
)

type conn struct {
	*client.Conn
	socket   net.Conn
	serverID string
	used     time.Time
}

// during cuts the connection if ctx ends, since the client takes no context.
func (c *conn) during(ctx context.Context, action func() error) error {
	stop := context.AfterFunc(ctx, func() { _ = c.socket.Close() })
	if err := action(); stop() {
		return err
	}
	return context.Cause(ctx)
}

// close says goodbye, so that the server does not count an aborted connection.
func (c *conn) close() {
	_ = c.socket.SetDeadline(time.Now().Add(time.Second))
	_ = c.Quit()
	_ = c.socket.Close()
}

func (c *conn) run(statements ...string) error {
	for _, statement := range statements {
		if _, err := c.Execute(statement); err != nil {
			return err
		}
	}
	return nil
}

func (c *conn) each(query string, visit func([]mysql.FieldValue) error) error {
	return c.ExecuteSelectStreaming(query, new(mysql.Result), visit, nil)
}

func (c *conn) texts(query string) (rows [][]string, err error) {
	err = c.each(query, func(values []mysql.FieldValue) error {
		row := make([]string, len(values))
		for i := range values {
			row[i] = string(appendField(nil, &values[i]))
		}
		rows = append(rows, row)
		return nil
	})
	return rows, err
}

// text is for a query that returns one value.
func (c *conn) text(query string) (string, error) {
	rows, err := c.texts(query)
	if len(rows) == 0 {
		return "", err
	}
	return rows[0][0], err
}

func appendField(text []byte, value *mysql.FieldValue) []byte {
	switch value.Type {
	case mysql.FieldValueTypeSigned:
		return strconv.AppendInt(text, value.AsInt64(), 10)
	case mysql.FieldValueTypeUnsigned:
		return strconv.AppendUint(text, value.AsUint64(), 10)
	case mysql.FieldValueTypeString:
		return append(text, value.AsString()...)
	}
	return text
}

// Identifier quotes a name.
func Identifier(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

// literal writes bytes in a way that no sql_mode reads otherwise.
func literal(charset string, value []byte) string { return fmt.Sprintf("_%s x'%x'", charset, value) }
