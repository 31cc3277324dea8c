package forward

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/time/rate"

	"github.com/waltrail/waltrail/functions/forward/changefeed"
	"github.com/waltrail/waltrail/functions/forward/checkpoint"
	"github.com/waltrail/waltrail/functions/forward/events"
	"github.com/waltrail/waltrail/functions/forward/sink"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/pace"
	"github.com/waltrail/waltrail/internal/problem"
)

// journey is a stretch of the feed to send.
type journey struct {
	from               checkpoint.Position
	lastBatch, lastSeq int64
	// reached, if set, is told each position once the sink has what lies before it.
	reached func(checkpoint.Position)
	// takes, if set, chooses among the events, and rejected is told of those that the sink rejects.
	takes    func(changefeed.Item, *sink.Event) bool
	rejected func(checkpoint.Letter)
}

// parcel is the events before a position.
type parcel struct {
	events []*sink.Event
	// causes has each event's, in case it becomes a dead letter.
	causes []cause
	end    checkpoint.Position
}

type cause struct {
	changefeed.Origin
	table *change.Table
	lot   uint16
}

// causeOf gives a lot to the row of an item that is one of many.
func causeOf(item changefeed.Item) cause {
	c := cause{Origin: item.Origin, table: item.Table}
	row := item.After
	if len(row) == 0 {
		row = item.Before
	}
	if item.Step >= events.StepsPerItem && len(row) > 0 {
		sum := uint32(item.Table.ID)
		key := changefeed.RowKey(item.Table)
		for i, value := range row {
			if len(key) == 0 || slices.Contains(key, i) {
				sum = crc32.Update(sum, crc32.IEEETable, value.Text)
			}
		}
		c.lot = uint16(sum)
	}
	return c
}

// packer collects a shaper's events into parcels.
type packer struct {
	*events.Shaper
	open    parcel
	parcels chan<- parcel
}

func (p *packer) Reach(ctx context.Context, end checkpoint.Position) error {
	p.open.end = end
	select {
	case p.parcels <- p.open:
		p.open = parcel{}
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// pump makes each parcel while the one before is sent. If making one fails, the earlier ones are still sent.
func (f *Forwarder) pump(ctx context.Context, j journey) error {
	parcels := make(chan parcel, 1)
	p := &packer{Shaper: f.shaper, parcels: parcels}
	p.Emit = func(item changefeed.Item, e *sink.Event) {
		if j.takes == nil || j.takes(item, e) {
			p.open.events, p.open.causes = append(p.open.events, e), append(p.open.causes, causeOf(item))
		}
	}
	reading, stop := context.WithCancel(ctx)
	defer stop()
	var readErr, sendErr error
	go func() {
		defer close(parcels)
		readErr = f.feed.Read(reading, j.from, j.lastBatch, j.lastSeq, p)
	}()
	for next := range parcels {
		if sendErr == nil {
			sendErr = f.settle(ctx, next, j)
		}
		if sendErr != nil {
			stop()
		}
	}
	return cmp.Or(sendErr, readErr)
}

// settle returns once each event is with the sink or among the dead letters.
func (f *Forwarder) settle(ctx context.Context, p parcel, j journey) error {
	if err := f.deliver(ctx, p.events); err != nil {
		return err
	}
	var letters []checkpoint.Letter
	for i, e := range p.events {
		if c := p.causes[i]; e.Rejected != "" {
			letter := checkpoint.Letter{
				Sink:     f.options.Name,
				Seq:      e.Seq,
				Step:     e.Step,
				From:     c.From,
				Snapshot: c.Snapshot,
				Lot:      c.lot,
				Op:       string(e.Op),
				Reason:   e.Rejected,
			}
			if c.table != nil {
				letter.Table = c.table.Shown().Name.String()
			}
			letters = append(letters, letter)
			if j.rejected != nil {
				j.rejected(letter)
			}
		}
	}
	if err := checkpoint.Post(ctx, f.archive, letters); err != nil {
		return err
	}
	if len(letters) > 0 {
		f.options.Logger.Error(
			"events were rejected; `waltrail dead-letters` lists them",
			"count",
			len(letters),
			"seq",
			letters[0].Seq,
			"table",
			letters[0].Table,
			"reason",
			letters[0].Reason,
		)
	}
	f.result.Events = f.result.Events + int64(len(p.events)-len(letters))
	f.result.Rejected += int64(len(letters))
	f.result.Seq = p.end.Seq
	if j.reached != nil {
		j.reached(p.end)
	}
	return nil
}

const (
	// patience is how long a run that must end retries a sink that takes nothing.
	patience    = 30 * time.Second
	sendTimeout = 30 * time.Second
)

// sender is the side of a Forwarder that talks to the sink.
type sender struct {
	connection sink.Sink
	limiter    *rate.Limiter
	// patience is 0 for ever.
	patience time.Duration
	// outage is why the last call failed, unless time ran out.
	outage error
	result Result
}

func newPause() *backoff.ExponentialBackOff {
	pause := backoff.NewExponentialBackOff()
	pause.InitialInterval = 50 * time.Millisecond
	pause.MaxInterval = 10 * time.Second
	return pause
}

func (f *Forwarder) deliver(ctx context.Context, events []*sink.Event) error {
	size := max(1, len(events))
	if f.limiter != nil {
		size = f.limiter.Burst()
	}
	for part := range slices.Chunk(events, size) {
		if f.limiter != nil {
			if err := pace.Sleep(ctx, f.limiter.ReserveN(time.Now(), len(part)).Delay()); err != nil {
				return err
			}
		}
		for _, e := range part {
			if limit := f.options.Traits.MaxSize; limit > 0 && e.Size() > limit {
				e.Rejected = fmt.Sprintf("it has about %d bytes, and the sink takes %d", e.Size(), limit)
			}
		}
		if err := f.retry(ctx, slices.DeleteFunc(slices.Clone(part), (*sink.Event).Done)); err != nil {
			return err
		}
	}
	return nil
}

func (f *Forwarder) retry(ctx context.Context, events []*sink.Event) error {
	pause := newPause()
	advanced := time.Now()
	var warned time.Time
	for len(events) > 0 {
		err := f.send(ctx, events)
		left := len(events)
		if events = slices.DeleteFunc(events, (*sink.Event).Done); len(events) == 0 {
			f.outage = nil
			break
		}
		f.disconnect()
		err = cmp.Or(err, problem.Temporary("check the sink's address", errors.New("the answer leaves events out")))
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case len(events) < left:
			advanced = time.Now()
			pause.Reset()
		case problem.IsPermanent(err):
			return err
		case f.patience > 0 && time.Since(advanced) > f.patience:
			return fmt.Errorf("it has taken nothing for %s, and the next run goes on from here: %w", f.patience, err)
		case time.Since(warned) > time.Minute:
			warned = time.Now()
			f.options.Logger.Warn("the sink takes nothing, and is tried again", "error", err)
		}
		f.outage = err
		if err := pace.Sleep(ctx, pause.NextBackOff()); err != nil {
			return err
		}
	}
	return nil
}

func (f *Forwarder) send(ctx context.Context, events []*sink.Event) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	if f.connection == nil {
		connection, err := f.options.Open(ctx)
		if err != nil {
			return err
		}
		f.connection = connection
	}
	return f.connection.Send(ctx, events)
}

func (f *Forwarder) disconnect() {
	if f.connection != nil {
		f.connection.Close()
		f.connection = nil
	}
}
