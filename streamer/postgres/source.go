// Package postgres streams a PostgreSQL database, version 14 or later, through logical replication.
//
// Its main type is Source, which the commands pass to streamer.Run, or use to set up, examine and compare a database.
// For each connection there is a session. It decodes the stream (decode.go), checks that the stream continues the
// archive (resume.go), has a tracker follow schema changes (tracker.go), and copies stale tables (copy.go).
package postgres

import (
	"cmp"
	"context"
	"log/slog"
	"regexp"
	"strings"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/filter/tablefilter"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/streamer"
)

// Defaults of Options.
const (
	DefaultPollInterval = 5 * time.Second
	DefaultSnapshotAge  = 15 * time.Minute
)

const (
	sourceKind  = "postgres"
	sourceFlag  = "--source"
	standbyFlag = "--standby"
)

// Options say what to capture. Zero values mean the defaults. URL may be in keyword form too.
type Options struct {
	streamer.SourceOptions
	// Standby, if set, is the connection string of a standby that holds the slot and serves the copies.
	Standby string
	// Slot names the replication slot, and starts the names of the publications and triggers.
	Slot string
	// NoEventTrigger leaves the event trigger out of the set-up.
	NoEventTrigger bool
	// SessionTrigger adds a trigger to each table that says which database user made each change.
	SessionTrigger bool
	// PollInterval is how often the catalog is checked for what the event trigger did not report.
	PollInterval time.Duration
	// SnapshotAge is when a copy moves on to a new snapshot, if it can, so that vacuum is not held back.
	SnapshotAge time.Duration
}

// Source is a PostgreSQL database as a streamer.Source.
type Source struct {
	options Options
	filter  tablefilter.Filter
	// server is the primary.
	*server
	// upstream has the slot and serves the copies. It is the primary too, unless there is a standby.
	upstream *server
	sql      statements
	logger   *slog.Logger
}

// The longest suffix, such as _inserts, must still fit PostgreSQL's 63 bytes.
var (
	// A slot's name with the longest suffix, such as _inserts, must still fit PostgreSQL's 63 bytes.
	validSlot     = regexp.MustCompile(`^[a-z][a-z0-9_]{0,54}$`)
	notSlotLetter = regexp.MustCompile(`[^a-z0-9_]`)
)

// New checks the options. It connects only when the source is used.
func New(options Options) (*Source, error) {
	options.SourceOptions = options.WithDefaults()
	primary, err := newServer(options.URL, sourceFlag, options)
	if err != nil {
		return nil, err
	}
	upstream := primary
	if options.Standby != "" {
		upstream, err = newServer(options.Standby, standbyFlag, options)
		if err != nil {
			return nil, err
		}
	}

	database := cmp.Or(primary.config.Database, primary.config.User)
	options.Slot = cmp.Or(strings.ToLower(options.Slot), defaultSlot(database))
	options.PollInterval = cmp.Or(options.PollInterval, DefaultPollInterval)
	options.SnapshotAge = cmp.Or(options.SnapshotAge, DefaultSnapshotAge)
	if !validSlot.MatchString(options.Slot) {
		return nil, problem.Newf("use at most 55 letters, digits and underscores, starting with a letter",
			"%q cannot name a slot", options.Slot)
	}
	if options.SessionTrigger && options.NoEventTrigger {
		return nil, problem.Newf("leave one of the two flags out", "--session-trigger needs the event trigger")
	}

	s := &Source{options: options, server: primary, upstream: upstream, logger: options.Logger}
	s.filter, err = tablefilter.New(options.Include, options.Exclude)
	if err != nil {
		return nil, err
	}
	s.sql, err = newStatements(options, primary.config.User, s.filter)
	return s, err
}

// defaultSlot names the slot after the database, because a server's databases share one set of slot names.
// A name that had to be changed gets a hash, to keep it apart from others.
func defaultSlot(database string) string {
	name := notSlotLetter.ReplaceAllString(strings.ToLower(database), "_")
	if name != database || len(name) > 40 {
		name = name[:min(len(name), 31)] + "_" + store.Hash([]byte(database))[:8]
	}
	return "waltrail_" + name
}

// Close ends the source's connections.
func (s *Source) Close() {
	s.pool.Close()
	s.upstream.pool.Close()
}

// Identify implements streamer.Source. It also refuses a server or role that cannot stream.
func (s *Source) Identify(ctx context.Context) (change.Identity, error) {
	identity := change.Identity{Kind: sourceKind}
	if err := s.locate(ctx); err != nil {
		return identity, err
	}

	const query = `
		SELECT current_database(), current_setting('server_version_num')::int, current_setting('wal_level'),
			(SELECT oid::text FROM pg_database WHERE datname = current_database())`
	var version int
	var walLevel, databaseOID string
	if err := s.pool.QueryRow(ctx, query).Scan(&identity.Name, &version, &walLevel, &databaseOID); err != nil {
		return identity, s.explain(err)
	}
	if version < 140000 {
		return identity, problem.Newf("upgrade the server",
			"PostgreSQL %d is too old: waltrail needs 14 or later", version/10000)
	}
	if walLevel != "logical" {
		return identity, problem.Newf(
			"run ALTER SYSTEM SET wal_level = logical (on RDS, set rds.logical_replication = 1) and restart the server",
			"wal_level is %q, not \"logical\"", walLevel)
	}

	system, err := s.identifySystem(ctx)
	if err != nil {
		return identity, err
	}
	if identity.Encoding, err = s.convertedEncoding(ctx); err != nil {
		return identity, err
	}
	identity.ID = system + "/" + databaseOID
	if s.upstream.isStandby {
		return identity, s.checkStandby(ctx, system, identity.Name)
	}
	return identity, nil
}
