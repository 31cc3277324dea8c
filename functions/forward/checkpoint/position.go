package checkpoint

import (
	"time"

	"github.com/waltrail/waltrail/tables/state"
)

// Position is how far a sink has got: all that the change feed needs in order to resume.
type Position struct {
	// Seq is the last change whose events the sink has, and Time is when that was committed.
	Seq  int64     `json:"seq"`
	Time time.Time `json:"time,omitzero"`
	// Batch is the first batch that can hold the next change, or 0 if that is not known.
	Batch int64 `json:"batch,omitempty"`
	// Waiting has the sorted ids of the tables and partitions whose changes wait for their first copy.
	Waiting []int64 `json:"held,omitempty"`
	// Snapshot means that all rows as of Seq are sent before the next change.
	Snapshot bool `json:"snapshot,omitempty"`
	// Copying means that the sink has had a snapshot's first row, but not its last.
	Copying bool `json:"copying,omitempty"`
	// Job is the progress through the snapshot, or else through the next change.
	Job Job `json:"job,omitzero"`
	Tx  Tx  `json:"tx,omitzero"`
}

// Job is the progress through the many items that one cause can have, such as the rows of a copy.
type Job struct {
	// Done counts the items that have been sent.
	Done int64 `json:"done,omitempty"`
	// Before is the count at which the job resumes: that of a snapshot's earlier tables, or of a restart.
	Before int64 `json:"before,omitempty"`
	// Part is the table or partition that a snapshot has got to.
	Part int64 `json:"part,omitempty"`
	// Cursor is where a first copy resumes, so that it need not read and count what has been sent.
	Cursor state.Cursor `json:"cursor,omitzero"`
	// LastRemoval is the last manifest that had removed any of the table's history when the job began.
	// After another such manifest the counts mean nothing.
	LastRemoval int64 `json:"thinned,omitempty"`
}

// Tx counts the changes of the newest transaction, so that the later ones can be numbered.
type Tx struct {
	LSN   int64 `json:"lsn"`
	Total int64 `json:"total"`
	// Tables has the counts by table id.
	Tables map[int64]int64 `json:"tables"`
}
