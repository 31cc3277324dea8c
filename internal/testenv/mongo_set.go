package testenv

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"
)

// MongoSet is a throwaway replica set of three members, which demand TLS. Its client follows the primary.
type MongoSet struct {
	*Mongo
	// Certificate is that of every member, as PEM.
	Certificate []byte
	members     map[string]*Process
}

// NewCertificate returns a self-signed certificate for 127.0.0.1, and its key, both as PEM.
func NewCertificate(t testing.TB) (certificate, key []byte) {
	t.Helper()
	keyFile := filepath.Join(t.TempDir(), "key.pem")
	printed := Output(t, exec.Command(Program(t, "openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes",
		"-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", keyFile))
	key, err := os.ReadFile(keyFile)
	require.NoError(t, err)
	return []byte(printed + "\n"), key
}

// StartMongoSet starts the members, and waits until one takes writes.
func StartMongoSet(t testing.TB) *MongoSet {
	t.Helper()
	certificate, key := NewCertificate(t)
	pair := filepath.Join(t.TempDir(), "pair.pem")
	require.NoError(t, os.WriteFile(pair, slices.Concat(certificate, key), 0o600))

	set := &MongoSet{Certificate: certificate, members: map[string]*Process{}}
	var addresses, entries []string
	for id := range 3 {
		process, address := startMongod(t, "--tlsMode", "requireTLS", "--tlsCertificateKeyFile", pair,
			"--tlsCAFile", pair, "--tlsAllowConnectionsWithoutCertificates")
		set.members[address] = process
		addresses = append(addresses, address)
		entries = append(entries, fmt.Sprintf(`{"_id": %d, "host": "%s"}`, id, address))
	}

	trusted := x509.NewCertPool()
	require.True(t, trusted.AppendCertsFromPEM(certificate))
	secure := options.Client().SetTLSConfig(&tls.Config{RootCAs: trusted, MinVersion: tls.VersionTLS12})
	first := connectMongo(t, options.Client().SetHosts(addresses[:1]).SetDirect(true), secure)
	first.Run(t, "admin", `{"replSetInitiate": {"_id": "rs0", "members": [`+strings.Join(entries, ",")+`]}}`)

	following := options.Client().
		SetHosts(addresses).
		SetReplicaSet("rs0").
		SetServerSelectionTimeout(2 * time.Minute).
		SetWriteConcern(writeconcern.Majority())
	set.Mongo = connectMongo(t, following, secure)
	Eventually(t, "every member can be elected", func() bool {
		status := set.Run(t, "admin", `{"replSetGetStatus": 1}`)
		return status.Lookup("votingMembersCount").AsInt64() == int64(len(addresses))
	})
	return set
}

// URL is a database's connection string, with no word of TLS.
func (s *MongoSet) URL(database string) string { return s.Mongo.URL(database) + "?replicaSet=rs0" }

// Primary returns the member that takes writes.
func (s *MongoSet) Primary(t testing.TB) *Process {
	t.Helper()
	return s.members[s.Run(t, "admin", `{"hello": 1}`).Lookup("me").StringValue()]
}
