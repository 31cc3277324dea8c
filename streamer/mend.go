package streamer

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"time"

	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/parquet"
)

// Nothing says how many seqs and ids the newest batches used, if those are lost. A sink may have seen them, so they
// must not be used again. These many are passed over for each lost batch.
const (
	skippedSeqs = 10_000_000
	skippedIDs  = 10_000
)

// Damage describes an archive that has lost batches.
type Damage struct {
	// Newest is the highest number that a batch has had.
	Newest int64
	// End is the footer of the last batch that history has or can get. If that batch is lost, End has what a manifest
	// records of it, and the rest from the newest usable batch. EndSHA256 is its hash.
	End       parquet.BatchFooter
	EndSHA256 string
	// Oldest is the oldest batch that has not expired, and IsLost reports whether a batch must not be used.
	Oldest int64
	IsLost func(batch int64) bool
	// LosesChanges means that history will have a gap.
	LosesChanges bool
	// Recovery is what is known so far of the source's work.
	Recovery Recovery
}

// Mend appends an empty batch from which a streamer can resume in spite of the lost ones. It holds what is left of the
// source's state, and a Recovery. Mend does nothing if the loss concerns neither history nor the streamer.
// Like Rebase it needs no source, and a streamer that is running meets a conflict, and connects again.
func Mend(ctx context.Context, archive store.Store, damage Damage) error {
	for {
		err := damage.mend(ctx, archive)
		if !errors.Is(err, store.ErrConflict) {
			return err
		}

		// A running streamer has gone on meanwhile.
		head, readErr := readHead(ctx, archive, damage.Newest)
		if readErr != nil {
			return readErr
		}
		if head == nil {
			return err
		}
		damage.Newest = head.Number
		damage.End = head.BatchFooter
		damage.EndSHA256 = head.SHA256
	}
}

func (d Damage) mend(ctx context.Context, archive store.Store) error {
	state, whole, err := d.salvageState(ctx, archive)
	if err != nil {
		return err
	}
	if whole && !d.LosesChanges {
		return nil
	}
	isLost := func(batch int64) bool { return batch > d.End.Number || d.IsLost(batch) }
	if err := state.recallLost(ctx, archive, isLost); err != nil {
		return err
	}

	footer := d.End
	footer.Number = d.Newest + 1
	footer.Previous = d.EndSHA256
	footer.Created = time.Now().UTC()
	footer.StartLSN = d.End.EndLSN
	recovery := d.Recovery
	recovery.StateLost = !whole
	recovery.PositionLost = d.IsLost(d.End.Number)
	if unknown := d.Newest - d.End.Number; unknown > 0 {
		footer.Previous = ""
		footer.Epoch++
		footer.LastSeq += unknown * skippedSeqs
		footer.CompleteSeq = footer.LastSeq
		recovery.LastTableID += skippedIDs
		recovery.LastSchemaID += skippedIDs
	}
	footer.FirstSeq = footer.LastSeq + 1

	earlier, err := state.takeRecovery()
	if err != nil {
		return err
	}
	recovery.include(earlier)
	encoded, err := json.Marshal(recovery)
	if err != nil {
		return err
	}
	state.set(recoveryKey, encoded)
	state.rebase = true
	entries := state.take(&footer)

	var file bytes.Buffer
	if err := parquet.NewBatchWriter().Finish(&file, footer, entries); err != nil {
		return err
	}
	// commitBatch would demand the batch before this one, which may be the lost one.
	return putBatch(ctx, archive, footer, file.Bytes())
}

// salvageState is readState for a chain that may be broken, and reports whether it is whole. Where a link is lost, it
// goes on with the chain of the last usable batch before that, so it misses only what the lost batches had changed.
func (d Damage) salvageState(ctx context.Context, archive store.Store) (state *sourceState, whole bool, err error) {
	state = &sourceState{entries: map[string]json.RawMessage{}, changed: map[string]json.RawMessage{}}
	whole = d.End.Number == d.Newest
	for number := d.End.Number; number >= d.Oldest; {
		if d.IsLost(number) {
			whole = false
			number--
			continue
		}
		batch, err := parquet.ReadBatch(ctx, archive, number)
		if err != nil {
			return nil, false, err
		}
		part, err := batch.State()
		if err != nil {
			return nil, false, err
		}
		state.addOlder(number, part)
		if number == batch.StateBase {
			break
		}
		number = min(batch.StatePrevious, number-1)
	}

	maps.DeleteFunc(state.entries, func(_ string, value json.RawMessage) bool { return bytes.Equal(value, removed) })
	return state, whole, nil
}
