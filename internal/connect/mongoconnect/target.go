package mongoconnect

import (
	"cmp"
	"context"
	"errors"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mongodoc"
	"github.com/waltrail/waltrail/internal/problem"
)

const insertBytes = 4 << 20

// Target fills empty collections. No transaction is that large, so after a failure it takes back what it has written.
type Target struct {
	database *mongo.Database
	// created collections are dropped again, and filled ones emptied.
	created, filled []string
}

// OpenTarget does not connect yet.
func OpenTarget(url string) (*Target, error) {
	settings, database, err := Parse(url)
	if err != nil {
		return nil, err
	}
	client, err := mongo.Connect(settings.SetWriteConcern(writeconcern.Majority()))
	if err != nil {
		return nil, problem.New("check --to", err)
	}
	return &Target{database: client.Database(database)}, nil
}

// Dialect implements restore.Loader, as do the methods below.
func (t *Target) Dialect() change.Dialect { return change.MongoDB }

func (t *Target) Prepare(ctx context.Context, table *change.Table) (created bool, err error) {
	name := table.Name.Name
	existing, err := t.database.ListCollectionNames(ctx, bson.D{{Key: "name", Value: name}})
	if err != nil {
		return false, problem.Temporary(
			"check the address in --to, the login and its authSource, and that the user has the role `readWrite`",
			err,
		)
	}
	if len(existing) == 0 {
		if err = t.database.CreateCollection(ctx, name); err != nil {
			return false, problem.New("give the user the role `readWrite`, or create the collection yourself", err)
		}
		t.created = append(t.created, name)
		return true, nil
	}
	if err = t.database.Collection(name).FindOne(ctx, bson.D{}).Err(); errors.Is(err, mongo.ErrNoDocuments) {
		return false, nil
	}
	return false, cmp.Or(
		err,
		problem.Newf(
			"restore into an empty database, empty the collection first, or choose others with --table",
			"it is not empty in the target",
		),
	)
}

func (t *Target) Fill(ctx context.Context, table *change.Table, rows func(visit func(change.Row) error) error) error {
	t.filled = append(t.filled, table.Name.Name)
	var waiting []bson.Raw
	var size int
	flush := func() error {
		if len(waiting) == 0 {
			return nil
		}
		_, err := t.database.Collection(table.Name.Name).
			InsertMany(ctx, waiting, options.InsertMany().SetOrdered(false))
		// The server's message quotes the document.
		if refusal, found := errors.AsType[mongo.ServerError](err); found && len(refusal.ErrorCodes()) > 0 {
			err = problem.Newf(
				"check its unique indexes and its validator, and the user's roles",
				"the target refuses a document with code %d",
				refusal.ErrorCodes()[0],
			)
		}
		waiting = nil
		size = 0
		return err
	}
	err := rows(func(row change.Row) error {
		document, err := mongodoc.Document(table, row)
		waiting = append(waiting, document)
		size += len(document)
		if err != nil || size < insertBytes {
			return err
		}
		return flush()
	})
	if err != nil {
		return err
	}
	return flush()
}

func (t *Target) Commit(context.Context) error {
	t.created = nil
	t.filled = nil
	return nil
}

// Close leaves documents behind only if the server is gone, and the next restore then says so.
func (t *Target) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	for _, name := range t.created {
		_ = t.database.Collection(name).Drop(ctx)
	}
	for _, name := range t.filled {
		_, _ = t.database.Collection(name).DeleteMany(ctx, bson.D{})
	}
	_ = t.database.Client().Disconnect(ctx)
}
