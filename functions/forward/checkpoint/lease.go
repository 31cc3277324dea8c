package checkpoint

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/waltrail/waltrail/internal/store"
)

var (
	// ErrHeld means that another forwarder is sending to the sink.
	ErrHeld = errors.New("another forwarder has the sink")
	// ErrLost ends a lease that could not be renewed in time.
	ErrLost = errors.New("the sink's checkpoint could not be written in time")
)

// Lease is the right to send to a sink: two forwarders at once would put old events behind new ones.
// Each checkpoint renews it. Its holder stops a third of its length early, which allows for clocks that differ and for requests under way.
type Lease struct {
	// Context ends with ErrLost once nothing more may be sent.
	Context context.Context

	archive store.Store
	series  store.Series
	length  time.Duration
	// written is the newest checkpoint, and reached what the next one will say.
	written  Checkpoint
	reached  atomic.Pointer[Position]
	stop     context.CancelCauseFunc
	renewing sync.WaitGroup
}

// Acquire goes on from the sink's newest checkpoint, as Newest has returned it, or with none from a position. The caller calls Release.
func Acquire(
	ctx context.Context,
	archive store.Store,
	sink string,
	newest *Checkpoint,
	start Position,
	length time.Duration,
) (*Lease, error) {
	newest = cmp.Or(newest, &Checkpoint{Position: start})
	if time.Now().Before(newest.HeldUntil) {
		return nil, ErrHeld
	}
	l := &Lease{archive: archive, series: seriesOf(sink), length: length, written: *newest}
	l.written.Holder = rand.Text()
	l.reached.Store(&newest.Position)
	began := time.Now()
	err := l.write(ctx, began.Add(length))
	if err == nil {
		err = l.sweep(ctx)
	}
	if errors.Is(err, store.ErrConflict) {
		return nil, ErrHeld
	} else if err != nil {
		return nil, err
	}
	l.Context, l.stop = context.WithCancelCause(ctx)
	l.renewing.Go(func() { l.renew(began) })
	return l, nil
}

// sweep deletes the older checkpoints. A newer one means that this number had been used and deleted.
func (l *Lease) sweep(ctx context.Context) error {
	for object, err := range store.Walk(ctx, l.archive, l.series.Folder, "") {
		switch number, ours := l.series.Number(object.Key); {
		case err != nil:
		case ours && number > l.written.number:
			err = store.ErrConflict
		case ours && number < l.written.number:
			err = l.archive.Delete(ctx, object.Key)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *Lease) write(ctx context.Context, until time.Time) error {
	next := Checkpoint{store.Format, l.Position(), l.written.Holder, until.UTC(), l.written.number + 1}
	content, err := json.Marshal(next)
	if err == nil {
		err = store.Commit(ctx, l.archive, l.series.Key(next.number), bytes.NewReader(content), nil)
	}
	if err == nil {
		l.written = next
	}
	return err
}

// replace writes a checkpoint and deletes the one before. It is not cut short, which would leave the newest number in doubt.
func (l *Lease) replace(until time.Time) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(l.Context), l.length)
	defer cancel()
	if err := l.write(ctx, until); err != nil {
		return err
	}
	// The next sweep gets what this leaves.
	_ = l.archive.Delete(ctx, l.series.Key(l.written.number-1))
	return nil
}

func (l *Lease) renew(began time.Time) {
	end := time.AfterFunc(time.Until(began.Add(l.length*2/3)), func() { l.stop(ErrLost) })
	defer end.Stop()
	for {
		select {
		case <-l.Context.Done():
			return
		case <-time.After(time.Until(began.Add(l.length / 3))):
		}
		// Timers stand still while a machine sleeps, and its clock does not.
		if began = time.Now(); began.After(l.written.HeldUntil) {
			l.stop(ErrLost)
		} else if err := l.replace(began.Add(l.length)); err != nil {
			l.stop(fmt.Errorf("%w: %w", ErrLost, err))
		}
		end.Reset(time.Until(began.Add(l.length * 2 / 3)))
	}
}

// Position returns the last that was reached.
func (l *Lease) Position() Position { return *l.reached.Load() }

// Reach notes that the sink has every event before a position.
func (l *Lease) Reach(p Position) { l.reached.Store(&p) }

// Release stores the position and frees the sink, unless another forwarder has taken it over.
func (l *Lease) Release() error {
	l.stop(nil)
	l.renewing.Wait()
	if time.Now().After(l.written.HeldUntil) {
		return nil
	}
	if err := l.replace(time.Time{}); !errors.Is(err, store.ErrConflict) {
		return err
	}
	return nil
}
