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

// Letter is a dead letter: it names an event that a sink has rejected for good, but does not hold it. The event is made
// anew from the archive when it is sent again, so masks, tiers, retention, erasure and corrected settings apply to it.
type Letter struct {
	Format int    `json:"format"`
	Sink   string `json:"sink"`
	Seq    int64  `json:"seq"`
	Step   int64  `json:"step"`
	// From is the seq just before the event's cause, or with Snapshot the seq of the snapshot that has the event.
	From     int64     `json:"from"`
	Snapshot bool      `json:"snapshot,omitempty"`
	Table    string    `json:"table,omitempty"`
	Op       string    `json:"op"`
	Reason   string    `json:"reason"`
	Time     time.Time `json:"time"`
	// KeyHash finds the row again among the many events of one seq. Step cannot, since an erasure shifts the steps.
	// The hash is too short to identify anyone.
	KeyHash uint16 `json:"lot,omitempty"`
}

// Key returns the letter's key in the archive. It is the same each time that one event is rejected.
func (l Letter) Key() string {
	return fmt.Sprintf("%s%s/%019d-%d.json", manifests.DeadLettersFolder, l.Sink, l.Seq, l.Step)
}

// concurrentRequests is how many letters are written, read or deleted at a time.
const concurrentRequests = 16

func eachLetter(letters []Letter, do func(Letter) error) error {
	var group errgroup.Group
	group.SetLimit(concurrentRequests)
	for _, letter := range letters {
		group.Go(func() error { return do(letter) })
	}
	return group.Wait()
}

// StoreLetters writes letters to the archive. One that is there already keeps its first reason.
func StoreLetters(ctx context.Context, archive store.Store, letters []Letter) error {
	return eachLetter(letters, func(letter Letter) error {
		letter.Format = store.Format
		letter.Time = time.Now().UTC()
		content, err := json.Marshal(letter)
		if err != nil {
			return err
		}

		err = archive.Create(ctx, letter.Key(), bytes.NewReader(content), nil)
		if errors.Is(err, store.ErrExists) {
			return nil
		}
		return err
	})
}

// DiscardLetters deletes letters from the archive.
func DiscardLetters(ctx context.Context, archive store.Store, letters []Letter) error {
	return eachLetter(letters, func(letter Letter) error { return archive.Delete(ctx, letter.Key()) })
}

// Letters returns a sink's letters by rising seq, or with no name those of every sink. A limit of 0 means all.
func Letters(ctx context.Context, archive store.Store, sink string, limit int) ([]Letter, error) {
	var keys []string
	folder := path.Join(manifests.DeadLettersFolder, sink) + "/"
	for object, err := range store.Walk(ctx, archive, folder, "") {
		if err != nil {
			return nil, err
		}
		keys = append(keys, object.Key)
		if len(keys) == limit {
			break
		}
	}

	read := func(ctx context.Context, i int64) (Letter, error) {
		var letter Letter
		err := readJSON(ctx, archive, keys[i], &letter, &letter.Format)
		return letter, err
	}
	letters := []Letter{}
	for letter, err := range store.ReadAhead(ctx, 0, int64(len(keys)-1), concurrentRequests, read) {
		if errors.Is(err, store.ErrNotFound) {
			// It has been discarded since the listing.
			continue
		}
		if err != nil {
			return nil, err
		}
		letters = append(letters, letter)
	}
	return letters, nil
}
