// Package mysql streams one database of a MySQL or MariaDB server from its row binlog.
package mysql

import (
	"context"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/connect/serviceurl"
	"github.com/waltrail/waltrail/internal/filter/tablefilter"
	"github.com/waltrail/waltrail/streamer"
	"github.com/waltrail/waltrail/streamer/capture"
	"github.com/waltrail/waltrail/streamer/mysql/mysqldb"
)

// Source implements streamer.Source. It changes nothing on the server.
type Source struct {
	options streamer.SourceOptions
	filter  tablefilter.Filter
	at      *serviceurl.Address
	// server is the one that the last Identify chose.
	server *mysqldb.Server
	// refusals counts how often in a row the server has refused to go on from the LSN refusedAt.
	refusals  int
	refusedAt int64
}

// New checks the options, and does not connect.
func New(options streamer.SourceOptions) (s *Source, err error) {
	s = &Source{options: options.WithDefaults()}
	if s.at, err = mysqldb.ParseAddress(options.URL); err != nil {
		return nil, err
	}
	s.at.Vault = options.Login
	s.at.RootCA = options.RootCA
	s.filter, err = tablefilter.New(options.Include, options.Exclude)
	return s, err
}

// Identify chooses a host. No id outlasts a failover, so the GTIDs show whether a server continues an archive.
func (s *Source) Identify(ctx context.Context) (change.Identity, error) {
	s.Close()
	server, err := mysqldb.Open(ctx, s.at)
	if err != nil {
		return change.Identity{}, err
	}
	s.server = server
	return change.Identity{Kind: string(change.MySQL), ID: server.Database, Name: server.Database}, nil
}

// Close implements streamer.Source, as do Start and Stream.
func (s *Source) Close() {
	if s.server != nil {
		s.server.Close()
	}
}

func (s *Source) Start(ctx context.Context) (streamer.Position, error) {
	if err := s.checkSettings(); err != nil {
		return streamer.Position{}, err
	}
	executed, _, err := s.server.Logged(ctx)
	if err != nil {
		return streamer.Position{}, explainAccess(err)
	}
	return s.capture().Begin(ctx, mysqldb.LSN(executed), time.Now(), place{Before: executed.String()}.encode())
}

func (s *Source) Stream(ctx context.Context, archive streamer.Archive) error {
	if err := s.checkSettings(); err != nil {
		return err
	}
	return s.capture().Stream(ctx, archive)
}

// Snapshot is for diff. It follows Identify.
func (s *Source) Snapshot(ctx context.Context) (streamer.Snapshot, error) {
	return s.capture().Snapshot(ctx)
}

func (s *Source) capture() *capture.Source {
	d := database{s.server, s}
	return &capture.Source{
		SourceOptions: s.options,
		Filter:        s.filter,
		Dialect:       change.MySQL,
		Database:      d,
		Resume:        d.resume,
	}
}

// database implements capture.Database.
type database struct {
	*mysqldb.Server
	source *Source
}

func (d database) wants(name change.Name) bool {
	return name.Schema == d.Database && d.source.filter.Takes(name)
}

func (d database) name(schema, table string) change.Name {
	return change.Name{Schema: d.Fold(schema), Name: d.Fold(table)}
}

func (d database) Catalog(ctx context.Context) (capture.Catalog, error) {
	return d.Tables(ctx, "", d.wants)
}
