// Package mysqldb reads and fills the tables of a MySQL or MariaDB database.
package mysqldb

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/connect/serviceurl"
	"github.com/waltrail/waltrail/internal/problem"
)

const (
	connectTimeout = 10 * time.Second
	// idleLimit is far below any wait_timeout.
	idleLimit = 5 * time.Second
)

// Server is the one host that a session uses.
type Server struct {
	// Host has its port. TLS is nil for none.
	Host string
	TLS  *tls.Config
	// Database is folded, and ID tells the server from its replicas.
	Database, ID string
	MariaDB      bool
	// Variables has the global ones that matter, in capitals.
	Variables map[string]string

	at    serviceurl.Address
	login atomic.Pointer[Login]

	collations map[uint64]collation
	charsets   map[string]*Charset

	lock sync.Mutex
	idle []*conn
	// unordered has the tables whose keys no index has in order.
	unordered map[change.Name]bool
}

// Login is who to sign in as.
type Login struct{ User, Password string }

// Login returns the newest that is known.
func (s *Server) Login() Login { return *s.login.Load() }

func (s *Server) renewLogin(ctx context.Context) error {
	user, password, err := s.at.Login(ctx)
	if err == nil {
		s.login.Store(&Login{user, password})
	}
	return err
}

// ParseAddress takes mysql://user:password@host[:port][,host[:port]]/database.
func ParseAddress(text string) (*serviceurl.Address, error) {
	at, err := serviceurl.Parse(text, "")
	if err != nil {
		return nil, err
	}
	if at.Path == "" {
		return nil, problem.Newf("write it as mysql://user@host/shop", "the address names no database")
	}
	_, err = at.TLS(false)
	return at, cmp.Or(at.Allow("/", "tls", "ca"), err)
}

// Open chooses the first of an address's hosts that takes writes, or else the first that answers.
func Open(ctx context.Context, at *serviceurl.Address) (chosen *Server, failure error) {
	for host := range strings.SplitSeq(at.Host, ",") {
		server, err := open(ctx, at, host)
		failure = cmp.Or(failure, err)
		if err != nil {
			continue
		}
		server.Close()
		chosen = cmp.Or(chosen, server)
		if !server.ReadOnly() {
			return server, nil
		}
	}
	if chosen != nil {
		return chosen, nil
	}
	return nil, problem.Temporary("check the address, the database's name and the login", failure)
}

func open(ctx context.Context, at *serviceurl.Address, host string) (s *Server, err error) {
	name, port, err := net.SplitHostPort(host)
	if err != nil {
		name = strings.Trim(host, "[]")
		port = "3306"
	}
	s = &Server{Host: net.JoinHostPort(name, port), Database: at.Path, Variables: map[string]string{}}
	s.at = *at
	s.at.Host = s.Host
	if err = s.renewLogin(ctx); err != nil {
		return nil, err
	}
	if s.TLS, err = at.TLS(false); err != nil {
		return nil, err
	}
	// As with the mysql client, TLS is used if it is there, and verified if it is asked for.
	optional := s.TLS == nil && at.Option("tls") == ""
	if optional {
		s.TLS = &tls.Config{InsecureSkipVerify: true}
	} else if s.TLS != nil {
		s.TLS.ServerName = name
	}
	err = s.with(ctx, s.introduce)
	if optional && err != nil && strings.Contains(err.Error(), "does not support TLS") {
		s.TLS = nil
		err = s.with(ctx, s.introduce)
	}
	return s, err
}

const variables = `SHOW GLOBAL VARIABLES WHERE Variable_name LIKE 'binlog%' OR Variable_name IN ('version', 'read_only', 'log_bin', 'sync_binlog', 'gtid_mode',
'gtid_strict_mode', 'log_slave_updates', 'log_replica_updates', 'lower_case_table_names', 'replica_preserve_commit_order')`

func (s *Server) introduce(c *conn) error {
	rows, err := c.texts(variables)
	if err != nil {
		return err
	}
	for _, row := range rows {
		s.Variables[row[0]] = strings.ToUpper(row[1])
	}
	s.MariaDB, s.ID, s.Database = strings.Contains(s.Variables["version"], "MARIADB"), c.serverID, s.Fold(s.Database)
	return s.loadCollations(c)
}

// ReadOnly reports whether the server is most likely a replica.
func (s *Server) ReadOnly() bool { return s.Variables["read_only"] != "OFF" }

// Fold gives all spellings of a table's or database's name one form, if the server takes them as the same.
func (s *Server) Fold(name string) string {
	if s.Variables["lower_case_table_names"] != "0" {
		return strings.ToLower(name)
	}
	return name
}

// Close ends the idle connections.
func (s *Server) Close() {
	s.lock.Lock()
	defer s.lock.Unlock()
	for _, c := range s.idle {
		c.close()
	}
	s.idle = nil
}

// Texts runs a query. NULL is "".
func (s *Server) Texts(ctx context.Context, query string) (rows [][]string, err error) {
	err = s.with(ctx, func(c *conn) (err error) {
		rows, err = c.texts(query)
		return err
	})
	return rows, err
}

// EndDump ends a connection if it is this user's and reads the binlog. Else the server keeps it, and its file, until a heartbeat fails.
func (s *Server) EndDump(ctx context.Context, id uint32) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = s.with(ctx, func(c *conn) error {
		user, err := c.text(
			fmt.Sprintf(
				"SELECT USER FROM information_schema.PROCESSLIST WHERE ID = %d AND COMMAND LIKE 'Binlog Dump%%'",
				id,
			),
		)
		if user == "" || user != s.Login().User {
			return err
		}
		return c.run(fmt.Sprint("KILL ", id))
	})
}

func (s *Server) with(ctx context.Context, action func(*conn) error) error {
	c, err := s.take(ctx)
	if err != nil {
		return err
	}
	if err = c.during(ctx, func() error { return action(c) }); err != nil {
		c.close()
		return err
	}
	s.lock.Lock()
	defer s.lock.Unlock()
	c.used, s.idle = time.Now(), append(s.idle, c)
	return nil
}

func (s *Server) take(ctx context.Context) (*conn, error) {
	s.lock.Lock()
	for len(s.idle) > 0 {
		c := s.idle[0]
		s.idle = s.idle[1:]
		if time.Since(c.used) < idleLimit {
			s.lock.Unlock()
			return c, nil
		}
		c.close()
	}
	s.lock.Unlock()
	return s.connect(ctx)
}

// Results come in each column's own character set, as in the binlog. No lock is waited for long, since others queue behind.
const sessionSettings = `SET NAMES utf8mb4, character_set_results = binary, time_zone = '+00:00', sql_mode = 'ALLOW_INVALID_DATES,NO_AUTO_VALUE_ON_ZERO', autocommit = 1,
lock_wait_timeout = 1, net_write_timeout = 3600, wait_timeout = 3600, sql_select_limit = 18446744073709551615
/*M! , max_statement_time = 0 */ /*!50708 , max_execution_time = 0 */ /*!80030 , show_gipk_in_create_table_and_information_schema = ON */`

// connect outlasts a secret's rotation, and the 15 minutes of an IAM token.
func (s *Server) connect(ctx context.Context) (*conn, error) {
	c, err := s.connectAs(ctx, s.Login())
	if Code(err) != mysql.ER_ACCESS_DENIED_ERROR || s.at.Vault == nil {
		return c, err
	}
	if err := s.renewLogin(ctx); err != nil {
		return nil, err
	}
	return s.connectAs(ctx, s.Login())
}

func (s *Server) connectAs(ctx context.Context, login Login) (*conn, error) {
	limited, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	socket, err := new(net.Dialer).DialContext(limited, "tcp", s.Host)
	if err != nil {
		return nil, err
	}
	c := &conn{socket: socket}
	err = c.during(limited, func() (err error) {
		dial := func(context.Context, string, string) (net.Conn, error) { return socket, nil }
		c.Conn, err = client.ConnectWithDialer(
			limited,
			"tcp",
			s.Host,
			login.User,
			login.Password,
			s.Database,
			dial,
			func(c *client.Conn) error {
				c.SetTLSConfig(s.TLS)
				c.SetAttributes(map[string]string{"program_name": "waltrail"})
				return nil
			},
		)
		if err == nil {
			err = c.run(sessionSettings, "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")
		}
		if err == nil {
			c.serverID, err = c.text("SELECT CONCAT(@@server_id /*!50700 , ' ', @@server_uuid */)")
		}
		return err
	})
	if err == nil && s.ID != "" && s.ID != c.serverID {
		err = errors.New("another server now answers there")
	}
	if err != nil {
		_ = socket.Close()
		return nil, fmt.Errorf("connect to %s: %w", s.Host, err)
	}
	return c, nil
}

// Code returns the number of a server's error, or 0.
func Code(err error) uint16 {
	if answer, found := errors.AsType[*mysql.MyError](err); found {
		return answer.Code
	}
	return 0
}
