package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/manifests/lag"
)

// Sink is how far a sink has got.
type Sink struct {
	Name    string `json:"name"`
	Seq     int64  `json:"seq"`
	lag.Lag `json:"lag"`
	// DeadLetters counts up to store.PageSize.
	DeadLetters int `json:"dead_letters"`
}

// Measure also takes a sink that has no checkpoint yet.
func Measure(ctx context.Context, archive store.Store, name string) (s Sink, err error) {
	checkpoint, err := Newest(ctx, archive, name)
	if err != nil {
		return s, err
	}
	at := cmp.Or(checkpoint, &Checkpoint{Position: Position{Batch: 1, Time: time.Now()}})
	s.Name = name
	s.Seq = at.Seq
	s.Lag = lag.Lag{Seconds: max(0, time.Since(at.Time).Seconds())}
	if at.Batch > 0 {
		// Without the next batch, which may have expired, the last change that was sent tells the age.
		if behind, err := lag.Compact(ctx, archive, manifests.Batch{Number: at.Batch - 1}); err == nil {
			s.Lag = behind
		} else if !errors.Is(err, store.ErrNotFound) {
			return s, err
		}
	}
	page, err := archive.List(ctx, manifests.DeadLettersFolder+name+"/", "")
	s.DeadLetters = len(page)
	return s, err
}

// MeasureAll measures each sink that has a checkpoint.
func MeasureAll(ctx context.Context, archive store.Store) ([]Sink, error) {
	names, err := namesOfSinks(ctx, archive)
	sinks := make([]Sink, len(names))
	for i := 0; err == nil && i < len(names); i++ {
		sinks[i], err = Measure(ctx, archive, names[i])
	}
	return sinks, err
}

func namesOfSinks(ctx context.Context, archive store.Store) (names []string, err error) {
	for object, err := range store.Walk(ctx, archive, manifests.SinksFolder, "") {
		if err != nil {
			return nil, err
		}
		name, _, _ := strings.Cut(strings.TrimPrefix(object.Key, manifests.SinksFolder), "/")
		if _, ours := seriesOf(name).Number(object.Key); ours && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names, nil
}
