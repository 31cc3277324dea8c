// Package mongodb streams one database of a MongoDB replica set from its change stream. The commands create its main
// type, Source, for a mongodb:// address.
//
// A collection is archived as a table, and a document as a row of the columns that package mongodoc defines. An LSN is
// a cluster time, and the events with one cluster time make a transaction. Package capture does what is the same for
// every such source.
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
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/streamer"
	"github.com/waltrail/waltrail/streamer/capture"
	"github.com/waltrail/waltrail/streamer/privacy"
)

// Source implements streamer.Source. It changes nothing on the server.
type Source struct {
	options       streamer.SourceOptions
	filter        *privacy.Selection
	clientOptions *options.ClientOptions
	openHistory   capture.HistoryOpener
	// name is the database's.
	name string
	// db is the connection that the last Identify made.
	db *mongo.Database
	// visibleLSN is the end of the newest visibility window. Every later read must see all that comes before it, even
	// if another member of the replica set answers.
	visibleLSN atomic.Int64
}

// New checks the options, and does not connect.
func New(o streamer.SourceOptions, openHistory capture.HistoryOpener) (*Source, error) {
	s := &Source{options: o.WithDefaults(), openHistory: openHistory}
	var err error
	if s.clientOptions, s.name, err = mongoconnect.Parse(o.URL); err != nil {
		return nil, err
	}
	if o.RootCA != nil {
		if err := s.trustOnly(o.RootCA); err != nil {
			return nil, err
		}
	}

	withholds := func(e tableconfig.Entry) bool { return e.NewColumns == change.Withhold }
	if slices.ContainsFunc(s.options.Tables.Entries, withholds) {
		const fix = "give the column `document` a rule, and the fields to archive the rule keep"
		return nil, problem.Newf(fix, "new_columns: withhold cannot see a document's new fields")
	}
	s.filter, err = s.options.NewSelection()
	return s, err
}

// trustOnly demands TLS that is verified against some PEM certificates, whatever the address says.
func (s *Source) trustOnly(rootCA []byte) error {
	config := cmp.Or(s.clientOptions.TLSConfig, &tls.Config{MinVersion: tls.VersionTLS12})
	config.RootCAs = x509.NewCertPool()
	config.InsecureSkipVerify = false
	if !config.RootCAs.AppendCertsFromPEM(rootCA) {
		return problem.Newf("give PEM certificates", "--source-ca holds no certificate")
	}
	s.clientOptions.SetTLSConfig(config)
	return nil
}

// Identify connects. The identity is only the database's name. It is the collections' UUIDs and the archive's last
// change that show whether a cluster continues an archive.
func (s *Source) Identify(ctx context.Context) (change.Identity, error) {
	s.Close()
	if err := s.renewLogin(ctx); err != nil {
		return change.Identity{}, err
	}
	client, err := mongo.Connect(s.clientOptions)
	if err != nil {
		return change.Identity{}, problem.New("check --source", err)
	}
	s.db = client.Database(s.name)
	s.visibleLSN.Store(0)

	if err := s.checkVersion(ctx); err != nil {
		return change.Identity{}, err
	}
	// This also checks that the server is a replica set.
	_, err = s.database().Visibility(ctx)
	return change.Identity{Kind: string(change.MongoDB), ID: s.name, Name: s.name}, err
}

// renewLogin fetches the user and the password, if a secret has them.
func (s *Source) renewLogin(ctx context.Context) (err error) {
	if s.options.Login == nil {
		return nil
	}
	login := *cmp.Or(s.clientOptions.Auth, &options.Credential{})
	login.Username, login.Password, err = s.options.Login(ctx, s.clientOptions.Hosts[0], login.Username)
	if err != nil {
		return err
	}
	login.PasswordSet = true
	s.clientOptions.SetAuth(login)
	return nil
}

// checkVersion demands a server that can split large change events.
func (s *Source) checkVersion(ctx context.Context) error {
	var build struct {
		Version string  `bson:"version"`
		Numbers []int32 `bson:"versionArray"`
	}
	if err := s.db.RunCommand(ctx, bson.D{{Key: "buildInfo", Value: 1}}).Decode(&build); err != nil {
		return problem.Temporary("check the address, the login and its authSource", err)
	}
	if slices.Compare(build.Numbers, []int32{6, 0, 9}) < 0 {
		return problem.Newf("use 6.0.9 or later", "MongoDB %s is too old", build.Version)
	}
	return nil
}

// Close disconnects.
func (s *Source) Close() {
	if s.db != nil {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		_ = s.db.Client().Disconnect(ctx)
	}
}

// Start returns where a new archive begins, which is after the last write that a majority has.
func (s *Source) Start(ctx context.Context) (streamer.Position, error) {
	window, err := s.database().Visibility(ctx)
	if err != nil {
		return streamer.Position{}, err
	}
	return s.capture().Begin(ctx, window.End, time.Now(), position{From: window.End}.encode())
}

// Stream appends the change stream's changes to the archive until ctx ends or the connection fails.
func (s *Source) Stream(ctx context.Context, archive streamer.Archive) error {
	return s.capture().Stream(ctx, archive)
}

// Snapshot returns a consistent view of the collections, for the diff command. Identify must have been called.
func (s *Source) Snapshot(ctx context.Context) (streamer.Snapshot, error) {
	snapshot, err := s.capture().Snapshot(ctx)
	return shaped{Snapshot: snapshot}, err
}

// shaped is a snapshot whose documents can be split into the archive's columns. It implements streamer.Documents.
type shaped struct{ streamer.Snapshot }

// Shape gives a table a column for each field that the archived table schema keeps apart or omits.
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
		Database:      s.database(),
		OpenHistory:   s.openHistory,
		Resume:        s.database().resume,
	}
}

func (s *Source) database() database { return database{Source: s} }
