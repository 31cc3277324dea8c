package forward

// This file joins the feed to the sink. One goroutine reads items and shapes them into events, and collects those into
// a parcel for each position that the feed reports. The other sends a parcel, and only then notes its position.

import (
	"context"

	"github.com/waltrail/waltrail/functions/forward/changefeed"
	"github.com/waltrail/waltrail/functions/forward/checkpoint"
	"github.com/waltrail/waltrail/functions/forward/events"
	"github.com/waltrail/waltrail/functions/forward/sink"
)

// transfer is a range of the feed to send. Its functions may be nil.
type transfer struct {
	span changefeed.Range
	// filter chooses which events are sent.
	filter func(events.Event) bool
	// onReached is told each position, once the sink has every event before it.
	onReached func(checkpoint.Position)
	// onRejected is told of each event that the sink rejects.
	onRejected func(checkpoint.Letter)
}

// largeParcel is the size of events above which a parcel is sent before the next is made, to bound the memory.
const largeParcel = 16 << 20

// parcel holds the events between two positions.
type parcel struct {
	events []events.Event
	end    checkpoint.Position
	size   int
	// done, if set, is closed once the parcel is sent or given up.
	done chan struct{}
}

// packer is the feed's output. It shapes items into events, and collects those into parcels.
type packer struct {
	shaper  *events.Shaper
	filter  func(events.Event) bool
	open    parcel
	parcels chan<- parcel
}

// Take implements changefeed.Output.
func (p *packer) Take(ctx context.Context, item changefeed.Item) error {
	shaped, err := p.shaper.Shape(ctx, item)
	if err != nil {
		return err
	}
	for _, event := range shaped {
		if p.filter == nil || p.filter(event) {
			p.open.events = append(p.open.events, event)
			p.open.size += len(event.Value)
		}
	}
	return nil
}

// Reach implements changefeed.Output.
func (p *packer) Reach(ctx context.Context, end checkpoint.Position) error {
	p.open.end = end
	if p.open.size > largeParcel {
		p.open.done = make(chan struct{})
	}
	select {
	case p.parcels <- p.open:
	case <-ctx.Done():
		return context.Cause(ctx)
	}

	if p.open.done != nil {
		<-p.open.done
	}
	p.open = parcel{}
	return nil
}

// pump carries out a transfer. If reading fails, the parcels before the failure are still sent.
func (f *Forwarder) pump(ctx context.Context, t transfer) error {
	reading, stopReading := context.WithCancel(ctx)
	defer stopReading()

	parcels := make(chan parcel, 1)
	var readErr error
	go func() {
		defer close(parcels)
		output := &packer{shaper: f.shaper, filter: t.filter, parcels: parcels}
		readErr = f.feed.Read(reading, t.span, f.router, output)
	}()

	// After a failure the loop goes on emptying the channel, and so waits for the reader to stop.
	var sendErr error
	for next := range parcels {
		if sendErr == nil {
			sendErr = f.sendParcel(ctx, next, t)
		}
		if sendErr != nil {
			stopReading()
		}
		if next.done != nil {
			close(next.done)
		}
	}
	if sendErr != nil {
		return sendErr
	}
	return readErr
}

// sendParcel returns once each event is with the sink, or has a dead letter.
func (f *Forwarder) sendParcel(ctx context.Context, p parcel, t transfer) error {
	outgoing := make([]*sink.Event, len(p.events))
	for i, event := range p.events {
		outgoing[i] = event.Event
	}
	if err := f.sender.deliver(ctx, outgoing); err != nil {
		return err
	}

	var letters []checkpoint.Letter
	for _, event := range p.events {
		if event.Rejected == "" {
			continue
		}
		letter := f.deadLetter(event)
		letters = append(letters, letter)
		if t.onRejected != nil {
			t.onRejected(letter)
		}
	}
	if err := checkpoint.StoreLetters(ctx, f.archive, letters); err != nil {
		return err
	}
	if len(letters) > 0 {
		f.options.Logger.Error("events were rejected; `waltrail dead-letters` lists them",
			"count", len(letters),
			"seq", letters[0].Seq,
			"table", letters[0].Table,
			"reason", letters[0].Reason)
	}

	f.result.Events += int64(len(p.events) - len(letters))
	f.result.Rejected += int64(len(letters))
	f.result.Seq = p.end.Seq
	if t.onReached != nil {
		t.onReached(p.end)
	}
	return nil
}

func (f *Forwarder) deadLetter(event events.Event) checkpoint.Letter {
	letter := checkpoint.Letter{
		Sink:     f.options.Name,
		Seq:      event.Seq,
		Step:     event.Step,
		From:     event.From,
		Snapshot: event.Snapshot,
		KeyHash:  event.KeyHash,
		Op:       string(event.Op),
		Reason:   event.Rejected,
	}
	if event.Table != nil {
		letter.Table = event.Table.RootTable().Name.String()
	}
	return letter
}
