package forward

// A dead letter only names its event. To send that again, the feed is read once more from the oldest letter on, through
// a filter that lets the letters' events pass, and whatever must follow them.

import (
	"context"
	"math"
	"slices"

	"github.com/waltrail/waltrail/functions/forward/changefeed"
	"github.com/waltrail/waltrail/functions/forward/checkpoint"
	"github.com/waltrail/waltrail/functions/forward/events"
	"github.com/waltrail/waltrail/functions/forward/sink"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/store"
)

// maxResentLetters bounds the memory of Resend.
const maxResentLetters = 100_000

// Resend sends the events of the sink's dead letters again. Each is followed by the later events of its key, so that
// the last one to arrive is still the newest. A letter is deleted unless its event is rejected again.
func (f *Forwarder) Resend(ctx context.Context) (Result, error) {
	f.beginCall(defaultMaxOutage)
	defer f.endCall()

	err := f.catchUpAndResend(ctx)
	f.result.CaughtUp = err == nil
	return f.result, err
}

func (f *Forwarder) catchUpAndResend(ctx context.Context) error {
	newest, err := f.prepareAtEnd(ctx)
	if err != nil {
		return err
	}
	stored, err := checkpoint.Newest(ctx, f.archive, f.options.Name)
	if err != nil {
		return err
	}
	if stored == nil {
		// Only replays have fed this sink. Taking the lease would give it a checkpoint.
		return f.resendLetters(ctx, math.MaxInt64)
	}

	return f.withLease(ctx, math.MaxInt64, func(lease *checkpoint.Lease) error {
		if err := f.catchUp(lease, newest); err != nil {
			return err
		}
		return f.resendLetters(lease.Context, lease.Position().Seq)
	})
}

// resendLetters sends the letters' events, and those that follow them up to lastSeq.
func (f *Forwarder) resendLetters(ctx context.Context, lastSeq int64) error {
	letters, err := checkpoint.Letters(ctx, f.archive, f.options.Name, maxResentLetters)
	if err != nil {
		return err
	}
	// An index that never stored a document cannot supply the TOAST values of its later versions.
	f.router.CompleteRows = f.options.CompleteRows || f.options.Traits.Form == sink.Documents
	defer func() { f.router.CompleteRows = f.options.CompleteRows }()

	rejectedAgain := map[string]bool{}
	for start, group := range groupByStart(letters) {
		// A connection may drop an event that it has sent already, as a duplicate.
		f.sender.disconnect()
		from, err := f.positionAt(ctx, start)
		if err != nil {
			return err
		}
		newest, err := store.Batches.Newest(ctx, f.archive, 0)
		if err != nil {
			return err
		}

		err = f.pump(ctx, transfer{
			span:       changefeed.Range{From: from, LastBatch: newest, LastSeq: lastSeq},
			filter:     newResendFilter(group).passes,
			onRejected: func(letter checkpoint.Letter) { rejectedAgain[letter.Key()] = true },
		})
		if err != nil {
			return err
		}
	}

	resolved := slices.DeleteFunc(letters, func(letter checkpoint.Letter) bool { return rejectedAgain[letter.Key()] })
	return checkpoint.DiscardLetters(ctx, f.archive, resolved)
}

// groupByStart groups letters by the point from which the feed gives their events again.
// Each snapshot needs a read of its own, and one read serves all other letters.
func groupByStart(letters []checkpoint.Letter) map[Point][]checkpoint.Letter {
	groups := map[Point][]checkpoint.Letter{}
	var others []checkpoint.Letter
	oldest := int64(math.MaxInt64)
	for _, letter := range letters {
		if letter.Snapshot {
			start := Point{Seq: letter.From, Snapshot: true}
			groups[start] = append(groups[start], letter)
		} else {
			others = append(others, letter)
			oldest = min(oldest, letter.From)
		}
	}
	if len(others) > 0 {
		groups[Point{Seq: oldest}] = others
	}
	return groups
}

// resendFilter lets the events of some dead letters pass, and from each on the events of its key.
// A later truncate of such a topic passes too. It removes the other keys' rows, so from there on the whole topic does.
type resendFilter struct {
	letters map[eventID]bool
	// groups and topics have those of the letters' events so far, and wholeTopics the ones truncated since.
	groups      map[string]bool
	topics      map[string]bool
	wholeTopics map[string]bool
}

// eventID is what a dead letter recognises its event by.
type eventID struct {
	seq     int64
	keyHash uint16
}

func newResendFilter(letters []checkpoint.Letter) *resendFilter {
	filter := &resendFilter{
		letters:     map[eventID]bool{},
		groups:      map[string]bool{},
		topics:      map[string]bool{},
		wholeTopics: map[string]bool{},
	}
	for _, letter := range letters {
		filter.letters[eventID{seq: letter.Seq, keyHash: letter.KeyHash}] = true
	}
	return filter
}

// passes must be called with each event, in order.
func (f *resendFilter) passes(event events.Event) bool {
	if f.letters[eventID{seq: event.Seq, keyHash: event.KeyHash}] {
		f.groups[event.Group()] = true
		f.topics[event.Topic] = true
	}
	if !f.topics[event.Topic] {
		return false
	}
	if event.Op == change.Truncate {
		f.wholeTopics[event.Topic] = true
	}
	return f.wholeTopics[event.Topic] || f.groups[event.Group()]
}
