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
	"sync"
	"sync/atomic"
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
	// AllowPooler lets the connection strings be a pooler's. It is for a source that is only asked for its status.
	AllowPooler bool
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
	// diskRiskFix is the next step while the slot can fill the server's disk, and otherwise nil.
	diskRiskFix atomic.Pointer[string]
	// identityRetry belongs to the set-up, and then to the polls, one at a time.
	identityRetry identityRetry
	// warnedCounted has the OIDs of the tables that warnCounted has logged.
	warnedCounted sync.Map
}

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
	if err := checkSlotName(options.Slot); err != nil {
		return nil, err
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
		SELECT current_database(), (SELECT oid::text FROM pg_database WHERE datname = current_database()),
			current_setting('server_version_num')::int, EXISTS (SELECT FROM pg_extension WHERE extname = 'citus'),
			` + walLevelColumns
	var (
		databaseOID string
		version     int
		hasCitus    bool
		level       walLevel
	)
	row := s.pool.QueryRow(ctx, query)
	if err := row.Scan(&identity.Name, &databaseOID, &version, &hasCitus, &level.set, &level.effective); err != nil {
		return identity, s.explain(err)
	}
	switch {
	case version < 140000:
		return identity, problem.Newf("upgrade the server",
			"PostgreSQL %d is too old: waltrail needs 14 or later", version/10000)
	case hasCitus:
		return identity, problem.Newf("archive a database without it; if no table uses it, DROP EXTENSION citus",
			"Citus is not supported: one slot would miss the rows of distributed tables, which are on other nodes")
	case !level.allowsSlotOnPrimary():
		return identity, problem.Newf(s.findProvider(ctx).logicalFix, "wal_level is %q, not \"logical\"", level.set)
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
		if err := s.checkStandby(ctx, system, identity.Name); err != nil {
			return identity, err
		}
	}
	s.checkDiskRisk(ctx)
	return identity, nil
}

// walLevel has the settings wal_level and effective_wal_level. The second is empty before PostgreSQL 19.
type walLevel struct{ set, effective string }

// walLevelColumns selects the two fields of a walLevel.
const walLevelColumns = "current_setting('wal_level'), coalesce(current_setting('effective_wal_level', true), '')"

// isLogical reports whether the WAL can be decoded as it is written now.
func (l walLevel) isLogical() bool { return cmp.Or(l.effective, l.set) == "logical" }

// allowsSlotOnPrimary reports whether a primary can have a logical slot. From PostgreSQL 19 on, the first such slot
// raises the level from replica by itself.
func (l walLevel) allowsSlotOnPrimary() bool {
	return l.isLogical() || l.effective == "replica"
}
