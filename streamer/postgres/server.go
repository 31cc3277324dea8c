package postgres

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/waltrail/waltrail/internal/connect/pgconnect"
	"github.com/waltrail/waltrail/internal/problem"
)

const (
	// connectionLife is short because a smart shutdown waits for every connection, and shows only by refusing new ones.
	connectionLife = 20 * time.Second
	loginLife      = 5 * time.Minute
)

// server is the primary or the standby, among the hosts of a connection string.
type server struct {
	flag      string
	isStandby bool
	config    *pgx.ConnConfig
	pool      *pgxpool.Pool
	// address is the host that locate chose, so that a session never talks to two.
	address  atomic.Pointer[string]
	locating sync.Mutex

	askLogin func(ctx context.Context, address, user string) (name, password string, err error)
	login    atomic.Pointer[login]
	sockets  sync.Map
}

type login struct {
	address, name, password string
	until                   time.Time
}

func newServer(url, flag string, options Options) (*server, error) {
	config, err := pgconnect.Parse(url, flag)
	if err == nil && options.RootCA != nil {
		err = pgconnect.Trust(config, options.RootCA)
	}
	if err != nil {
		return nil, err
	}
	s := &server{flag: flag, isStandby: flag == standbyFlag, config: config, askLogin: options.Login}
	dial := config.DialFunc
	config.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		s.sockets.Store(conn, nil)
		return socket{conn, s}, nil
	}

	pool, err := pgxpool.ParseConfig(config.ConnString())
	if err != nil {
		return nil, err
	}
	pool.ConnConfig = config
	pool.MaxConns = 4
	pool.MaxConnLifetime = connectionLife
	pool.HealthCheckPeriod = connectionLife / 4
	pool.BeforeConnect = func(ctx context.Context, config *pgx.ConnConfig) error {
		return s.prepare(ctx, &config.Config, s.address.Load())
	}
	pool.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		// Markers must reach the WAL at once, and must not wait for a standby.
		_, err := conn.Exec(ctx, "SET synchronous_commit = local; SET lock_timeout = '5s'")
		return err
	}
	s.pool, err = pgxpool.NewWithConfig(context.Background(), pool)
	return s, err
}

type socket struct {
	net.Conn
	owner *server
}

func (s socket) Close() error {
	s.owner.sockets.Delete(s.Conn)
	return s.Conn.Close()
}

// sever closes every connection, whoever is waiting on it.
func (s *server) sever() {
	for conn := range s.sockets.Range {
		_ = socket{conn.(net.Conn), s}.Close()
	}
}

func attempts(config *pgconn.Config) []*pgconn.FallbackConfig {
	return append(
		[]*pgconn.FallbackConfig{{Host: config.Host, Port: config.Port, TLSConfig: config.TLSConfig}},
		config.Fallbacks...)
}

func addressOf(host string, port uint16) string {
	return net.JoinHostPort(host, strconv.Itoa(int(port)))
}

// addresses has the chosen host first.
func (s *server) addresses() (addresses []string) {
	if last := s.address.Load(); last != nil {
		addresses = append(addresses, *last)
	}
	for _, attempt := range attempts(&s.config.Config) {
		if address := addressOf(attempt.Host, attempt.Port); !slices.Contains(addresses, address) {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// locate chooses the host that has the server's role now.
func (s *server) locate(ctx context.Context) error {
	s.locating.Lock()
	defer s.locating.Unlock()
	return s.search(ctx)
}

// locateOnce is for those who only look on, and must not move a session's connections.
func (s *server) locateOnce(ctx context.Context) error {
	s.locating.Lock()
	defer s.locating.Unlock()
	if s.address.Load() != nil {
		return nil
	}
	return s.search(ctx)
}

func (s *server) search(ctx context.Context) (err error) {
	addresses := s.addresses()
	s.login.Store(nil)
	for i, address := range addresses {
		s.address.Store(&address)
		s.pool.Reset()
		failure := s.checkRole(ctx, address)
		if failure == nil {
			return s.preferPromoted(ctx, addresses[i+1:])
		}
		// While a failover is under way, one host's refusal is not final.
		if err == nil || problem.IsPermanent(err) {
			err = failure
		} else {
			err = fmt.Errorf("%w; and %v", err, failure) //nolint:errorlint // only the first decides about retrying
		}
	}
	s.address.Store(&addresses[0])
	return err
}

// rivalPatience is what a host that does not answer adds to a connection.
const rivalPatience = 3 * time.Second

// preferPromoted leaves a primary that has come back for the one that replaced it, whose timeline is later.
func (s *server) preferPromoted(ctx context.Context, rivals []string) error {
	// This fails on a standby.
	const query = "SELECT left(pg_walfile_name(pg_current_wal_lsn()), 8)"
	if s.isStandby || len(rivals) == 0 {
		return nil
	}
	var latest string
	if err := s.pool.QueryRow(ctx, query).Scan(&latest); err != nil {
		return s.explain(err)
	}
	for _, address := range rivals {
		asking, cancel := context.WithTimeout(ctx, rivalPatience)
		if conn, err := s.connectAt(asking, &address); err == nil {
			var timeline string
			if conn.QueryRow(asking, query).Scan(&timeline) == nil && timeline > latest {
				latest = timeline
				s.address.Store(&address)
				s.pool.Reset()
			}
			_ = conn.Close(asking)
		}
		cancel()
	}
	return nil
}

func (s *server) checkRole(ctx context.Context, address string) error {
	ctx, cancel := context.WithTimeout(ctx, 2*s.config.ConnectTimeout)
	defer cancel()
	var recovering bool
	switch err := s.pool.QueryRow(ctx, "SELECT pg_is_in_recovery()").Scan(&recovering); {
	case err != nil:
		return s.explain(err)
	case recovering && !s.isStandby:
		return problem.Temporary(
			"point --source at the primary; to stream from a standby, give that as --standby",
			fmt.Errorf("%s is a standby", address),
		)
	case !recovering && s.isStandby:
		return problem.Temporary(
			"if it was promoted, give it as --source and leave --standby out",
			fmt.Errorf("%s is no standby", address),
		)
	}
	return nil
}

// prepare points a connection at one host, unless that is nil, and signs it in.
func (s *server) prepare(ctx context.Context, config *pgconn.Config, address *string) (err error) {
	if address != nil {
		chosen := slices.DeleteFunc(
			attempts(config),
			func(a *pgconn.FallbackConfig) bool { return addressOf(a.Host, a.Port) != *address },
		)
		config.Host = chosen[0].Host
		config.Port = chosen[0].Port
		config.TLSConfig = chosen[0].TLSConfig
		config.Fallbacks = chosen[1:]
	}
	if s.askLogin == nil {
		return nil
	}
	known := s.login.Load()
	host := addressOf(config.Host, config.Port)
	if known == nil || known.address != host || time.Now().After(known.until) {
		known = &login{address: host, until: time.Now().Add(loginLife)}
		if known.name, known.password, err = s.askLogin(ctx, host, config.User); err != nil {
			return err
		}
		s.login.Store(known)
	}
	config.User = known.name
	config.Password = known.password
	return nil
}

// connect opens a connection outside the pool.
func (s *server) connect(ctx context.Context) (*pgx.Conn, error) {
	return s.connectAt(ctx, s.address.Load())
}

func (s *server) connectAt(ctx context.Context, address *string) (*pgx.Conn, error) {
	config := s.config.Copy()
	if err := s.prepare(ctx, &config.Config, address); err != nil {
		return nil, err
	}
	conn, err := pgx.ConnectConfig(ctx, config)
	return conn, s.explain(err)
}

// explain adds the next step to a failure to connect, and forgets a login that was refused.
func (s *server) explain(err error) error {
	var refusal *pgconn.PgError
	// A rotation changes the database first and the secret a moment later. RDS checks a token through PAM, which has the code of pg_hba.conf.
	if s.askLogin != nil && errors.As(err, &refusal) &&
		(refusal.Code == pgerrcode.InvalidPassword || strings.Contains(refusal.Message, "PAM ")) {
		s.login.Store(nil)
		return problem.Temporary(
			"check the secret in --source-secret, or with --source-iam that the role has rds_iam",
			fmt.Errorf("sign in: %w", refusal),
		)
	}
	return pgconnect.Explain(err, s.flag)
}
