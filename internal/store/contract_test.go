package store_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/internal/testenv/storetest"
)

// testContract checks what every Store must do. Each check gets an empty store from newStore.
func testContract(t *testing.T, newStore func(*testing.T) store.Store) {
	t.Run("life of an object", func(t *testing.T) { checkLifeOfAnObject(t, newStore(t)) })
	t.Run("reading a part", func(t *testing.T) { checkReadingAPart(t, newStore(t)) })
	t.Run("one of many writers wins", func(t *testing.T) { checkOneOfManyWritersWins(t, newStore(t)) })
	t.Run("listing is ordered and paged", func(t *testing.T) { checkListing(t, newStore(t)) })
	t.Run("large objects", func(t *testing.T) { checkLargeObject(t, newStore(t)) })
	t.Run("preparing an archive", func(t *testing.T) { checkPrepareArchive(t, newStore(t)) })
}

func TestMemoryKeepsTheContract(t *testing.T) {
	testContract(t, func(*testing.T) store.Store { return storetest.NewMemory() })
}

// The whole contract syncs the disk thousands of times, so for a directory it is an integration test.
func TestADirectoryKeepsTheQuickPartsOfTheContract(t *testing.T) {
	s := newDirectory(t)
	checkLifeOfAnObject(t, s)
	checkReadingAPart(t, s)
	checkPrepareArchive(t, s)
}

func TestADirectoryListsInTheOrderOfS3(t *testing.T) {
	s := newDirectory(t)
	// By file name, the folder "a" would come first.
	keys := []string{"a-b", "a.txt", "a/1", "a/2", "a0"}
	for _, key := range keys {
		require.NoError(t, create(t, s, key, ""))
	}
	for i, after := range slices.Concat([]string{""}, keys) {
		page, err := s.List(t.Context(), "", after)
		require.NoError(t, err)
		got := []string{}
		for _, object := range page {
			got = append(got, object.Key)
		}
		require.Equal(t, keys[i:], got)
	}
}

func newDirectory(t *testing.T) store.Store { return open(t, t.TempDir()+"/new") }

func open(t *testing.T, location string) store.Store {
	s, err := store.Open(t.Context(), location)
	require.NoError(t, err)
	return s
}

func create(t *testing.T, s store.Store, key, content string) error {
	return s.Create(t.Context(), key, strings.NewReader(content), nil)
}

func requireContent(t *testing.T, s store.Store, key, want string) {
	t.Helper()
	got, err := store.Read(t.Context(), s, key)
	require.NoError(t, err)
	if string(got) != want {
		t.Fatalf("%s holds %.20q, want %.20q", key, got, want)
	}
}

func requireExists(t *testing.T, s store.Store, key string, want bool) {
	t.Helper()
	got, err := s.Exists(t.Context(), key)
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func checkLifeOfAnObject(t *testing.T, s store.Store) {
	ctx := t.Context()
	requireExists(t, s, "a/b", false)
	require.NoError(t, create(t, s, "a/b", "first"))
	requireExists(t, s, "a/b", true)

	require.ErrorIs(t, create(t, s, "a/b", "second"), store.ErrExists)
	require.ErrorIs(t, store.Commit(ctx, s, "a/b", strings.NewReader("second"), nil), store.ErrConflict)
	require.NoError(t, store.Commit(ctx, s, "a/b", strings.NewReader("first"), nil))
	requireContent(t, s, "a/b", "first")

	require.NoError(t, s.Delete(ctx, "a/b"))
	require.NoError(t, s.Delete(ctx, "a/b"))
	requireExists(t, s, "a/b", false)
	_, err := s.Get(ctx, "a/b")
	require.ErrorIs(t, err, store.ErrNotFound)
}

func checkReadingAPart(t *testing.T, s store.Store) {
	require.NoError(t, create(t, s, "digits", "0123456789"))
	part := make([]byte, 3)
	require.NoError(t, s.ReadAt(t.Context(), "digits", part, 7))
	require.Equal(t, "789", string(part))
	require.Error(t, s.ReadAt(t.Context(), "digits", part, 8), "the part reaches past the end")
	require.ErrorIs(t, s.ReadAt(t.Context(), "other", part, 0), store.ErrNotFound)
}

func checkOneOfManyWritersWins(t *testing.T, s store.Store) {
	for round := range 20 {
		key := fmt.Sprint("race/", round)
		errs := make([]error, 8)
		var writers sync.WaitGroup
		for i := range errs {
			writers.Go(func() { errs[i] = create(t, s, key, fmt.Sprint(i)) })
		}
		writers.Wait()

		winner := slices.Index(errs, nil)
		requireContent(t, s, key, fmt.Sprint(winner))
		for _, err := range slices.Delete(errs, winner, winner+1) {
			require.ErrorIs(t, err, store.ErrExists)
		}
	}
}

func checkListing(t *testing.T, s store.Store) {
	var keys []string
	for i := range store.PageSize + 50 {
		keys = append(keys, fmt.Sprintf("in/%02d/%04d", i/400, i))
	}
	for _, key := range slices.Concat(keys, []string{"in.txt", "other/1"}) {
		require.NoError(t, create(t, s, key, "abc"))
	}

	// Start behind the first key, on each side of a folder's end, and behind the last key.
	for _, after := range []int{0, 399, 400, len(keys) - 1} {
		got := []string{}
		for object, err := range store.Walk(t.Context(), s, "in/", keys[after]) {
			require.NoError(t, err)
			require.Equal(t, int64(3), object.Size)
			got = append(got, object.Key)
		}
		require.Equal(t, keys[after+1:], got, "behind %s", keys[after])
	}
}

// smallestPart is the least size that S3 allows for a part of an upload.
const smallestPart = 5 << 20

// largeContent fills two parts and some of a third.
func largeContent() []byte {
	content := make([]byte, 11<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	return content
}

func checkLargeObject(t *testing.T, s store.Store) {
	content := largeContent()
	store.SetPartSize(s, smallestPart)
	require.NoError(t, s.Create(t.Context(), "big", bytes.NewReader(content), nil))
	requireContent(t, s, "big", string(content))
}

func checkPrepareArchive(t *testing.T, s store.Store) {
	require.ErrorIs(t, store.CheckArchive(t.Context(), s), store.ErrNotFound)
	require.NoError(t, store.PrepareArchive(t.Context(), s))
	require.NoError(t, store.PrepareArchive(t.Context(), s))

	require.NoError(t, s.Delete(t.Context(), store.LabelKey))
	require.NoError(t, create(t, s, store.LabelKey, `{"format": 3}`))
	err := store.PrepareArchive(t.Context(), s)
	require.ErrorContains(t, err, "upgrade waltrail")
	require.True(t, problem.IsPermanent(err))
}
