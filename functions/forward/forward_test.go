package forward

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/functions/forward/checkpoint"
	"github.com/waltrail/waltrail/functions/forward/routing"
	"github.com/waltrail/waltrail/functions/forward/sink"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/debezium"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/internal/testenv/storetest"
	"github.com/waltrail/waltrail/parquet/batchtest"
)

var (
	row          = batchtest.Row
	errThrottled = problem.Temporary("wait", errors.New("throttled"))
)

// recorder is a sink that writes down each event that it takes, as "key op seq.step".
type recorder struct {
	events []string
	// fails and rejects may be nil.
	fails, rejects func(line string) bool
}

// Send keeps the contract of a sink: no event passes a failed one of its key.
func (r *recorder) Send(_ context.Context, events []*sink.Event) error {
	failed := map[string]bool{}
	for _, event := range events {
		key := strings.Trim(string(event.Key), `{"id:}`)
		line := fmt.Sprintf("%s %c %d.%d", key, event.Op, event.Seq, event.Step)
		switch {
		case failed[key] || r.fails != nil && r.fails(line):
			failed[key] = true
		case r.rejects != nil && r.rejects(line):
			event.Rejected = "it does not fit the mapping"
		default:
			event.Sent = true
			r.events = append(r.events, line)
		}
	}
	if len(failed) > 0 {
		return errThrottled
	}
	return nil
}

func (*recorder) Close() {}

func (r *recorder) options() Options {
	return Options{
		Name:   "test",
		Open:   func(context.Context) (sink.Sink, error) { return r, nil },
		Logger: slog.New(slog.DiscardHandler),
		Settings: routing.Settings{
			Encoding: debezium.Options{Format: debezium.Envelope},
			Ops:      []change.Op{change.Insert, change.Update, change.Delete, change.Copied},
		},
	}
}

func (r *recorder) run(t *testing.T, archive store.Store) Result {
	t.Helper()
	result, err := New(archive, r.options()).Run(t.Context())
	require.NoError(t, err)
	return result
}

// withFakeTime runs a test on synctest's clock. The Parquet library pools its zstd decoders, and one that was made in
// the test would crash whoever used it afterwards. Two collections empty every sync.Pool.
func withFakeTime(t *testing.T, test func(*testing.T)) {
	defer runtime.GC()
	defer runtime.GC()
	synctest.Test(t, test)
}

// allEvents are those of writeArchive. The copied rows have the seq of the copy's end, and three steps each.
var allEvents = []string{"1 r 5.3", "2 r 5.6", "3 c 6.0", "1 u 7.0", "2 d 8.0", "1 u 9.0"}

func writeArchive(t *testing.T) (*storetest.Memory, *batchtest.Archive, *change.Table) {
	memory := storetest.NewMemory()
	archive := batchtest.New(t, memory)
	orders := archive.Alter(batchtest.Table(1, "orders", "note"), change.Marker{Stale: "it has not been copied yet"})
	archive.Copy(orders, row("1", "a"), row("2", "b"))
	archive.Commit(batchtest.Insert(orders, row("3", "c")), batchtest.Update(orders, nil, row("1", "x")))
	archive.Commit(batchtest.Delete(orders, row("2", "b")), batchtest.Update(orders, nil, row("1", "y")))
	archive.Cut()
	return memory, archive, orders
}

// writeSentArchive returns the archive of writeArchive after a run. Later batches need no history, so they are quick.
func writeSentArchive(t *testing.T) (*storetest.Memory, *batchtest.Archive, *change.Table) {
	memory, archive, orders := writeArchive(t)
	new(recorder).run(t, memory)
	return memory, archive, orders
}

// laterEvents are those of writeLaterBatches.
var laterEvents = []string{"4 c 10.0", "5 c 11.0", "4 u 12.0", "5 u 13.0", "4 d 14.0"}

func writeLaterBatches(archive *batchtest.Archive, orders *change.Table) {
	archive.Commit(batchtest.Insert(orders, row("4", "a")), batchtest.Insert(orders, row("5", "a")))
	archive.Cut()
	archive.Commit(batchtest.Update(orders, nil, row("4", "b")), batchtest.Update(orders, nil, row("5", "b")))
	archive.Commit(batchtest.Delete(orders, row("4", "b")))
	archive.Cut()
}

func byKey(events []string) map[string][]string {
	grouped := map[string][]string{}
	for _, line := range events {
		key, _, _ := strings.Cut(line, " ")
		grouped[key] = append(grouped[key], line)
	}
	return grouped
}

func TestEachRunSendsWhatIsNew(t *testing.T) {
	memory, archive, orders := writeArchive(t)
	r := &recorder{}
	require.Equal(t, Result{Sink: "test", Events: 6, Seq: 9, CaughtUp: true}, r.run(t, memory))
	require.Equal(t, allEvents, r.events)
	require.Equal(t, Result{Sink: "test", Seq: 9, CaughtUp: true}, r.run(t, memory))

	writeLaterBatches(archive, orders)
	r.run(t, memory)
	require.Equal(t, slices.Concat(allEvents, laterEvents), r.events)
}

func TestAFailingSink(t *testing.T) {
	memory, archive, orders := writeSentArchive(t)
	writeLaterBatches(archive, orders)

	withFakeTime(t, func(t *testing.T) {
		for seed := range uint64(10) {
			random := rand.New(rand.NewPCG(seed, 0))
			r := &recorder{fails: func(string) bool { return random.IntN(3) == 0 }}
			r.run(t, memory.Clone())
			require.Equal(t, byKey(laterEvents), byKey(r.events), "seed %d", seed)
		}
	})

	// A run gives up on a long outage, and the next one skips nothing.
	withFakeTime(t, func(t *testing.T) {
		r := &recorder{fails: func(string) bool { return true }}
		start := time.Now()
		result, err := New(memory, r.options()).Run(t.Context())
		require.ErrorIs(t, err, errThrottled)
		require.False(t, result.CaughtUp)
		require.Greater(t, time.Since(start), 30*time.Second)

		r.fails = nil
		r.run(t, memory)
		require.Equal(t, laterEvents, r.events)
	})
}

func TestAFaultAtEachStoreRequestLosesNothing(t *testing.T) {
	memory, archive, orders := writeSentArchive(t)
	writeLaterBatches(archive, orders)
	rejected := func(line string) bool { return line == "5 u 13.0" }
	want := slices.DeleteFunc(slices.Clone(laterEvents), rejected)
	counter := &storetest.Faulty{Store: memory.Clone()}
	(&recorder{rejects: rejected}).run(t, counter)

	withFakeTime(t, func(t *testing.T) {
		for _, fault := range storetest.Faults {
			for at := 1; at <= counter.Requests(); at++ {
				faulty := &storetest.Faulty{Store: memory.Clone(), At: at, Fault: fault}
				r := &recorder{rejects: rejected}
				_, _ = New(faulty, r.options()).Run(t.Context())
				first := r.events
				r.events = nil
				r.run(t, faulty)

				// The runs may overlap, but the first sends a start of the events, and the second all the rest.
				where := fmt.Sprintf("%s at request %d gives %v and %v", fault, at, first, r.events)
				require.True(t, slices.Equal(want[:len(first)], first), where)
				require.True(t, slices.Equal(want[len(want)-len(r.events):], r.events), where)
				require.GreaterOrEqual(t, len(first)+len(r.events), len(want), where)
				letters, err := checkpoint.Letters(t.Context(), faulty.Store, "test", 0)
				require.NoError(t, err)
				require.Len(t, letters, 1, where)
			}
		}
	})
}

func TestFollowSendsNewBatches(t *testing.T) {
	memory, archive, orders := writeSentArchive(t)
	followed := memory.Clone()
	writeLaterBatches(archive, orders)

	withFakeTime(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
		defer cancel()
		// The batches come a minute apart, so the lease is given up in between.
		for i, number := range []int64{3, 4} {
			key := store.Batches.Key(number)
			content, err := store.Read(ctx, memory, key)
			require.NoError(t, err)
			time.AfterFunc(time.Duration(i+1)*time.Minute, func() { followed.Put(key, content) })
		}

		r := &recorder{}
		_, err := New(followed, r.options()).Follow(ctx, time.Second, false)
		require.NoError(t, err)
		require.Equal(t, laterEvents, r.events)
	})
}

func TestReplay(t *testing.T) {
	memory, _, _ := writeArchive(t)
	for _, test := range []struct {
		name        string
		from, until Point
		want        []string
		wantErr     string
	}{
		{name: "everything", until: Point{End: true}, want: allEvents},
		{name: "a range", from: Point{Seq: 6}, until: Point{Seq: 8}, want: []string{"1 u 7.0", "2 d 8.0"}},
		{name: "a snapshot", from: Point{End: true, Snapshot: true}, want: []string{"1 r 9.3", "3 r 9.6"}},
		{name: "backwards", from: Point{Seq: 8}, until: Point{Seq: 6}, wantErr: "ends before it starts"},
		{name: "past the end", until: Point{Seq: 10}, wantErr: "ends at seq 9"},
	} {
		t.Run(test.name, func(t *testing.T) {
			r := &recorder{}
			_, err := New(memory, r.options()).Replay(t.Context(), test.from, test.until)
			if test.wantErr != "" {
				require.ErrorContains(t, err, test.wantErr)
			} else {
				require.NoError(t, err)
			}
			require.Equal(t, test.want, r.events)
			require.Empty(t, memory.Keys("sinks/"), "a replay writes no checkpoint")
		})
	}
}

func TestResendFollowsALetterWithTheLaterEventsOfItsKey(t *testing.T) {
	memory, _, _ := writeArchive(t)
	r := &recorder{rejects: func(line string) bool { return line == "1 r 5.3" || line == "3 c 6.0" }}
	require.EqualValues(t, 2, r.run(t, memory).Rejected)

	r = &recorder{rejects: func(line string) bool { return line == "3 c 6.0" }}
	_, err := New(memory, r.options()).Resend(t.Context())
	require.NoError(t, err)
	require.Equal(t, []string{"1 r 5.3", "1 u 7.0", "1 u 9.0"}, r.events)

	letters, err := checkpoint.Letters(t.Context(), memory, "test", 0)
	require.NoError(t, err)
	require.Len(t, letters, 1, "only the letter that is rejected again stays")
	require.EqualValues(t, 6, letters[0].Seq)
	require.Equal(t, "public.orders", letters[0].Table)
}

func TestAMisspeltColumnSendsNothing(t *testing.T) {
	memory, _, _ := writeArchive(t)
	r := &recorder{}
	options := r.options()
	column, err := routing.ParseColumn("orders.noet")
	require.NoError(t, err)
	options.ExcludedColumns = []routing.ColumnName{column}

	_, err = New(memory, options).Run(t.Context())
	require.ErrorContains(t, err, `"noet"`)
	require.Empty(t, r.events)
}
