package manifests

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/internal/testenv/storetest"
)

// manifestLog is a store of nothing but manifests. It keeps only the newest, since opening must not need others.
type manifestLog struct {
	store.Store
	newest int64
	files  map[string][]byte
}

func (l *manifestLog) List(_ context.Context, _, after string) (page []store.Object, _ error) {
	number, _ := store.Manifests.Number(after)
	for number++; number <= l.newest && len(page) < store.PageSize; number++ {
		page = append(page, store.Object{Key: store.Manifests.Key(number)})
	}
	return page, nil
}

func (l *manifestLog) Get(_ context.Context, key string) (io.ReadCloser, error) {
	if file, found := l.files[key]; found {
		return io.NopCloser(bytes.NewReader(file)), nil
	}
	return nil, store.ErrNotFound
}

// appendManifest consumes a batch a minute, and expires those older than an hour or two.
func appendManifest(t testing.TB, c *Catalog) []byte {
	now := time.Unix(60*c.Number, 0).UTC()
	m, err := c.Next(now)
	require.NoError(t, err)
	m.Archive = "a"
	m.Batches = []Batch{{Number: m.Number, Created: now, FirstSeq: m.Number, LastSeq: m.Number, StateBase: m.Number}}
	if len(c.Milestones) > 2 {
		m.Floor = c.Milestones[0].Batch + 1
	}
	file, err := m.Encode()
	require.NoError(t, err)
	require.NoError(t, c.Apply(m))
	return file
}

func TestOpeningAHundredThousandManifests(t *testing.T) {
	want := NewCatalog()
	log := &manifestLog{files: map[string][]byte{}}
	for log.newest < 100_000+checkpointEvery {
		log.newest++
		log.files[store.Manifests.Key(log.newest)] = appendManifest(t, want)
		delete(log.files, store.Manifests.Key(log.newest-100))
		if log.newest > 2*checkpointEvery && log.newest < 100_000 {
			continue
		}
		counted := &storetest.Faulty{Store: log}
		got, err := Open(t.Context(), counted)
		if err != nil || !SameJSON(got, want) || counted.Requests() >= 45 {
			t.Fatalf(
				"%d manifests: %d requests, %v\n got %+v\nwant %+v",
				log.newest,
				counted.Requests(),
				err,
				got,
				want,
			)
		}
		if log.newest%checkpointEvery == checkpointEvery-1 {
			t.Logf("%d manifests: %d requests", log.newest, counted.Requests())
		}
	}
}

func TestAFalseCheckpointIsRefused(t *testing.T) {
	c := NewCatalog()
	for c.Number < checkpointEvery-1 {
		appendManifest(t, c)
	}
	m, err := c.Next(time.Now())
	require.NoError(t, err)
	require.NoError(t, c.CheckCheckpoint(m))
	c.Files[1] = []File{{Key: "left out of the checkpoint"}}
	if c.CheckCheckpoint(m) == nil {
		t.Fatal("it was accepted")
	}
}

func FuzzManifest(f *testing.F) {
	f.Add(
		`"number":1,"tables":[{"table_id":1,"fields":[{"id":100,"column_id":1,"type":{"kind":"string"}}]}],"events":[{"op":"s","schema_id":1}],` +
			`"descriptions":[{"table_id":1,"schema_id":1,"columns":[{"id":1}],"field_ids":[100]}]`,
	)
	f.Add(`"number":1,"descriptions":[null,{}],"tables":[null],"purge":["x"]`)
	f.Fuzz(func(t *testing.T, fields string) {
		file := fmt.Appendf(nil, `{"format":1,%s,"checksum":"%s"}`, fields, store.BlankChecksum)
		require.NoError(t, store.FillChecksum(file))
		m, err := decode(file)
		if c := NewCatalog(); err == nil && c.Apply(m) == nil {
			// What was accepted must survive a checkpoint.
			c.Number = checkpointEvery - 1
			if next, err := c.Next(time.Now()); err != nil || c.CheckCheckpoint(next) != nil {
				t.Fatal(err, c.CheckCheckpoint(next))
			}
		}
	})
}

type testKey struct{ *ecdsa.PrivateKey }

func (k testKey) PublicKey(context.Context) (PublicKey, error) {
	return x509.MarshalPKIXPublicKey(k.Public())
}

func (k testKey) Sign(_ context.Context, message []byte) ([]byte, error) {
	digest := sha256.Sum256(message)
	return ecdsa.SignASN1(rand.Reader, k.PrivateKey, digest[:])
}

func sampleSeal(t testing.TB) []byte {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	seal, err := NewSeal(t.Context(), testKey{key}, &Manifest{Archive: "a", Number: 12, SHA256: store.Hash(nil)}, nil)
	require.NoError(t, err)
	return seal.File()
}

func TestEveryBitOfASealCounts(t *testing.T) {
	file := sampleSeal(t)
	for bit := range 8 * len(file) {
		flipped := bytes.Clone(file)
		flipped[bit/8] ^= 1 << (bit % 8)
		if _, err := ParseSeal(flipped); err == nil {
			t.Fatalf("accepted:\n%s", flipped)
		}
	}
}

func FuzzSeal(f *testing.F) {
	f.Add(sampleSeal(f))
	f.Fuzz(func(t *testing.T, file []byte) {
		if seal, err := ParseSeal(file); err == nil && (seal.Manifest != 12 || !bytes.Equal(seal.File(), file)) {
			t.Fatalf("accepted:\n%s", file)
		}
	})
}
