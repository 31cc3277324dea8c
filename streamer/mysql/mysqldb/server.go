// Package mysqldb is the SQL side of MySQL and MariaDB: connections, the source's catalog, GTID sets, reading rows and
// spelling their values. The MySQL source uses its main type, Server, for everything but the binlog. The restore
// command uses Target to fill tables.
package mysqldb

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/connect/serviceurl"
	"github.com/waltrail/waltrail/internal/problem"
)

const defaultPort = "3306"

// Server is one database on one host, with a pool of connections to it. It is safe for concurrent use.
type Server struct {
	// Host is host:port.
	Host string
	// TLS is nil for connections without it.
	TLS *tls.Config
	// Database is the database's name, as FoldName spells it.
	Database string
	// ID tells the server from its replicas.
	ID      string
	MariaDB bool
	// Variables has the global variables that matter here, with their values in upper case.
	Variables map[string]string

	address serviceurl.Address
	login   atomic.Pointer[Login]

	collations map[uint64]collation
	charsets   map[string]*Charset

	// lock guards the fields below.
	lock sync.Mutex
	idle []*conn
	// unorderedKeys is true for a table whose key's index has a column prefix or a descending column. Such an index
	// cannot serve a range of keys in order, so the table is not split.
	unorderedKeys map[change.Name]bool
}

// ParseAddress reads mysql://user:password@host[:port][,host[:port]]/database.
func ParseAddress(text string) (*serviceurl.Address, error) {
	address, err := serviceurl.Parse(text, "")
	if err != nil {
		return nil, err
	}
	if address.Path == "" {
		return nil, problem.Newf("write it as mysql://user@host/shop", "the address names no database")
	}
	if err := address.Allow("/", "tls", "ca"); err != nil {
		return address, err
	}
	_, err = address.TLS(false)
	return address, err
}

// Open returns the first of an address's hosts that takes writes, or else the first that answers.
func Open(ctx context.Context, address *serviceurl.Address) (*Server, error) {
	var firstReplica *Server
	var firstErr error
	for host := range strings.SplitSeq(address.Host, ",") {
		server, err := openHost(ctx, address, host)
		if err != nil {
			if firstErr == nil {
				firstErr = err
			}
			continue
		}

		// The one that is chosen connects again when it is used.
		server.Close()
		if !server.ReadOnly() {
			return server, nil
		}
		if firstReplica == nil {
			firstReplica = server
		}
	}

	if firstReplica != nil {
		return firstReplica, nil
	}
	return nil, problem.Temporary("check the address, the database's name and the login", firstErr)
}

func openHost(ctx context.Context, address *serviceurl.Address, host string) (*Server, error) {
	name, port, err := net.SplitHostPort(host)
	if err != nil {
		name = strings.Trim(host, "[]")
		port = defaultPort
	}
	s := &Server{Host: net.JoinHostPort(name, port), Database: address.Path, Variables: map[string]string{}}
	s.address = *address
	s.address.Host = s.Host
	if err := s.renewLogin(ctx); err != nil {
		return nil, err
	}

	if s.TLS, err = address.TLS(false); err != nil {
		return nil, err
	}
	// As with the mysql client, TLS is used if the server has it, and verified only if the address asks for it.
	optionalTLS := s.TLS == nil && address.Option("tls") == ""
	if optionalTLS {
		s.TLS = &tls.Config{InsecureSkipVerify: true}
	} else if s.TLS != nil {
		s.TLS.ServerName = name
	}

	err = s.withConn(ctx, s.loadSettings)
	if optionalTLS && err != nil && strings.Contains(err.Error(), "does not support TLS") {
		s.TLS = nil
		err = s.withConn(ctx, s.loadSettings)
	}
	return s, err
}

const variablesQuery = `SHOW GLOBAL VARIABLES WHERE Variable_name LIKE 'binlog%' OR Variable_name IN (
'version', 'read_only', 'log_bin', 'sync_binlog', 'gtid_mode', 'gtid_strict_mode', 'log_slave_updates',
'log_replica_updates', 'lower_case_table_names', 'replica_preserve_commit_order', 'basedir')`

// loadSettings reads the server's variables, identity and collations, once.
func (s *Server) loadSettings(c *conn) error {
	rows, err := c.query(variablesQuery)
	if err != nil {
		return err
	}
	for _, row := range rows {
		s.Variables[row[0]] = strings.ToUpper(row[1])
	}
	s.MariaDB = strings.Contains(s.Variables["version"], "MARIADB")
	s.ID = c.serverID
	s.Database = s.FoldName(s.Database)
	return s.loadCollations(c)
}

// ReadOnly reports whether the server refuses writes, which most likely makes it a replica.
func (s *Server) ReadOnly() bool { return s.Variables["read_only"] != "OFF" }

// FoldName puts a table's or a database's name in lower case, if the server ignores the case of such names.
func (s *Server) FoldName(name string) string {
	if s.Variables["lower_case_table_names"] != "0" {
		return strings.ToLower(name)
	}
	return name
}

// Query returns a small result as text. NULL is "".
func (s *Server) Query(ctx context.Context, query string) (rows [][]string, err error) {
	err = s.withConn(ctx, func(c *conn) (err error) {
		rows, err = c.query(query)
		return err
	})
	return rows, err
}

// EndDump kills the server's side of a binlog connection that has been closed. Otherwise the server would keep it, and
// its binlog file, until a heartbeat fails. After a restart the id may be someone else's, so it is checked first.
func (s *Server) EndDump(ctx context.Context, id uint32) {
	const userQuery = "SELECT USER FROM information_schema.PROCESSLIST WHERE ID = %d AND COMMAND LIKE 'Binlog Dump%%'"
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()

	_ = s.withConn(ctx, func(c *conn) error {
		user, err := c.queryValue(fmt.Sprintf(userQuery, id))
		if err != nil {
			return err
		}
		if user == "" || user != s.Login().User {
			return nil
		}
		return c.exec(fmt.Sprint("KILL ", id))
	})
}

// Code returns the number of a server's error, or 0 for any other error.
func Code(err error) uint16 {
	if answer, found := errors.AsType[*mysql.MyError](err); found {
		return answer.Code
	}
	return 0
}
