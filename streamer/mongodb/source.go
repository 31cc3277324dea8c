// Package mongodb streams one database of a MongoDB replica set from its change stream.
package mongodb

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"slices"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mongodoc"
	"github.com/waltrail/waltrail/internal/config/tableconfig"
	"github.com/waltrail/waltrail/internal/connect/mongoconnect"
	"github.com/waltrail/waltrail/internal/filter/tablefilter"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/streamer"
	"github.com/waltrail/waltrail/streamer/capture"
)

// Source implements streamer.Source. It changes nothing on the server.
type Source struct {
	options  streamer.SourceOptions
	filter   tablefilter.Filter
	settings *options.ClientOptions
	name     string
	// database is that of the last Identify.
	database *mongo.Database
	// seen is the newest horizon, which no later read may be behind.
	seen atomic.Int64
}

// New checks the options, and does not connect.
func New(o streamer.SourceOptions) (s *Source, err error) {
	s = &Source{options: o.WithDefaults()}
	if s.settings, s.name, err = mongoconnect.Parse(o.URL); err != nil {
		return nil, err
	}
	if o.RootCA != nil {
		config := cmp.Or(s.settings.TLSConfig, &tls.Config{MinVersion: tls.VersionTLS12})
		config.RootCAs = x509.NewCertPool()
		config.InsecureSkipVerify = false
		if !config.RootCAs.AppendCertsFromPEM(o.RootCA) {
			return nil, problem.Newf("give PEM certificates", "--source-ca holds no certificate")
		}
		s.settings.SetTLSConfig(config)
	}
	if slices.ContainsFunc(
		s.options.Tables.Entries,
		func(e tableconfig.Entry) bool { return e.NewColumns == change.Withhold },
	) {
		return nil, problem.Newf(
			"give the column `document` a rule, and the fields to archive the rule keep",
			"new_columns: withhold cannot see a document's new fields",
		)
	}
	s.filter, err = tablefilter.New(o.Include, o.Exclude)
	return s, err
}

// Identify connects. The collections' ids and the last change show whether a cluster continues an archive.
func (s *Source) Identify(ctx context.Context) (identity change.Identity, err error) {
	s.Close()
	if s.options.Login != nil {
		login := *cmp.Or(s.settings.Auth, &options.Credential{})
		if login.Username, login.Password, err = s.options.Login(ctx, s.settings.Hosts[0], login.Username); err != nil {
			return identity, err
		}
		login.PasswordSet = true
		s.settings.SetAuth(login)
	}
	client, err := mongo.Connect(s.settings)
	if err != nil {
		return identity, problem.New("check --source", err)
	}
	s.database = client.Database(s.name)
	s.seen.Store(0)
	var build struct {
		Version string  `bson:"version"`
		Numbers []int32 `bson:"versionArray"`
	}
	if err := s.database.RunCommand(ctx, bson.D{{Key: "buildInfo", Value: 1}}).Decode(&build); err != nil {
		return identity, problem.Temporary("check the address, the login and its authSource", err)
	}
	if slices.Compare(build.Numbers, []int32{6, 0, 9}) < 0 {
		return identity, problem.Newf("use 6.0.9 or later", "MongoDB %s is too old", build.Version)
	}
	_, err = database{s}.Horizon(ctx)
	return change.Identity{Kind: string(change.MongoDB), ID: s.name, Name: s.name}, err
}

// Close implements streamer.Source, as do Start and Stream.
func (s *Source) Close() {
	if s.database != nil {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		_ = s.database.Client().Disconnect(ctx)
	}
}

func (s *Source) Start(ctx context.Context) (streamer.Position, error) {
	horizon, err := database{s}.Horizon(ctx)
	if err != nil {
		return streamer.Position{}, err
	}
	return s.capture().Begin(ctx, horizon.End, time.Now(), place{From: horizon.End}.encode())
}

func (s *Source) Stream(ctx context.Context, archive streamer.Archive) error {
	return s.capture().Stream(ctx, archive)
}

// Snapshot is for diff. It follows Identify.
func (s *Source) Snapshot(ctx context.Context) (streamer.Snapshot, error) {
	snapshot, err := s.capture().Snapshot(ctx)
	return shaped{snapshot}, err
}

// shaped implements streamer.Documents.
type shaped struct{ streamer.Snapshot }

func (shaped) Shape(table, archived *change.Table) {
	var fields []string
	for _, column := range archived.Columns {
		fields = append(fields, column.Name)
	}
	for _, column := range archived.Omitted {
		fields = append(fields, column.Name)
	}
	table.Columns = mongodoc.Columns(fields)
}

func (s *Source) capture() *capture.Source {
	return &capture.Source{
		SourceOptions: s.options,
		Filter:        s.filter,
		Dialect:       change.MongoDB,
		Database:      database{s},
		Resume:        database{s}.resume,
	}
}
