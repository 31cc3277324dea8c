package store_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/internal/testenv"
)

func TestMain(m *testing.M) {
	testenv.Isolate()
	m.Run()
}

func open(t *testing.T, location string) store.Store {
	s, err := store.Open(t.Context(), location)
	require.NoError(t, err)
	return s
}

func openBucket(t *testing.T, endpoint string) store.Store {
	t.Setenv("AWS_ENDPOINT_URL", endpoint)
	return open(t, "s3://"+testenv.Bucket+"/a prefix/")
}

// onEachStore makes a test part of the acceptance suite.
func onEachStore(t *testing.T, test func(*testing.T, store.Store)) {
	t.Run("directory", func(t *testing.T) { test(t, open(t, t.TempDir()+"/new")) })
	t.Run("gofakes3", func(t *testing.T) { test(t, openBucket(t, testenv.StartS3(t, nil))) })
	t.Run("versitygw", func(t *testing.T) { test(t, openBucket(t, testenv.StartVersity(t))) })
}

func create(t *testing.T, s store.Store, key, content string) error {
	return s.Create(t.Context(), key, strings.NewReader(content), nil)
}

func wantError(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got error %v, want %v", got, want)
	}
}

func wantContent(t *testing.T, s store.Store, key, want string) {
	t.Helper()
	got, err := store.Read(t.Context(), s, key)
	if err != nil || string(got) != want {
		t.Fatalf("%s holds %.20q (%v), want %.20q", key, got, err, want)
	}
}

func TestLifeOfAnObject(t *testing.T) {
	onEachStore(t, func(t *testing.T, s store.Store) {
		ctx := t.Context()
		wantExists := func(want bool) {
			t.Helper()
			if got, err := s.Exists(ctx, "a/b"); got != want || err != nil {
				t.Fatalf("exists: %v, %v", got, err)
			}
		}
		wantExists(false)
		require.NoError(t, create(t, s, "a/b", "first"))
		wantExists(true)
		wantError(t, create(t, s, "a/b", "second"), store.ErrExists)
		wantError(t, store.Commit(ctx, s, "a/b", strings.NewReader("second"), nil), store.ErrConflict)
		require.NoError(t, store.Commit(ctx, s, "a/b", strings.NewReader("first"), nil))
		wantContent(t, s, "a/b", "first")
		require.NoError(t, s.Delete(ctx, "a/b"))
		require.NoError(t, s.Delete(ctx, "a/b"))
		wantExists(false)
		_, err := s.Get(ctx, "a/b")
		wantError(t, err, store.ErrNotFound)
	})
}

func TestOneOfManyWritersWins(t *testing.T) {
	onEachStore(t, func(t *testing.T, s store.Store) {
		for round := range 20 {
			key := fmt.Sprint("race/", round)
			errs := make([]error, 8)
			var writers sync.WaitGroup
			for i := range errs {
				writers.Go(func() { errs[i] = create(t, s, key, fmt.Sprint(i)) })
			}
			writers.Wait()
			winner := slices.Index(errs, nil)
			wantContent(t, s, key, fmt.Sprint(winner))
			for _, err := range slices.Delete(errs, winner, winner+1) {
				wantError(t, err, store.ErrExists)
			}
		}
	})
}

func TestListingIsOrderedAndPaged(t *testing.T) {
	onEachStore(t, func(t *testing.T, s store.Store) {
		var want []string
		for i := range store.PageSize + 50 {
			want = append(want, fmt.Sprintf("in/%02d/%04d", i/400, i))
		}
		for _, key := range slices.Concat(want, []string{"in.txt", "other/1"}) {
			require.NoError(t, create(t, s, key, "abc"))
		}
		for _, skip := range []int{0, 399, 400, len(want) - 1} {
			var got []string
			for object, err := range store.Walk(t.Context(), s, "in/", want[skip]) {
				got = append(got, object.Key)
				if err != nil || object.Size != 3 {
					t.Fatal(object, err)
				}
			}
			if !slices.Equal(got, want[skip+1:]) {
				t.Fatalf("behind %s: %d keys, want %d", want[skip], len(got), len(want)-skip-1)
			}
		}
	})
}

func TestLargeObjectsGoInParts(t *testing.T) {
	content := make([]byte, 11<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	onEachStore(t, func(t *testing.T, s store.Store) {
		store.SetPartSize(s, 5<<20)
		require.NoError(t, s.Create(t.Context(), "big", bytes.NewReader(content), nil))
		wantContent(t, s, "big", string(content))
	})
	t.Run("versitygw refuses to overwrite", func(t *testing.T) {
		s := openBucket(t, testenv.StartVersity(t))
		store.SetPartSize(s, 5<<20)
		require.NoError(t, create(t, s, "big", "small"))
		wantError(t, s.Create(t.Context(), "big", bytes.NewReader(content), nil), store.ErrExists)
		wantContent(t, s, "big", "small")
	})
}

func TestPrepareArchive(t *testing.T) {
	onEachStore(t, func(t *testing.T, s store.Store) {
		wantError(t, store.CheckArchive(t.Context(), s), store.ErrNotFound)
		require.NoError(t, store.PrepareArchive(t.Context(), s))
		require.NoError(t, store.PrepareArchive(t.Context(), s))
		require.NoError(t, s.Delete(t.Context(), store.LabelKey))
		require.NoError(t, create(t, s, store.LabelKey, `{"format": 2}`))
		if err := store.PrepareArchive(
			t.Context(),
			s,
		); !problem.IsPermanent(err) ||
			!strings.Contains(err.Error(), "upgrade waltrail") {
			t.Fatalf("a newer format: %v", err)
		}
	})
}

func TestCommitRecognisesItsOwnLostReply(t *testing.T) {
	var puts atomic.Int64
	s := openBucket(t, testenv.StartS3(t, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.Method == http.MethodPut && puts.Add(1) == 1 {
			server.ServeHTTP(discard{}, r)
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		server.ServeHTTP(w, r)
	}))
	require.NoError(t, store.Commit(t.Context(), s, "key", strings.NewReader("ours"), nil))
	if puts.Load() != 2 {
		t.Fatalf("%d PUTs, want a retry", puts.Load())
	}
}

func TestErrorsOfAmazonS3NameTheirCause(t *testing.T) {
	for _, c := range []struct {
		status     int
		code, want string
	}{{403, "InvalidObjectState", "restore the object"}, {400, "KMS.DisabledException", "KMS key"}, {403, "AccessDenied", "KMS key"}} {
		s := openBucket(t, testenv.StartS3(t, func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			http.Error(w, "<Error><Code>"+c.code+"</Code></Error>", c.status)
		}))
		if _, err := s.Get(t.Context(), "key"); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: %v", c.code, err)
		}
	}
	if _, err := store.Open(t.Context(), "s3://fast--use1-az4--x-s3/shop"); !problem.IsPermanent(err) {
		t.Errorf("a directory bucket: %v", err)
	}
}

type discard struct{}

func (discard) Header() http.Header         { return http.Header{} }
func (discard) Write(b []byte) (int, error) { return len(b), nil }
func (discard) WriteHeader(int)             {}

// numbered lists the batches from first to last, without storing them.
type numbered struct {
	store.Store
	first, last int64
	requests    int
}

func (n *numbered) List(_ context.Context, _, after string) (page []store.Object, _ error) {
	n.requests++
	from, _ := store.Batches.Number(after)
	for number := max(n.first, from+1); number <= n.last && len(page) < store.PageSize; number++ {
		page = append(page, store.Object{Key: store.Batches.Key(number)})
	}
	return page, nil
}

func TestNewestTakesFewRequests(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	lasts := []int64{0, 1, 999, 1000, 1001, 2000, 3000, 100_000}
	for range 100 {
		lasts = append(lasts, random.Int64N(1<<random.IntN(27)))
	}
	for _, last := range lasts {
		s := &numbered{first: 1 + random.Int64N(last+1)/2, last: last}
		if got, err := store.Batches.Newest(t.Context(), s, 0); got != last || err != nil || s.requests > 40 {
			t.Fatalf("%d to %d: found %d in %d requests (%v)", s.first, last, got, s.requests, err)
		}
	}
}
