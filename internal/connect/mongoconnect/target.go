package mongoconnect

import (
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

// insertBytes is the size at which waiting documents are sent.
const insertBytes = 4 << 20

// Target is a database whose empty collections restore fills. It implements restore.Loader. A restore is too large for
// a MongoDB transaction, so Target notes what it writes, and undoes that itself after a failure.
type Target struct {
	database *mongo.Database
	// Unless Commit is called, Close drops the collections in created, and empties those in filled.
	created, filled []string
}

// OpenTarget returns the target that a connection string names. It does not wait for a connection.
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

// Dialect implements restore.Loader.
func (t *Target) Dialect() change.Dialect { return change.MongoDB }

// Prepare creates a table's collection if it is missing. It fails if the collection has any document.
func (t *Target) Prepare(ctx context.Context, table *change.Table) (created bool, err error) {
	name := table.Name.Name
	existing, err := t.database.ListCollectionNames(ctx, bson.D{{Key: "name", Value: name}})
	if err != nil {
		const fix = "check the address in --to, the login and its authSource, " +
			"and that the user has the role `readWrite`"
		return false, problem.Temporary(fix, err)
	}
	if len(existing) > 0 {
		return false, t.checkEmpty(ctx, name)
	}

	if err := t.database.CreateCollection(ctx, name); err != nil {
		return false, problem.New("give the user the role `readWrite`, or create the collection yourself", err)
	}
	t.created = append(t.created, name)
	return true, nil
}

func (t *Target) checkEmpty(ctx context.Context, collection string) error {
	err := t.database.Collection(collection).FindOne(ctx, bson.D{}).Err()
	if errors.Is(err, mongo.ErrNoDocuments) {
		return nil
	}
	if err != nil {
		return err
	}
	const fix = "restore into an empty database, empty the collection first, or choose others with --table"
	return problem.Newf(fix, "it is not empty in the target")
}

// Fill inserts a table's rows into its collection.
func (t *Target) Fill(ctx context.Context, table *change.Table, rows func(visit func(change.Row) error) error) error {
	name := table.Name.Name
	t.filled = append(t.filled, name)

	var waiting []bson.Raw
	var waitingBytes int
	flush := func() error {
		err := t.insert(ctx, name, waiting)
		waiting = nil
		waitingBytes = 0
		return err
	}
	add := func(row change.Row) error {
		document, err := mongodoc.Document(table, row)
		if err != nil {
			return err
		}
		waiting = append(waiting, document)
		waitingBytes += len(document)
		if waitingBytes < insertBytes {
			return nil
		}
		return flush()
	}

	if err := rows(add); err != nil {
		return err
	}
	return flush()
}

func (t *Target) insert(ctx context.Context, collection string, documents []bson.Raw) error {
	if len(documents) == 0 {
		return nil
	}
	_, err := t.database.Collection(collection).InsertMany(ctx, documents, options.InsertMany().SetOrdered(false))

	// Report only the code of a refusal, since the server's message quotes the document.
	refusal, refused := errors.AsType[mongo.ServerError](err)
	if refused && len(refusal.ErrorCodes()) > 0 {
		const fix = "check its unique indexes and its validator, and the user's roles"
		return problem.Newf(fix, "the target refuses a document with code %d", refusal.ErrorCodes()[0])
	}
	return err
}

// Commit keeps Close from undoing what has been written.
func (t *Target) Commit(context.Context) error {
	t.created = nil
	t.filled = nil
	return nil
}

// Close undoes whatever has not been committed, and disconnects. If that fails, the next restore reports that the
// collection is not empty.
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
