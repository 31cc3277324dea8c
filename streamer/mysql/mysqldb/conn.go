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

// conn is one connection to the server. One goroutine uses it at a time.
type conn struct {
	*client.Conn
	socket net.Conn
	// serverID identifies the server that answered.
	serverID string
	// idleSince is when the connection went back to the pool.
	idleSince time.Time
}

// interruptible runs action, and closes the socket if ctx ends meanwhile, because the client library takes no context.
func (c *conn) interruptible(ctx context.Context, action func() error) error {
	stop := context.AfterFunc(ctx, func() { _ = c.socket.Close() })
	err := action()
	if interrupted := !stop(); interrupted {
		return context.Cause(ctx)
	}
	return err
}

// close sends a quit command first, so that the server does not count an aborted connection.
func (c *conn) close() {
	_ = c.socket.SetDeadline(time.Now().Add(time.Second))
	_ = c.Quit()
	_ = c.socket.Close()
}

// exec runs statements in order, and stops at the first error.
func (c *conn) exec(statements ...string) error {
	for _, statement := range statements {
		if _, err := c.Execute(statement); err != nil {
			return err
		}
	}
	return nil
}

// eachRow streams a query's rows. The values are valid only during the visit.
func (c *conn) eachRow(query string, visit func([]mysql.FieldValue) error) error {
	return c.ExecuteSelectStreaming(query, new(mysql.Result), visit, nil)
}

// query returns a small result as text. NULL is "".
func (c *conn) query(query string) (rows [][]string, err error) {
	err = c.eachRow(query, func(values []mysql.FieldValue) error {
		row := make([]string, len(values))
		for i := range values {
			row[i] = string(appendField(nil, &values[i]))
		}
		rows = append(rows, row)
		return nil
	})
	return rows, err
}

// queryValue returns the first value of the first row, or "" if there is no row.
func (c *conn) queryValue(query string) (string, error) {
	rows, err := c.query(query)
	if len(rows) == 0 {
		return "", err
	}
	return rows[0][0], err
}

// appendField appends an integer or a string, and nothing for any other value.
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

// Identifier quotes the name of a database, a table or a column.
func Identifier(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

// literal returns a string constant in hex, which means the same under every sql_mode and needs no escaping.
func literal(charset string, value []byte) string { return fmt.Sprintf("_%s x'%x'", charset, value) }
