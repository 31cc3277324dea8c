package checkpoint

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
)

// Letter names an event that a sink has rejected for good. The event is made anew from the archive when it is sent again,
// so masks, tiers, retention and erasure hold for it, and so do the sink's corrected settings.
type Letter struct {
	Format int    `json:"format"`
	Sink   string `json:"sink"`
	Seq    int64  `json:"seq"`
	Step   int64  `json:"step"`
	// From is the position at which the event's cause comes next, or with Snapshot that of the snapshot which has it.
	From     int64     `json:"from"`
	Snapshot bool      `json:"snapshot,omitempty"`
	Table    string    `json:"table,omitempty"`
	Op       string    `json:"op"`
	Reason   string    `json:"reason"`
	Time     time.Time `json:"time"`
	// Lot finds the row again where its step is a count, which an erasure shifts. It is too short to identify anyone.
	Lot uint16 `json:"lot,omitempty"`
}

// Key is the same each time that one event is rejected.
func (l Letter) Key() string {
	return fmt.Sprintf("%s%s/%019d-%d.json", manifests.DeadLettersFolder, l.Sink, l.Seq, l.Step)
}

const lettersAtOnce = 16

func eachLetter(letters []Letter, do func(Letter) error) error {
	var group errgroup.Group
	group.SetLimit(lettersAtOnce)
	for _, letter := range letters {
		group.Go(func() error { return do(letter) })
	}
	return group.Wait()
}

// Post stores letters. One that is there already keeps its first reason.
func Post(ctx context.Context, archive store.Store, letters []Letter) error {
	return eachLetter(letters, func(l Letter) error {
		l.Format = store.Format
		l.Time = time.Now().UTC()
		content, err := json.Marshal(l)
		if err == nil {
			err = archive.Create(ctx, l.Key(), bytes.NewReader(content), nil)
		}
		if errors.Is(err, store.ErrExists) {
			return nil
		}
		return err
	})
}

// Discard deletes letters.
func Discard(ctx context.Context, archive store.Store, letters []Letter) error {
	return eachLetter(letters, func(l Letter) error { return archive.Delete(ctx, l.Key()) })
}

// Letters returns up to limit of a sink's, or with no name of every sink's, oldest first.
func Letters(ctx context.Context, archive store.Store, sink string, limit int) ([]Letter, error) {
	var keys []string
	for object, err := range store.Walk(ctx, archive, path.Join(manifests.DeadLettersFolder, sink)+"/", "") {
		if err != nil {
			return nil, err
		}
		if keys = append(keys, object.Key); len(keys) == limit {
			break
		}
	}
	letters := []Letter{}
	for letter, err := range store.Ahead(ctx, 0, int64(len(keys)-1), lettersAtOnce, func(ctx context.Context, i int64) (l Letter, err error) {
		err = read(ctx, archive, keys[i], &l, &l.Format)
		return l, err
	}) {
		if err == nil {
			letters = append(letters, letter)
		} else if !errors.Is(err, store.ErrNotFound) {
			return nil, err
		}
	}
	return letters, nil
}
