package erase

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/waltrail/waltrail/functions/compact"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/internal/request/legalhold"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/streamer"
)

const (
	pollInterval = 2 * time.Second
	// idleRounds with no new manifest mean that the steps cannot go on.
	idleRounds = 4
)

// Receipt is the record of a finished erasure, and the auditor's signature on the manifest that has it.
type Receipt struct {
	manifests.Erasure
	Manifest string `json:"manifest"`
	Seal     string `json:"seal"`
}

// Steps do the work. With none, those that run elsewhere are waited for.
type Steps struct {
	Compact     func(context.Context) (compact.Result, error)
	Audit, Load func(context.Context) error
}

// Send asks for a plan to be carried out.
func (p *Plan) Send(ctx context.Context, archive store.Store) error {
	return p.request.Send(ctx, archive)
}

// Finish returns once every erasure that has been asked for is sealed. It may be stopped, and called again.
func Finish(ctx context.Context, archive store.Store, steps *Steps, logger *slog.Logger) ([]Receipt, error) {
	ids, err := request.Erasures(ctx, archive)
	receipts := []Receipt{}
	for i := 0; err == nil && i < len(ids); i++ {
		f := finisher{archive: archive, steps: steps, logger: logger, id: ids[i]}
		var receipt *Receipt
		if receipt, err = f.finish(ctx); err == nil {
			receipts = append(receipts, *receipt)
		}
	}
	if err == nil && steps != nil && len(ids) > 0 {
		// This deletes the requests.
		_, err = steps.Compact(ctx)
	}
	return receipts, err
}

type finisher struct {
	archive store.Store
	steps   *Steps
	logger  *slog.Logger
	id      string
	// asked means that the streamer has been asked for a batch that needs no earlier one.
	asked bool
}

func (f *finisher) finish(ctx context.Context) (*Receipt, error) {
	var known int64
	var waitsFor string
	for idle := 0; f.steps == nil || idle < idleRounds; idle++ {
		catalog, err := manifests.Open(ctx, f.archive)
		if err != nil {
			return nil, err
		}
		if catalog.Number > known {
			known = catalog.Number
			idle = 0
		}
		e := catalog.Erasure(f.id)
		if e == nil {
			if e, err = f.notBegun(ctx); err != nil {
				return nil, err
			}
		}
		if receipt, err := f.receipt(ctx, e); receipt != nil || err != nil {
			return receipt, err
		}
		if f.steps == nil {
			err = f.wait(ctx, e)
		} else {
			var result compact.Result
			if result, err = f.work(ctx, e); result.BatchesDeleted > 0 {
				idle = 0
			}
			waitsFor = result.ErasureWaitsFor
		}
		if err != nil {
			return nil, err
		}
	}
	return nil, problem.Newf(
		"see `waltrail status`, and go on with `waltrail erase --resume`",
		"erasure %s still waits for %s",
		f.id,
		waitsFor,
	)
}

func (f *finisher) notBegun(ctx context.Context) (*manifests.Erasure, error) {
	asked, err := request.ReadErase(ctx, f.archive, f.id)
	if err != nil {
		return nil, err
	}
	holds, err := legalhold.List(ctx, f.archive)
	if hold := holds.On(slices.Collect(maps.Keys(asked.Tables))...); hold != "" {
		err = problem.Newf(
			"release it, or withdraw the erasure by deleting "+request.EraseKey(f.id),
			"erasure %s waits for legal hold %s",
			f.id,
			hold,
		)
	}
	return &manifests.Erasure{Batch: asked.Batch}, err
}

func (f *finisher) receipt(ctx context.Context, e *manifests.Erasure) (*Receipt, error) {
	if e.Finished == 0 {
		return nil, nil
	}
	seal, err := manifests.ReadSeal(ctx, f.archive, e.Finished)
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return &Receipt{*e, store.Manifests.Key(e.Finished), string(seal.File())}, nil
}

func (f *finisher) work(ctx context.Context, e *manifests.Erasure) (result compact.Result, err error) {
	// A conflict is with a running streamer, whose own batch is then looked at.
	if err := streamer.Rebase(ctx, f.archive, e.Batch); err != nil && !errors.Is(err, store.ErrConflict) {
		return result, err
	}
	result, err = f.steps.Compact(ctx)
	if err == nil {
		err = f.steps.Audit(ctx)
	}
	if err == nil {
		err = f.steps.Load(ctx)
	}
	return result, err
}

func (f *finisher) wait(ctx context.Context, e *manifests.Erasure) error {
	if !f.asked && e.Finished == 0 {
		if _, err := request.Send(ctx, f.archive, nil); err != nil {
			return err
		}
		f.asked = true
		f.logger.Info("waiting for the streamer and the other steps, which go on if this is stopped", "erasure", f.id)
	}
	select {
	case <-time.After(pollInterval):
		return nil
	case <-ctx.Done():
		return problem.Newf(
			"`waltrail erase --resume --remote` waits again, and `waltrail verify --report -` lists it once it is done",
			"erasure %s is not finished yet",
			f.id,
		)
	}
}
