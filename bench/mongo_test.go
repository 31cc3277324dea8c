//go:build bench

package bench

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/waltrail/waltrail/internal/testenv"
)

// mongoBench is a collection of products with MongoDB's defaults, and the folder of its archives.
type mongoBench struct {
	t         *testing.T
	server    *testenv.Mongo
	products  *mongo.Collection
	home      string
	documents int
}

func TestMongoDB(t *testing.T) {
	documents, err := strconv.Atoi(cmp.Or(os.Getenv("DOCUMENTS"), "500000"))
	require.NoError(t, err)
	server := testenv.StartMongo(t, "--oplogSize", "4096")
	server.Run(t, "shop", `{"create": "products"}`)
	b := mongoBench{t, server, server.Database("shop").Collection("products"), t.TempDir(), documents}
	for round := range rounds {
		b.stream(fmt.Sprint("drain", round))
	}
	const baseline = "The Go driver, discarding what it reads"

	start := b.now()
	b.insert()
	race(fmt.Sprintf("MongoDB: %d inserts", documents),
		contender{baseline, b.watch(start)},
		contender{"`stream --once`", b.checked("drain", "c")})

	race("MongoDB: the first copy",
		contender{baseline, b.find},
		contender{"`stream --once`", b.checked("copy", "r")})

	start = b.now()
	_, err = b.products.UpdateMany(t.Context(), bson.M{}, bson.M{"$inc": bson.M{"price_cents": 1}})
	require.NoError(t, err)
	race(fmt.Sprintf("MongoDB: %d updates, with no images", documents),
		contender{baseline, b.watch(start)},
		contender{"`stream --once`", b.checked("drain", "u")})
}

// now returns a cluster time after every write so far.
func (b mongoBench) now() *bson.Timestamp {
	seconds, counter := b.server.Run(b.t, "admin", `{"hello": 1}`).Lookup("lastWrite", "opTime", "ts").Timestamp()
	return &bson.Timestamp{T: seconds, I: counter + 1}
}

func (b mongoBench) insert() {
	for first := 0; first < b.documents; first += 100 {
		var products []bson.M
		for i := first; i < min(first+100, b.documents); i++ {
			products = append(products, bson.M{
				"_id":         i,
				"tenant_id":   i % 200,
				"sku":         fmt.Sprint("SKU-", i),
				"title":       "Product " + bson.NewObjectID().Hex(),
				"price_cents": int64(i * 37 % 100000),
				"weight":      float64(i%50000) / 8,
				"in_stock":    i%3 == 0,
				"attrs":       bson.M{"color": []string{"red", "green", "blue"}[i%3], "size": i % 50},
				"updated_at":  time.Now(),
			})
		}
		_, err := b.products.InsertMany(b.t.Context(), products)
		require.NoError(b.t, err)
	}
}

func (b mongoBench) stream(archive string) sample {
	return measure(b.t, exec.Command(filepath.Join(programs, "waltrail"), "stream", "--once",
		"--source", b.server.URL("shop"), "--archive", filepath.Join(b.home, archive)))
}

// checked streams, and demands one change with an op for each product, with its whole document.
func (b mongoBench) checked(prefix, op string) func(int) sample {
	return func(round int) sample {
		archive := fmt.Sprint(prefix, round)
		result := b.stream(archive)
		const count = `SELECT count(*), count(DISTINCT after['_id']) FROM '%s/batches/*/*.parquet'
			WHERE op = '%s' AND after['document'] LIKE '%%SKU-%%'`
		got := testenv.DuckDB(b.t, fmt.Sprintf(count, filepath.Join(b.home, archive), op))
		require.Equal(b.t, fmt.Sprint(b.documents, "|", b.documents), got, "changes, and different ones")
		return result
	}
}

func (b mongoBench) watch(start *bson.Timestamp) func(int) sample {
	return func(int) sample {
		began := time.Now()
		settings := options.ChangeStream().SetStartAtOperationTime(start)
		events, err := b.products.Watch(b.t.Context(), mongo.Pipeline{}, settings)
		require.NoError(b.t, err)
		defer events.Close(b.t.Context())
		return b.discard(began, events.Next)
	}
}

func (b mongoBench) find(int) sample {
	began := time.Now()
	cursor, err := b.products.Find(b.t.Context(), bson.M{})
	require.NoError(b.t, err)
	defer cursor.Close(b.t.Context())
	return b.discard(began, cursor.Next)
}

// discard reads one result for each product. It runs in this process, so its sample has only the time.
func (b mongoBench) discard(began time.Time, next func(context.Context) bool) sample {
	for range b.documents {
		require.True(b.t, next(b.t.Context()))
	}
	return sample{seconds: time.Since(began).Seconds()}
}
