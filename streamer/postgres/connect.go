package postgres

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/waltrail/waltrail/internal/pgconnect"
	"github.com/waltrail/waltrail/internal/problem"
)

func (s *Source) newPool() (*pgxpool.Pool, error) {
	config, err := pgxpool.ParseConfig(s.config.ConnString())
	if err != nil {
		return nil, err
	}
	config.ConnConfig, config.MaxConns, config.MaxConnIdleTime = s.config, 4, time.Minute
	config.BeforeConnect = func(ctx context.Context, config *pgx.ConnConfig) error { return s.signIn(ctx, &config.Config) }
	config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		// Markers must reach the WAL at once, and must not wait for a standby.
		_, err := conn.Exec(ctx, "SET synchronous_commit = local; SET lock_timeout = '5s'")
		return err
	}
	return pgxpool.NewWithConfig(context.Background(), config)
}

// connect opens a connection outside the pool.
func (s *Source) connect(ctx context.Context) (*pgx.Conn, error) {
	config := s.config.Copy()
	if err := s.signIn(ctx, &config.Config); err != nil {
		return nil, err
	}
	conn, err := pgx.ConnectConfig(ctx, config)
	return conn, s.explain(err)
}

func (s *Source) signIn(ctx context.Context, config *pgconn.Config) (err error) {
	if s.options.Login != nil {
		config.User, config.Password, err = s.options.Login(ctx, net.JoinHostPort(config.Host, strconv.Itoa(int(config.Port))), config.User)
	}
	return err
}

// explain adds the next step to a failure to connect.
func (s *Source) explain(err error) error {
	var refusal *pgconn.PgError
	// A rotation changes the database first and the secret a moment later.
	if s.options.Login != nil && errors.As(err, &refusal) && refusal.Code == pgerrcode.InvalidPassword {
		return problem.Temporary(fmt.Errorf("sign in: %w", refusal), "check the secret in --source-secret, or with --source-iam that the role has rds_iam")
	}
	return pgconnect.Explain(err, sourceFlag)
}
