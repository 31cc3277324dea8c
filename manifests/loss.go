package manifests

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/waltrail/waltrail/internal/change"
)

// Effect is what a loss of batches means for history.
type Effect string

// The effects.
const (
	// LeavesGap means that the batches had changes, and were lost before they were compacted.
	LeavesGap Effect = "gap"
	// LeavesUnproved means that history has the batches' changes, but the auditor may not have compared the two.
	LeavesUnproved Effect = "unproved"
	// LeavesWhole means that the batches had no changes, or that history was proved to hold them.
	LeavesWhole Effect = "none"
)

// Loss is a run of batches that are missing or damaged. A manifest records it once someone has accepted it.
type Loss struct {
	FirstBatch int64 `json:"first_batch"`
	LastBatch  int64 `json:"last_batch"`
	// LastSeq is FirstSeq - 1 if the batches had no changes.
	FirstSeq int64  `json:"first_seq"`
	LastSeq  int64  `json:"last_seq"`
	Effect   Effect `json:"effect"`
	// Cause says what is wrong with the first batch.
	Cause string `json:"cause"`
	// Accepted and Manifest are the time and the number of the manifest that records the loss.
	Accepted time.Time `json:"accepted"`
	Manifest int64     `json:"manifest"`

	// CompleteSeq and End are set only for batches that were not compacted. CompleteSeq is the end of the last whole
	// transaction before them. End stands in for the record of the last one, and is worked out from the batch after it.
	CompleteSeq int64 `json:"complete_seq,omitempty"`
	End         Batch `json:"end,omitzero"`
}

// Batches names the lost batches for a message.
func (l Loss) Batches() string {
	if l.FirstBatch == l.LastBatch {
		return fmt.Sprintf("batch %d", l.FirstBatch)
	}
	return fmt.Sprintf("batches %d to %d", l.FirstBatch, l.LastBatch)
}

// String says what is lost, and what that means.
func (l Loss) String() string {
	effect := "history lacks no change"
	switch l.Effect {
	case LeavesGap:
		effect = "history has a gap there"
	case LeavesUnproved:
		effect = "history has what was compacted from there, but that is not proved"
	case LeavesWhole:
	}
	return fmt.Sprintf("%s (%s): %s", l.Batches(), l.Cause, effect)
}

// IsUncompacted reports whether the batches were lost before history had them.
func (l Loss) IsUncompacted() bool { return l.End.Number != 0 }

// Gap returns the marker that stands for the lost changes in history, given the batch before them.
// It takes the last of their seqs.
func (l Loss) Gap(previous Batch) *change.Change {
	marker := change.Marker{
		What:      "gap",
		Stale:     "the archive lost " + l.Batches(),
		SinceLSN:  previous.EndLSN,
		SinceTime: previous.CompleteTime,
	}
	return &change.Change{
		Seq:        l.LastSeq,
		Op:         change.Gap,
		LSN:        l.End.EndLSN,
		CommitTime: l.End.CompleteTime.UnixMicro(),
		Details:    marker.Details(),
	}
}

// Losses is a list of losses.
type Losses []Loss

// Cover reports whether a batch is among the lost ones.
func (losses Losses) Cover(batch int64) bool {
	return slices.ContainsFunc(losses, func(l Loss) bool { return l.FirstBatch <= batch && batch <= l.LastBatch })
}

// CoverSeq reports whether a change was in one of the lost batches.
func (losses Losses) CoverSeq(seq int64) bool {
	return slices.ContainsFunc(losses, func(l Loss) bool { return l.FirstSeq <= seq && seq <= l.LastSeq })
}

// applyLosses records the manifest's losses, and moves the head past batches that can no longer be compacted.
func (c *Catalog) applyLosses(m *Manifest) error {
	if len(m.Losses) > 0 && len(m.Batches) > 0 {
		return errors.New("it has both batches and losses")
	}
	for _, loss := range m.Losses {
		dated := loss.Manifest == m.Number && loss.Accepted.Equal(m.Created)
		// A gap's marker is worked out from the head before the manifest, so there can be only one.
		alone := len(m.Losses) == 1 || !loss.IsUncompacted()
		if !dated || !alone || !loss.fits(c.Head) {
			return fmt.Errorf("its loss of %s does not fit the batches up to %d", loss.Batches(), c.Head.Number)
		}
		if loss.IsUncompacted() {
			c.Head = loss.End
		}
		c.Losses = append(c.Losses, loss)
	}
	return nil
}

// fits reports whether a loss lies within the compacted batches, which end with head, or else right behind them.
func (l Loss) fits(head Batch) bool {
	if l.FirstBatch < 1 || l.LastBatch < l.FirstBatch {
		return false
	}
	if !l.IsUncompacted() {
		return l.LastBatch <= head.Number && (l.Effect == LeavesWhole || l.Effect == LeavesUnproved)
	}

	starts := l.FirstBatch == head.Number+1 && l.FirstSeq == head.LastSeq+1
	ends := l.LastBatch == l.End.Number && l.LastSeq == l.End.LastSeq && l.LastSeq >= head.LastSeq
	return starts && ends && l.Effect == effectOfLosing(l.FirstSeq, l.LastSeq)
}

// effectOfLosing returns the effect of losing uncompacted batches with these seqs.
func effectOfLosing(firstSeq, lastSeq int64) Effect {
	if lastSeq < firstSeq {
		return LeavesWhole
	}
	return LeavesGap
}

// endsBrokenChunk reports whether a marker ends a chunk that began, or took its snapshot, before lost changes.
// Some of its rows, or of the changes that put them right, may be among those.
func (c *Catalog) endsBrokenChunk(event MarkerRecord) bool {
	if !event.Is(change.CopyEnd) {
		return false
	}
	start := min(event.CopyID, event.FromSeq)
	return slices.ContainsFunc(c.Losses, func(l Loss) bool { return l.Effect == LeavesGap && start <= l.LastSeq })
}
