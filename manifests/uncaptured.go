package manifests

import (
	"slices"
	"time"

	"github.com/waltrail/waltrail/internal/change"
)

// UncapturedPeriod is a time during which a table could not be captured. Its ends are those of the batches in which
// the streamer noticed them.
type UncapturedPeriod struct {
	change.Uncaptured
	Since    time.Time `json:"from"`
	AfterSeq int64     `json:"after_seq"`
	// Until is zero while the period lasts.
	Until    time.Time `json:"to,omitzero"`
	UntilSeq int64     `json:"to_seq,omitempty"`
}

// UncapturedPeriods are in the order of their starts.
type UncapturedPeriods []UncapturedPeriod

// add starts and ends periods as a batch says.
func (p *UncapturedPeriods) add(b Batch) {
	if b.Uncaptured == nil {
		return
	}
	lasting := map[change.Uncaptured]bool{}
	for i := range *p {
		period := &(*p)[i]
		switch {
		case !period.Until.IsZero():
		case slices.Contains(b.Uncaptured, period.Uncaptured):
			lasting[period.Uncaptured] = true
		default:
			period.Until = b.Created
			period.UntilSeq = b.LastSeq
		}
	}
	for _, table := range b.Uncaptured {
		if !lasting[table] {
			*p = append(*p, UncapturedPeriod{Uncaptured: table, Since: b.Created, AfterSeq: b.FirstSeq - 1})
		}
	}
}

// At returns the tables that could not be captured as of a seq.
func (p *UncapturedPeriods) At(seq int64) (tables []change.Uncaptured) {
	for _, period := range *p {
		if period.AfterSeq <= seq && (period.Until.IsZero() || seq < period.UntilSeq) {
			tables = append(tables, period.Uncaptured)
		}
	}
	return tables
}
