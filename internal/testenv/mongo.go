package testenv

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// Mongo is a throwaway replica set of one member.
type Mongo struct {
	*mongo.Client
	address string
}

// StartMongo starts a server, with further flags of mongod, and waits until it takes writes.
func StartMongo(t testing.TB, flags ...string) *Mongo {
	t.Helper()
	_, address := startMongod(t, flags...)
	m := connectMongo(t, options.Client().SetHosts([]string{address}).SetDirect(true))
	m.Run(t, "admin", `{"replSetInitiate": {"_id": "rs0", "members": [{"_id": 0, "host": "`+address+`"}]}}`)
	Eventually(t, "MongoDB takes writes",
		func() bool { return m.Run(t, "admin", `{"hello": 1}`).Lookup("isWritablePrimary").Boolean() })
	return m
}

// startMongod starts a member of the replica set rs0, and returns it with its address.
func startMongod(t testing.TB, flags ...string) (*Process, string) {
	t.Helper()
	port := FreePort()
	common := []string{
		"--bind_ip", "127.0.0.1", "--port", strconv.Itoa(port), "--nounixsocket",
		"--dbpath", t.TempDir(), "--replSet", "rs0", "--quiet", "--wiredTigerCacheSizeGB", "0.25",
		"--setParameter", "diagnosticDataCollectionEnabled=false",
	}
	process, url := listen(t, port, exec.Command(Program(t, "mongod"), slices.Concat(common, flags)...))
	return process, strings.TrimPrefix(url, "http://")
}

// connectMongo connects to the hosts that the first settings have.
func connectMongo(t testing.TB, settings ...*options.ClientOptions) *Mongo {
	t.Helper()
	client, err := mongo.Connect(settings...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Disconnect(context.Background()) })
	return &Mongo{client, strings.Join(settings[0].Hosts, ",")}
}

// URL is a database's connection string.
func (m *Mongo) URL(database string) string { return "mongodb://" + m.address + "/" + database }

// Run runs commands in Extended JSON, and returns the last answer.
func (m *Mongo) Run(t testing.TB, database string, commands ...string) bson.Raw {
	t.Helper()
	return m.run(t.Context(), t, database, commands)
}

// Transact runs commands in one transaction.
func (m *Mongo) Transact(t testing.TB, database string, commands ...string) {
	t.Helper()
	require.NoError(t, m.UseSession(t.Context(), func(ctx context.Context) error {
		session := mongo.SessionFromContext(ctx)
		require.NoError(t, session.StartTransaction())
		m.run(ctx, t, database, commands)
		return session.CommitTransaction(ctx)
	}))
}

func (m *Mongo) run(ctx context.Context, t testing.TB, database string, commands []string) (answer bson.Raw) {
	t.Helper()
	for _, text := range commands {
		var command bson.Raw
		require.NoError(t, bson.UnmarshalExtJSON([]byte(text), false, &command))
		var err error
		if answer, err = m.Database(database).RunCommand(ctx, command).Raw(); err != nil {
			t.Fatalf("%.200s: %v", text, err)
		}
	}
	return answer
}

// Rows returns the bytes of a database's documents, as sorted lines.
func (m *Mongo) Rows(t testing.TB, database string) (rows []string) {
	t.Helper()
	names, err := m.Database(database).ListCollectionNames(t.Context(), bson.D{})
	require.NoError(t, err)
	for _, name := range names {
		cursor, err := m.Database(database).Collection(name).Find(t.Context(), bson.D{})
		require.NoError(t, err)
		for cursor.Next(t.Context()) {
			rows = append(rows, fmt.Sprintf("%s %q\n", name, []byte(cursor.Current)))
		}
		require.NoError(t, cursor.Err())
	}
	return slices.Sorted(slices.Values(rows))
}
