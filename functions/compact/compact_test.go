package compact

import (
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/functions/audit"
	"github.com/waltrail/waltrail/functions/audit/audittest"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/internal/testenv/storetest"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet/batchtest"
)

const usersID = 7

// fixture is an archive in memory with one table, users(id, name).
type fixture struct {
	t       *testing.T
	archive *storetest.Memory
	source  *batchtest.Archive
	users   *change.Table
	options Options
	signer  manifests.Signer
}

func newFixture(t *testing.T) *fixture {
	archive := storetest.NewMemory()
	source := batchtest.New(t, archive)
	return &fixture{
		t:       t,
		archive: archive,
		source:  source,
		users:   source.Create(batchtest.Table(usersID, "users", "name")),
		options: Options{Logger: slog.New(slog.DiscardHandler)},
		signer:  audittest.NewSigner(t),
	}
}

// clone returns a fixture with a copy of the archive, to which no further changes can be added.
func (f *fixture) clone(t *testing.T) *fixture {
	return &fixture{t: t, archive: f.archive.Clone(), options: f.options, signer: f.signer}
}

// insert writes a batch with a transaction for each name. A row's id is the seq of its insert.
func (f *fixture) insert(names ...string) {
	for _, name := range names {
		id := strconv.FormatInt(f.source.Seq()+1, 10)
		f.source.Commit(batchtest.Insert(f.users, batchtest.Row(id, name)))
	}
	f.source.Cut()
}

func (f *fixture) compact() Result {
	f.t.Helper()
	result, err := New(f.archive, f.options).Run(f.t.Context())
	require.NoError(f.t, err)
	return result
}

// seal fails the test unless the auditor accepts everything that the compactor has done.
func (f *fixture) seal() {
	f.t.Helper()
	_, err := audit.New(f.archive, audit.Options{Signer: f.signer}).Run(f.t.Context())
	require.NoError(f.t, err)
}

func (f *fixture) catalog() *manifests.Catalog {
	f.t.Helper()
	catalog, err := manifests.Open(f.t.Context(), f.archive)
	require.NoError(f.t, err)
	return catalog
}

// names returns the name in each change of the table's history, in order.
func (f *fixture) names() []string {
	f.t.Helper()
	catalog := f.catalog()
	var names []string
	for _, file := range catalog.Files[usersID] {
		_, err := file.Scan(f.t.Context(), f.archive, catalog.TableSchemas, func(c *change.Change) error {
			names = append(names, batchtest.Texts(c.After)[1])
			return nil
		})
		require.NoError(f.t, err)
	}
	return names
}

// storedFiles returns the table's history files that are in the store, whether or not they are listed.
func (f *fixture) storedFiles() []string {
	return f.archive.Keys(fmt.Sprintf("%s%d/", manifests.HistoryFolder, usersID))
}

func (f *fixture) storedBatches() []int64 {
	var numbers []int64
	for _, key := range f.archive.Keys(store.Batches.Folder) {
		number, _ := store.Batches.Number(key)
		numbers = append(numbers, number)
	}
	return numbers
}

func TestRunCompactsEachChangeOnce(t *testing.T) {
	f := newFixture(t)
	f.insert("ann", "bob")
	f.insert("cy")

	// The table's creation is a change too, and goes into a file of markers.
	require.Equal(t, Result{Manifests: 1, Batches: 3, Changes: 4, FilesAdded: 2, CaughtUp: true}, f.compact())
	require.Equal(t, []string{"ann", "bob", "cy"}, f.names())

	keys := f.archive.Keys("")
	require.Equal(t, Result{CaughtUp: true}, f.compact(), "a second run has nothing to do")
	require.Equal(t, keys, f.archive.Keys(""))
}

func TestCompactorsTakeTurns(t *testing.T) {
	f := newFixture(t)
	compactors := []*Compactor{New(f.archive, f.options), New(f.archive, f.options)}
	names := []string{"ann", "bob", "cy"}
	for i, name := range names {
		f.insert(name)
		_, err := compactors[i%2].Run(t.Context())
		require.NoError(t, err)
	}
	require.Equal(t, names, f.names())
}

// racingStore lets a rival act just before the first manifest is written.
type racingStore struct {
	store.Store
	rival func()
}

func (s racingStore) Create(ctx context.Context, key string, body store.Body, metadata map[string]string) error {
	if key == store.Manifests.Key(1) {
		s.rival()
	}
	return s.Store.Create(ctx, key, body, metadata)
}

func TestLosingARaceIsNoError(t *testing.T) {
	f := newFixture(t)
	f.insert("ann")
	racing := racingStore{Store: f.archive, rival: func() {
		f.insert("bob")
		f.compact()
	}}

	result, err := New(racing, f.options).Run(t.Context())
	require.NoError(t, err)
	require.Equal(t, Result{CaughtUp: true}, result)
	require.Equal(t, []string{"ann", "bob"}, f.names())
	require.Len(t, f.storedFiles(), 1, "the loser's file is swept")
}

func TestSweepSparesFilesThatMayYetBeCommitted(t *testing.T) {
	f := newFixture(t)
	f.insert("ann")
	f.compact()
	table := f.catalog().Tables[usersID]
	abandoned := manifests.FileKey(table, 1, store.Hash([]byte("abandoned")))
	underWay := manifests.FileKey(table, 2, store.Hash([]byte("under way")))
	f.archive.Put(abandoned, nil)
	f.archive.Put(underWay, nil)

	f.compact()
	require.NotContains(t, f.storedFiles(), abandoned)
	require.Contains(t, f.storedFiles(), underWay)
	require.Equal(t, []string{"ann"}, f.names())
}

func TestMergedFilesAreDeletedOnlyWhenOldUnpinnedAndSealed(t *testing.T) {
	f := newFixture(t)
	names := strings.Split("abcdefgh", "")
	var merged int
	for _, name := range names {
		f.insert(name)
		merged += f.compact().FilesMerged
	}
	require.Equal(t, 8, merged, "eight small files are worth a merge")
	require.Len(t, f.catalog().Files[usersID], 1)
	require.Equal(t, names, f.names())
	require.Zero(t, f.compact().Manifests, "KeepMerged has not passed")

	f.options.KeepMerged = time.Nanosecond
	require.NoError(t, manifests.MovePin(t.Context(), f.archive, usersID, 1, nil))
	require.Zero(t, f.compact().Manifests, "the warehouse has pinned the files")

	require.NoError(t, manifests.MovePin(t.Context(), f.archive, usersID, f.catalog().Number, []int64{1}))
	require.EqualValues(t, 1, f.compact().Manifests, "the purge is announced")
	require.Zero(t, f.compact().FilesDeleted, "the purge is not sealed")
	require.Len(t, f.storedFiles(), 9)

	f.seal()
	require.Equal(t, 8, f.compact().FilesDeleted)
	require.Len(t, f.storedFiles(), 1)
	require.Empty(t, f.catalog().Removed)
	require.Equal(t, names, f.names())
}

func TestBatchesExpireOnlyWhenOldAndSealed(t *testing.T) {
	f := newFixture(t)
	f.insert("ann")
	f.insert("bob")
	f.options.KeepBatches = time.Minute // The batches are an hour old.
	f.compact()
	require.Zero(t, f.compact().Manifests, "their compaction is not sealed")

	f.seal()
	f.options.KeepBatches = 2 * time.Hour
	require.Zero(t, f.compact().Manifests, "they are too young")

	f.options.KeepBatches = time.Minute
	require.EqualValues(t, 1, f.compact().Manifests, "their expiry is announced")
	require.Zero(t, f.compact().BatchesDeleted, "their expiry is not sealed")

	f.seal()
	require.Equal(t, 2, f.compact().BatchesDeleted)
	require.Equal(t, []int64{3}, f.storedBatches(), "the streamer needs the newest batch to resume")
	require.Equal(t, []string{"ann", "bob"}, f.names())
}

func TestASealOfAnotherManifestIsRefused(t *testing.T) {
	f := newFixture(t)
	f.insert("ann")
	f.compact()
	f.seal()
	m, err := manifests.Read(t.Context(), f.archive, 1)
	require.NoError(t, err)
	m.Created = m.Created.Add(time.Second)
	altered, err := m.Encode()
	require.NoError(t, err)
	f.archive.Put(store.Manifests.Key(1), altered)

	_, err = New(f.archive, f.options).Run(t.Context())
	require.ErrorIs(t, err, store.ErrAltered)
}

func TestAFaultAtAnyRequestLosesNothing(t *testing.T) {
	// The run under test deletes an expired batch and compacts a new one.
	base := newFixture(t)
	base.options.KeepBatches = time.Minute
	base.insert("ann")
	for range 2 {
		base.compact()
		base.seal()
	}
	base.insert("bob")

	counter := &storetest.Faulty{Store: base.archive.Clone()}
	_, err := New(counter, base.options).Run(t.Context())
	require.NoError(t, err)

	for _, fault := range storetest.Faults {
		for at := 1; at <= counter.Requests(); at++ {
			t.Run(fmt.Sprint(fault, " at ", at), func(t *testing.T) {
				f := base.clone(t)
				compactor := New(&storetest.Faulty{Store: f.archive, At: at, Fault: fault}, f.options)
				if _, err := compactor.Run(t.Context()); err != nil {
					require.ErrorIs(t, err, storetest.ErrInjected)
					_, err = compactor.Run(t.Context())
					require.NoError(t, err)
				}
				require.Equal(t, []string{"ann", "bob"}, f.names())
				require.Len(t, f.storedFiles(), 2)
				require.Equal(t, []int64{2, 3}, f.storedBatches())
			})
		}
	}
}
