// Package mysql streams one database of a MySQL or MariaDB server from its row binlog. The commands create its main
// type, Source, for a mysql:// address.
//
// This package decodes the binlog and keeps the position in it, as a set of GTIDs. Package mysqldb runs the SQL,
// mysqlddl reads the binlog's statements, and capture does what is the same for every such source.
package mysql

import (
	"context"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/connect/serviceurl"
	"github.com/waltrail/waltrail/streamer"
	"github.com/waltrail/waltrail/streamer/capture"
	"github.com/waltrail/waltrail/streamer/mysql/mysqldb"
	"github.com/waltrail/waltrail/streamer/privacy"
)

// Source implements streamer.Source. It changes nothing on the server.
type Source struct {
	options streamer.SourceOptions
	filter  *privacy.Selection
	address *serviceurl.Address
	// openHistory is as in capture.Source.
	openHistory capture.HistoryOpener
	// server is the one that the last Identify chose.
	server *mysqldb.Server
	// readFailures counts how often in a row the server could not read its binlog at the LSN failedAt.
	readFailures int
	failedAt     int64
}

// New checks the options, and does not connect.
func New(options streamer.SourceOptions, openHistory capture.HistoryOpener) (*Source, error) {
	s := &Source{options: options.WithDefaults(), openHistory: openHistory}
	var err error
	if s.address, err = mysqldb.ParseAddress(options.URL); err != nil {
		return nil, err
	}
	s.address.Credentials = options.Login
	s.address.RootCA = options.RootCA
	s.filter, err = s.options.NewSelection()
	return s, err
}

// Identify chooses a host and connects. The identity is only the database's name, because no server's id outlasts a
// failover. It is the GTIDs that show whether a server continues an archive.
func (s *Source) Identify(ctx context.Context) (change.Identity, error) {
	s.Close()
	server, err := mysqldb.Open(ctx, s.address)
	if err != nil {
		return change.Identity{}, err
	}
	s.server = server
	return change.Identity{Kind: string(change.MySQL), ID: server.Database, Name: server.Database}, nil
}

// Close ends the source's idle connections.
func (s *Source) Close() {
	if s.server != nil {
		s.server.Close()
	}
}

// Start returns where a new archive begins, which is after the server's last transaction.
func (s *Source) Start(ctx context.Context) (streamer.Position, error) {
	if err := s.checkSettings(); err != nil {
		return streamer.Position{}, err
	}
	executed, _, err := s.server.GTIDSets(ctx)
	if err != nil {
		return streamer.Position{}, explainAccess(err)
	}
	start := position{Before: executed.String()}
	return s.capture().Begin(ctx, mysqldb.LSN(executed), time.Now(), start.encode())
}

// Stream appends the binlog's changes to the archive until ctx ends or the connection fails.
func (s *Source) Stream(ctx context.Context, archive streamer.Archive) error {
	if err := s.checkSettings(); err != nil {
		return err
	}
	return s.capture().Stream(ctx, archive)
}

// Snapshot returns a consistent view of the tables, for the diff command. Identify must have been called.
func (s *Source) Snapshot(ctx context.Context) (streamer.Snapshot, error) {
	return s.capture().Snapshot(ctx)
}

func (s *Source) capture() *capture.Source {
	d := database{Server: s.server, source: s}
	return &capture.Source{
		SourceOptions: s.options,
		Filter:        s.filter,
		Dialect:       change.MySQL,
		Database:      d,
		OpenHistory:   s.openHistory,
		Cascades:      capture.Cascades{Weigher: s.server.Weigher, Copies: mysqldb.Copies},
		Resume:        d.resume,
	}
}

// database is the chosen server together with the source's choice of tables. It implements capture.Database.
type database struct {
	*mysqldb.Server
	source *Source
}

// wants reports whether a table is to be captured.
func (d database) wants(name change.Name) bool {
	return name.Schema == d.Database && d.source.filter.Takes(name)
}

// name returns the name by which the archive knows a table that the binlog names.
func (d database) name(schema, table string) change.Name {
	return change.Name{Schema: d.FoldName(schema), Name: d.FoldName(table)}
}

// ListTables reads the wanted tables from the source's catalog.
func (d database) ListTables(ctx context.Context) (capture.TableList, error) {
	var all []change.Name
	list, err := d.Tables(ctx, "", func(name change.Name) bool {
		all = append(all, name)
		return d.wants(name)
	})
	list.AllNames = all
	return list, err
}
