// Package postgres streams a PostgreSQL database, version 14 or later, through logical replication.
// docs/design.md explains how it resumes, follows schema changes and copies tables.
package postgres

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"regexp"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/pgconnect"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/internal/tablefilter"
)

// Defaults of Options.
const (
	DefaultCopyWorkers  = 2
	DefaultPollInterval = 5 * time.Second
)

const (
	sourceKind = "postgres"
	sourceFlag = "--source"
)

// Options say what to capture. Zero values mean the defaults.
type Options struct {
	// URL is a connection string in URL or keyword form.
	URL string
	// RootCA has certificates as PEM. With it, only a TLS connection to a host that they vouch for is accepted.
	RootCA []byte
	// Login, if set, gives the user and password for each connection, given its host:port and the user in URL.
	Login func(ctx context.Context, address, user string) (name, password string, err error)
	// Slot names the replication slot, and starts the names of the publications and triggers.
	Slot string
	// Include and Exclude are table patterns.
	Include, Exclude []string
	// NoEventTrigger leaves the event trigger out of the set-up.
	NoEventTrigger bool
	// PollInterval is how often the catalog is checked for what the event trigger did not report.
	PollInterval time.Duration
	CopyWorkers  int
	// CopyRate limits copies to so many bytes a second.
	CopyRate int64
	// CopyProgress is told how many of the bytes being copied are done. Calls never overlap, and the last has done == total.
	CopyProgress func(done, total int64)
	Logger       *slog.Logger
}

// Source is a PostgreSQL database as a streamer.Source.
type Source struct {
	options Options
	filter  tablefilter.Filter
	config  *pgx.ConnConfig
	pool    *pgxpool.Pool
	sql     statements
	logger  *slog.Logger
}

// The longest suffix, such as _inserts, must still fit PostgreSQL's 63 bytes.
var (
	validSlot     = regexp.MustCompile(`^[a-z][a-z0-9_]{0,54}$`)
	notSlotLetter = regexp.MustCompile(`[^a-z0-9_]`)
)

// New checks the options. It connects only when the source is used.
func New(options Options) (*Source, error) {
	config, err := pgconnect.Parse(options.URL, sourceFlag)
	if err == nil && options.RootCA != nil {
		err = pgconnect.Trust(config, options.RootCA)
	}
	if err != nil {
		return nil, err
	}
	options.Slot = cmp.Or(strings.ToLower(options.Slot), defaultSlot(cmp.Or(config.Database, config.User)))
	if !validSlot.MatchString(options.Slot) {
		return nil, problem.Newf("use at most 55 letters, digits and underscores, starting with a letter", "%q cannot name a slot", options.Slot)
	}
	options.CopyWorkers = cmp.Or(options.CopyWorkers, DefaultCopyWorkers)
	options.PollInterval = cmp.Or(options.PollInterval, DefaultPollInterval)
	s := &Source{options: options, config: config, logger: cmp.Or(options.Logger, slog.Default())}
	if s.filter.Include, err = tablefilter.Parse(options.Include); err != nil {
		return nil, err
	}
	if s.filter.Exclude, err = tablefilter.Parse(options.Exclude); err != nil {
		return nil, err
	}
	if s.sql, err = newStatements(options.Slot, config.User, s.filter, !options.NoEventTrigger); err != nil {
		return nil, err
	}
	s.pool, err = s.newPool()
	return s, err
}

// defaultSlot differs by database, because a server's databases share one set of slot names.
func defaultSlot(database string) string {
	name := notSlotLetter.ReplaceAllString(strings.ToLower(database), "_")
	if name != database || len(name) > 40 {
		name = name[:min(len(name), 31)] + "_" + store.Hash([]byte(database))[:8]
	}
	return "waltrail_" + name
}

// Close ends the source's connections.
func (s *Source) Close() { s.pool.Close() }

// Identify implements streamer.Source. It also refuses a server or role that cannot stream.
func (s *Source) Identify(ctx context.Context) (change.Identity, error) {
	var (
		identity = change.Identity{Kind: sourceKind}
		version  int
		walLevel string
		standby  bool
	)
	err := s.pool.QueryRow(ctx, `SELECT current_database(), current_setting('server_version_num')::int, current_setting('wal_level'),
		pg_is_in_recovery(), (SELECT oid::text FROM pg_database WHERE datname = current_database())`).
		Scan(&identity.Name, &version, &walLevel, &standby, &identity.ID)
	switch {
	case err != nil:
		return identity, s.explain(err)
	case version < 140000:
		return identity, problem.Newf("upgrade the server", "PostgreSQL %d is too old: waltrail needs 14 or later", version/10000)
	case walLevel != "logical":
		return identity, problem.Newf("run ALTER SYSTEM SET wal_level = logical (on RDS, set rds.logical_replication = 1) and restart the server",
			"wal_level is %q, not \"logical\"", walLevel)
	case standby:
		return identity, problem.Temporary(fmt.Errorf("the server is a standby"), "point --source at the primary")
	}
	system, err := s.identifySystem(ctx)
	identity.ID = system + "/" + identity.ID
	return identity, err
}
