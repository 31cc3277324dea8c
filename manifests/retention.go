package manifests

import (
	"fmt"
	"time"

	"github.com/waltrail/waltrail/internal/change"
)

// RetentionCutoff says how much of a table or partition has expired: the changes before FromSeq, and the rows
// of copies before CopyID.
type RetentionCutoff struct {
	// SinceSeq is where the history of the table or partition began.
	SinceSeq int64 `json:"since_seq"`
	FromSeq  int64 `json:"from_seq"`
	CopyID   int64 `json:"copy_id"`
	// Time and LSN are the first moment that can still be restored.
	Time time.Time `json:"time"`
	LSN  int64     `json:"lsn"`
	// Manifest is the one that set the cut-off. Later rewrites leave the expired changes out.
	Manifest int64 `json:"manifest"`
}

// RetentionCutoffs holds cut-offs by table id, and then by partition id. A table that is not partitioned has
// its own id in both places.
type RetentionCutoffs map[int64]map[int64]RetentionCutoff

// Set adds or replaces a cut-off.
func (c RetentionCutoffs) Set(table, partition int64, cutoff RetentionCutoff) {
	if c[table] == nil {
		c[table] = map[int64]RetentionCutoff{}
	}
	c[table][partition] = cutoff
}

func (c *Catalog) applyCutoffs(m *Manifest) error {
	for table, partitions := range m.RetentionCutoffs {
		for partition, cutoff := range partitions {
			previous := c.RetentionCutoffs[table][partition]
			if cutoff.Manifest != m.Number || cutoff.FromSeq <= previous.FromSeq {
				return fmt.Errorf("it does not move the retention cut-off of table %d forward", partition)
			}
			c.RetentionCutoffs.Set(table, partition, cutoff)
		}
	}
	return nil
}

// LeftOut counts changes that were dropped when their files were rewritten, because they had expired or been erased.
type LeftOut struct {
	// Tables counts them by table id.
	Tables map[int64]int64 `json:"tables,omitempty"`
	// Copies counts again, by copy id, those that were rows of a copy.
	Copies map[int64]int64 `json:"copies,omitempty"`
}

// Count adds a change.
func (l *LeftOut) Count(c *change.Change) {
	addTo(&l.Tables, TableOf(c), 1)
	if c.CopyID != 0 {
		addTo(&l.Copies, c.CopyID, 1)
	}
}

// Add adds another's counts.
func (l *LeftOut) Add(other LeftOut) {
	for id, count := range other.Tables {
		addTo(&l.Tables, id, count)
	}
	for id, count := range other.Copies {
		addTo(&l.Copies, id, count)
	}
}

// addTo makes the map only when it is needed, so that a LeftOut with no counts stays zero and is not stored.
func addTo(counts *map[int64]int64, id, count int64) {
	if *counts == nil {
		*counts = map[int64]int64{}
	}
	(*counts)[id] += count
}

func (c *Catalog) countLeftOut(m *Manifest) {
	c.LeftOut.Add(m.LeftOut)
	for table := range m.LeftOut.Tables {
		c.LeftOutAt[table] = m.Number
	}
}
