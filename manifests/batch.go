package manifests

import (
	"fmt"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/parquet"
)

// Batch is a manifest's record of a batch, which outlives the batch's file. See parquet.BatchFooter for the fields.
type Batch struct {
	Number       int64     `json:"number"`
	SHA256       string    `json:"sha256"`
	Size         int64     `json:"size"`
	Created      time.Time `json:"created"`
	Epoch        int64     `json:"epoch"`
	StartLSN     int64     `json:"start_lsn"`
	EndLSN       int64     `json:"end_lsn"`
	FirstSeq     int64     `json:"first_seq"`
	LastSeq      int64     `json:"last_seq"`
	CompleteSeq  int64     `json:"complete_seq"`
	CompleteTime time.Time `json:"complete_time,omitzero"`
	StateBase    int64     `json:"state_base"`

	Uncaptured []change.Uncaptured `json:"uncaptured,omitzero"`
}

// RecordOf returns the record of a batch.
func RecordOf(b *parquet.Batch) Batch {
	return Batch{
		Number:       b.Number,
		SHA256:       b.SHA256,
		Size:         b.Size,
		Created:      b.Created.UTC(),
		Epoch:        b.Epoch,
		StartLSN:     b.StartLSN,
		EndLSN:       b.EndLSN,
		FirstSeq:     b.FirstSeq,
		LastSeq:      b.LastSeq,
		CompleteSeq:  b.CompleteSeq,
		CompleteTime: b.CompleteTime.UTC(),
		StateBase:    b.StateBase,
		Uncaptured:   b.Uncaptured,
	}
}

// Follows fails unless b is the very next batch after previous. For the first batch, previous is the zero Batch.
func (b Batch) Follows(previous Batch) error {
	numberFollows := b.Number == previous.Number+1
	seqsFollow := b.FirstSeq == previous.LastSeq+1 && b.LastSeq >= previous.LastSeq
	lsnFollows := b.Number <= 1 || b.StartLSN == previous.EndLSN
	if !numberFollows || !seqsFollow || !lsnFollows {
		return fmt.Errorf("batch %d does not start where batch %d ends", b.Number, previous.Number)
	}
	return nil
}

// CheckLink reports a batch's file as damaged unless it belongs to the archive, has the hash of previous, and
// follows it.
func CheckLink(b *parquet.Batch, archive string, previous Batch) error {
	key := store.Batches.Key(b.Number)
	if b.Archive != archive {
		return store.Damaged(key, fmt.Errorf("it belongs to archive %s", b.Archive))
	}
	if b.Previous != previous.SHA256 {
		return store.Damaged(key, fmt.Errorf("it was not written after this archive's batch %d", previous.Number))
	}
	if err := RecordOf(b).Follows(previous); err != nil {
		return store.Damaged(key, err)
	}
	return nil
}
