package mysqldb

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"
)

const (
	connectTimeout = 10 * time.Second
	// idleLimit is how long an idle connection is trusted to be alive. It is far below any wait_timeout.
	idleLimit = 5 * time.Second
)

// sessionSettings make text arrive in each column's own character set, as it does in the binlog. They also keep the
// wait for a lock short, because other sessions queue behind one that waits.
const sessionSettings = `SET NAMES utf8mb4, character_set_results = binary, time_zone = '+00:00',
sql_mode = 'ALLOW_INVALID_DATES,NO_AUTO_VALUE_ON_ZERO', autocommit = 1,
lock_wait_timeout = 1, net_write_timeout = 3600, wait_timeout = 3600, sql_select_limit = 18446744073709551615
/*M! , max_statement_time = 0 */ /*!50708 , max_execution_time = 0 */
/*!80030 , show_gipk_in_create_table_and_information_schema = ON */`

// Login is a user and a password.
type Login struct{ User, Password string }

// Login returns the login that was fetched last.
func (s *Server) Login() Login { return *s.login.Load() }

func (s *Server) renewLogin(ctx context.Context) error {
	user, password, err := s.address.Login(ctx)
	if err != nil {
		return err
	}
	s.login.Store(&Login{User: user, Password: password})
	return nil
}

// Close ends the idle connections. The Server can still be used, and then connects again.
func (s *Server) Close() {
	s.lock.Lock()
	defer s.lock.Unlock()
	for _, c := range s.idle {
		c.close()
	}
	s.idle = nil
}

// withConn lends action a connection. After an error the connection's state is unknown, so it is not used again.
func (s *Server) withConn(ctx context.Context, action func(*conn) error) error {
	c, err := s.acquire(ctx)
	if err != nil {
		return err
	}
	if err := c.interruptible(ctx, func() error { return action(c) }); err != nil {
		c.close()
		return err
	}

	s.lock.Lock()
	defer s.lock.Unlock()
	c.idleSince = time.Now()
	s.idle = append(s.idle, c)
	return nil
}

// acquire takes a connection out of the pool, or opens one.
func (s *Server) acquire(ctx context.Context) (*conn, error) {
	if c := s.takeIdle(); c != nil {
		return c, nil
	}
	return s.connect(ctx)
}

// takeIdle returns an idle connection, or nil. It closes those that have been idle for too long.
func (s *Server) takeIdle() *conn {
	s.lock.Lock()
	defer s.lock.Unlock()
	for len(s.idle) > 0 {
		c := s.idle[0]
		s.idle = s.idle[1:]
		if time.Since(c.idleSince) < idleLimit {
			return c
		}
		c.close()
	}
	return nil
}

// connect opens a connection. If the login is refused, it fetches a new one and tries once more, because a secret may
// have been rotated, and an IAM token lasts only 15 minutes.
func (s *Server) connect(ctx context.Context) (*conn, error) {
	c, err := s.connectAs(ctx, s.Login())
	if Code(err) != mysql.ER_ACCESS_DENIED_ERROR || s.address.Credentials == nil {
		return c, err
	}
	if err := s.renewLogin(ctx); err != nil {
		return nil, err
	}
	return s.connectAs(ctx, s.Login())
}

func (s *Server) connectAs(ctx context.Context, login Login) (*conn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", s.Host)
	if err != nil {
		return nil, err
	}

	c := &conn{socket: socket}
	if err := c.interruptible(ctx, func() error { return s.signIn(ctx, c, login) }); err != nil {
		_ = socket.Close()
		return nil, fmt.Errorf("connect to %s: %w", s.Host, err)
	}
	return c, nil
}

// signIn starts a session on a new socket. It fails if the host's name has moved to another server, as in a failover.
func (s *Server) signIn(ctx context.Context, c *conn, login Login) (err error) {
	dial := func(context.Context, string, string) (net.Conn, error) { return c.socket, nil }
	configure := func(c *client.Conn) error {
		c.SetTLSConfig(s.TLS)
		c.SetAttributes(map[string]string{"program_name": "waltrail"})
		return nil
	}
	c.Conn, err = client.ConnectWithDialer(ctx, "tcp", s.Host, login.User, login.Password, s.Database, dial, configure)
	if err != nil {
		return err
	}
	if err := c.exec(sessionSettings, "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ"); err != nil {
		return err
	}

	c.serverID, err = c.queryValue("SELECT CONCAT(@@server_id /*!50700 , ' ', @@server_uuid */)")
	if err != nil {
		return err
	}
	if s.ID != "" && s.ID != c.serverID {
		return errors.New("another server now answers there")
	}
	return nil
}
