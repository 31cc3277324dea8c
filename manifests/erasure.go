package manifests

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/waltrail/waltrail/internal/change"
)

// Erasure is the record of a request to remove changes, and in its last state the receipt. It holds no row values.
type Erasure struct {
	ID            string `json:"id"`
	RequestSHA256 string `json:"request_sha256"`
	// The request covers the batches up to Batch, which ends at Seq.
	Batch  int64                 `json:"batch"`
	Seq    int64                 `json:"seq"`
	Tables map[int64]ErasedTable `json:"tables"`
	// After manifest Begun, rewrites leave the changes out. As of Removed no history file has them, and as of Finished no object at all.
	Begun    int64 `json:"begun"`
	Removed  int64 `json:"removed,omitempty"`
	Finished int64 `json:"finished,omitempty"`
}

// ErasedTable counts a table's erased rows, those of them that the source still had, and their changes.
type ErasedTable struct {
	Rows    int64 `json:"rows"`
	Live    int64 `json:"live"`
	Changes int64 `json:"changes"`
}

// Covers reports whether the erasure, which may be nil, removes changes of a table.
func (e *Erasure) Covers(table int64) bool {
	if e == nil {
		return false
	}
	_, covered := e.Tables[table]
	return covered
}

// Taints reports whether a file that history has given up may hold erased changes.
func (e *Erasure) Taints(r Removal) bool { return e.Covers(r.Table) && r.Manifest <= e.Removed }

// Horizon says which changes of a table or partition have expired: those before FromSeq, and the rows of copies before CopyID.
type Horizon struct {
	// SinceSeq is where the part's history began.
	SinceSeq int64 `json:"since_seq"`
	FromSeq  int64 `json:"from_seq"`
	CopyID   int64 `json:"copy_id"`
	// Time and LSN are the first moment that can be restored.
	Time time.Time `json:"time"`
	LSN  int64     `json:"lsn"`
	// After Manifest, rewrites leave those changes out.
	Manifest int64 `json:"manifest"`
}

// Horizons are by the id of the table in whose history the part is, and then by the part's.
type Horizons map[int64]map[int64]Horizon

// Set adds one.
func (h Horizons) Set(table, part int64, horizon Horizon) {
	if h[table] == nil {
		h[table] = map[int64]Horizon{}
	}
	h[table][part] = horizon
}

// LeftOut counts the changes that are in a manifest's removed files and not in its added ones.
type LeftOut struct {
	Tables map[int64]int64 `json:"tables,omitempty"`
	// Copies counts those again that were rows of a copy, by its id.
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

func addTo(counts *map[int64]int64, id, count int64) {
	if *counts == nil {
		*counts = map[int64]int64{}
	}
	(*counts)[id] += count
}

// Erasure returns the one with an id, or nil.
func (c *Catalog) Erasure(id string) *Erasure {
	if i := slices.IndexFunc(c.Erasures, func(e Erasure) bool { return e.ID == id }); i >= 0 {
		return new(c.Erasures[i])
	}
	return nil
}

// Erasing returns the erasure that is under way, or nil. There is one at a time.
func (c *Catalog) Erasing() *Erasure {
	if n := len(c.Erasures); n > 0 && c.Erasures[n-1].Finished == 0 {
		return new(c.Erasures[n-1])
	}
	return nil
}

// ErasedAt returns the last manifest by which an erasure had left a table's history, or 0. Whatever was derived from earlier ones is tainted.
func (c *Catalog) ErasedAt(table int64) int64 {
	for _, e := range slices.Backward(c.Erasures) {
		if e.Covers(table) && e.Removed != 0 {
			return e.Removed
		}
	}
	return 0
}

func (c *Catalog) applyLosses(m *Manifest) error {
	c.LeftOut.Add(m.LeftOut)
	for table := range m.LeftOut.Tables {
		c.ThinnedAt[table] = m.Number
	}
	for table, parts := range m.Horizons {
		for part, horizon := range parts {
			if horizon.Manifest != m.Number || horizon.FromSeq <= c.Horizons[table][part].FromSeq {
				return fmt.Errorf("it does not move the horizon of table %d forward", part)
			}
			c.Horizons.Set(table, part, horizon)
		}
	}
	if m.Erasure == nil {
		return nil
	}
	next := c.Erasing()
	switch {
	case next == nil:
		next = new(*m.Erasure)
		next.Begun = m.Number
		next.Removed = 0
		next.Finished = 0
		if c.Erasure(next.ID) != nil || next.Batch > c.Head.Number || next.Seq > c.Head.LastSeq {
			return fmt.Errorf("it begins erasure %q twice, or before its batches are compacted", next.ID)
		}
		c.Erasures = append(c.Erasures, *next)
	case next.Removed == 0:
		next.Removed = m.Number
	case c.Floor <= next.Batch || slices.ContainsFunc(slices.Collect(maps.Values(c.Removed)), next.Taints):
		return fmt.Errorf("it finishes erasure %s, whose old files are not deleted", next.ID)
	default:
		next.Finished = m.Number
	}
	c.Erasures[len(c.Erasures)-1] = *next
	if !SameJSON(next, m.Erasure) {
		return fmt.Errorf("it does not take erasure %s one stage further", next.ID)
	}
	return nil
}
