// Package checkpoint keeps each sink's place and dead letters in the archive. Neither holds a row value.
package checkpoint

import (
	"context"
	"encoding/json"
	"errors"
	"regexp"
	"strings"
	"time"

	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/tables/state"
)

var sinkName = regexp.MustCompile(`^[a-z0-9][a-z0-9_-]{0,39}$`)

// CheckName returns a sink's name as keys spell it.
func CheckName(typed string) (string, error) {
	name := strings.ToLower(strings.TrimSpace(typed))
	if !sinkName.MatchString(name) {
		return "", problem.Newf(
			"use at most 40 letters, digits, hyphens and underscores",
			"a sink has a name that cannot be part of a key",
		)
	}
	return name, nil
}

// Position is how far a sink has got.
type Position struct {
	// Seq is the last change that it has dealt with, and Time when that was committed.
	Seq  int64     `json:"seq"`
	Time time.Time `json:"time,omitzero"`
	// Batch, unless 0, is the first that can have the next change.
	Batch int64 `json:"batch,omitempty"`
	// Held has, in order, the tables and partitions whose changes wait for their first copy.
	Held []int64 `json:"held,omitempty"`
	// Snapshot means that the rows as of Seq come before the next change.
	Snapshot bool `json:"snapshot,omitempty"`
	// Job is how far the events of the snapshot, or else of the next change, have got.
	Job Job `json:"job,omitzero"`
	Tx  Tx  `json:"tx,omitzero"`
}

// Job is the progress through many events that have one cause.
type Job struct {
	// Done counts events, of which Before came ahead of those of Part.
	Done   int64 `json:"done,omitempty"`
	Before int64 `json:"before,omitempty"`
	Part   int64 `json:"part,omitempty"`
	// Cursor spares a first copy the counting.
	Cursor state.Cursor `json:"cursor,omitzero"`
	// Thinned is the last manifest that had removed any of the table's history. After another, the count means nothing.
	Thinned int64 `json:"thinned,omitempty"`
}

// Tx counts the changes of the newest transaction, in all and by table id.
type Tx struct {
	LSN    int64           `json:"lsn"`
	Total  int64           `json:"total"`
	Tables map[int64]int64 `json:"tables"`
}

// Checkpoint is one of a sink's, of which the newest counts.
type Checkpoint struct {
	Format int `json:"format"`
	Position
	// Until HeldUntil, only the forwarder that calls itself Holder may send.
	Holder    string    `json:"holder"`
	HeldUntil time.Time `json:"held_until,omitzero"`

	number int64
}

func seriesOf(sink string) store.Series {
	return store.Series{Folder: manifests.SinksFolder + sink + "/", Extension: ".json"}
}

// Newest returns nil for a sink that has no checkpoint.
func Newest(ctx context.Context, archive store.Store, sink string) (*Checkpoint, error) {
	for {
		number, err := seriesOf(sink).Newest(ctx, archive, 0)
		if err != nil || number == 0 {
			return nil, err
		}
		c := &Checkpoint{number: number}
		// A later checkpoint may have replaced it meanwhile.
		if err := read(ctx, archive, seriesOf(sink).Key(number), c, &c.Format); !errors.Is(err, store.ErrNotFound) {
			return c, err
		}
	}
}

func read[T Checkpoint | Letter](ctx context.Context, archive store.Store, key string, into *T, format *int) error {
	content, err := store.Read(ctx, archive, key)
	if err != nil {
		return err
	}
	err = json.Unmarshal(content, into)
	if *format > store.Format || err == nil {
		err = store.CheckFormat(*format)
	}
	if err != nil {
		return store.Damaged(key, err)
	}
	return nil
}

// Remove deletes a sink's checkpoints and dead letters, and reports whether it had any.
func Remove(ctx context.Context, archive store.Store, sink string) (found bool, err error) {
	if c, _ := Newest(ctx, archive, sink); c != nil && time.Now().Before(c.HeldUntil) {
		return true, problem.Newf("stop it first", "a forwarder is sending to sink %s", sink)
	}
	for _, folder := range []string{manifests.DeadLettersFolder, manifests.SinksFolder} {
		for object, err := range store.Walk(ctx, archive, folder+sink+"/", "") {
			found = true
			if err == nil {
				err = archive.Delete(ctx, object.Key)
			}
			if err != nil {
				return found, err
			}
		}
	}
	return found, nil
}
