package streamer

// After a loss of batches, history and the source's state may each know things that the other does not: history lacks
// the markers that were in those batches, and the state the entries. Mend leaves a Recovery in the state, and the next
// session takes it and brings the two back into step.

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/waltrail/waltrail/internal/change"
)

// recoveryKey is where the source's state has a Recovery.
const recoveryKey = "recovery"

// staleAfterLoss is the reason why a Recovery makes a table stale.
const staleAfterLoss = "the archive lost batches"

// Recovery tells a source what a loss of batches has left it to do.
type Recovery struct {
	// Tables has the newest surviving table schema of each table that history takes to be captured, in order of id.
	Tables []*change.Table `json:"tables,omitempty"`
	// LastTableID and LastSchemaID are at least the highest ids that were ever given out.
	LastTableID  int64 `json:"last_table_id,omitempty"`
	LastSchemaID int64 `json:"last_schema_id,omitempty"`
	// SinceLSN and SinceTime are the last moment before the first lost change. They are zero if history lacks none.
	SinceLSN  int64     `json:"since_lsn,omitempty"`
	SinceTime time.Time `json:"since_time,omitzero"`
	// StateLost means that entries of the state may be outdated or missing.
	StateLost bool `json:"state_lost,omitempty"`
	// PositionLost means that the checkpoint is older than the archive's end.
	PositionLost bool `json:"position_lost,omitempty"`
}

// PositionGap returns the reason for a gap if the source cannot resume from the checkpoint, or "". R may be nil.
func (r *Recovery) PositionGap() string {
	if r == nil || !r.PositionLost {
		return ""
	}
	return "the archive lost the batch that said where to resume"
}

// include adds what an earlier recovery asked for, which no session has taken yet. That may be nil.
func (r *Recovery) include(earlier *Recovery) {
	if earlier == nil {
		return
	}
	r.LastTableID = max(r.LastTableID, earlier.LastTableID)
	r.LastSchemaID = max(r.LastSchemaID, earlier.LastSchemaID)
	r.StateLost = r.StateLost || earlier.StateLost
	r.PositionLost = r.PositionLost || earlier.PositionLost
	if !earlier.SinceTime.IsZero() {
		r.SinceLSN = earlier.SinceLSN
		r.SinceTime = earlier.SinceTime
	}
}

// takeRecovery removes the recovery from the state. It returns nil if there is none.
func (s *sourceState) takeRecovery() (recovery *Recovery, err error) {
	stored := s.entries[recoveryKey]
	if stored == nil {
		return nil, nil
	}
	if err := json.Unmarshal(stored, &recovery); err != nil {
		return nil, fmt.Errorf("read the stored recovery: %w", err)
	}
	s.set(recoveryKey, nil)
	return recovery, nil
}

// TakeRecovery returns what a loss has left to do, or nil. A source calls it before it reads State, and does that work
// before it cuts a batch, since the next batch no longer asks for it.
func (l *Log) TakeRecovery() (*Recovery, error) { return l.state.takeRecovery() }

// Announce appends the markers that tell history which tables there are, whatever markers it has lost. Each table in
// captured turns stale, so the source must copy it. Each other table of the recovery is gone: it has left the capture
// if its id is in left, and otherwise was dropped.
func (l *Log) Announce(recovery *Recovery, captured []*change.Table, left map[int64]bool) {
	betweenTransactions := l.completeSeq == l.seq
	mark := func(table *change.Table, marker change.Marker) {
		marker.SinceLSN = recovery.SinceLSN
		marker.SinceTime = recovery.SinceTime
		l.Append(&change.Change{
			Op:         change.Schema,
			Table:      table,
			LSN:        l.head.EndLSN,
			CommitTime: l.head.CompleteTime.UnixMicro(),
			Details:    marker.Details(),
		})
	}

	isCaptured := map[int64]bool{}
	for _, table := range captured {
		isCaptured[table.ID] = true
	}
	// The tables that are gone come first, so that a name is free before another table takes it.
	for _, table := range recovery.Tables {
		switch {
		case isCaptured[table.ID]:
		case left[table.ID]:
			mark(table, change.Marker{What: "stop capturing table", Gone: change.Left})
		default:
			mark(table, change.Marker{What: "drop table", Gone: change.Dropped})
		}
	}

	byID := func(a, b *change.Table) int { return cmp.Compare(a.ID, b.ID) }
	for _, table := range slices.SortedFunc(slices.Values(captured), byID) {
		marker := change.Marker{What: staleAfterLoss}
		if !table.Partitioned {
			marker.Stale = staleAfterLoss
		}
		mark(table, marker)
	}
	if betweenTransactions {
		l.Complete()
	}
}
