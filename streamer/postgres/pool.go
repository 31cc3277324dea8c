package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/waltrail/waltrail/internal/connect/pgconnect"
)

// pool has a server's connections for short queries. They are direct ones, which refuse a pooler.
type pool struct {
	*pgxpool.Pool
	server *server
	// allowPooler makes QueryRow, and nothing else, work through a pooler. Its queries can then only read.
	allowPooler bool
}

func newPool(s *server, allowPooler bool) (*pool, error) {
	config, err := pgxpool.ParseConfig(s.config.ConnString())
	if err != nil {
		return nil, err
	}
	config.ConnConfig = s.config
	config.MaxConns = 4
	config.MaxConnLifetime = connectionLife
	config.HealthCheckPeriod = connectionLife / 4
	config.BeforeConnect = func(ctx context.Context, config *pgx.ConnConfig) error {
		return s.prepare(ctx, &config.Config, s.address.Load())
	}
	config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		// Watermarks must reach the WAL at once, and must not wait for a standby.
		_, err := conn.Exec(ctx, "SET synchronous_commit = local; SET lock_timeout = '5s'")
		return err
	}
	direct, err := pgxpool.NewWithConfig(context.Background(), config)
	return &pool{Pool: direct, server: s, allowPooler: allowPooler}, err
}

// QueryRow runs a query that returns one row.
func (p *pool) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	if p.allowPooler {
		return p.server.readRowAt(ctx, p.server.address.Load(), sql, args...)
	}
	return p.Pool.QueryRow(ctx, sql, args...)
}

// lazyRow is a pgx.Row whose query runs when it is scanned.
type lazyRow func(targets ...any) error

func (r lazyRow) Scan(targets ...any) error { return r(targets...) }

// readRowAt runs a query that only reads, on a connection of its own to one host, which may be a pooler.
func (s *server) readRowAt(ctx context.Context, address *string, sql string, args ...any) pgx.Row {
	return lazyRow(func(targets ...any) error {
		config := s.config.Copy()
		if err := s.prepare(ctx, &config.Config, address); err != nil {
			return err
		}
		conn, err := pgconnect.ConnectAllowingPooler(ctx, config)
		if err != nil {
			return err
		}
		defer conn.Close(ctx)

		return pgconnect.InTransaction(ctx, conn, pgx.ReadOnly, func(tx pgx.Tx) error {
			return tx.QueryRow(ctx, sql, args...).Scan(targets...)
		})
	})
}
