// Package manifests keeps the log that says what an archive's history consists of, and the seals that vouch for it.
// docs/format.md specifies both.
package manifests

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/parquet"
)

// Manifest is one commit of the compactor. It holds no row values.
type Manifest struct {
	Format  int    `json:"format"`
	Archive string `json:"archive"`
	Number  int64  `json:"number"`
	// Previous is the SHA-256 of the manifest before.
	Previous string          `json:"previous"`
	Created  time.Time       `json:"created"`
	Source   change.Identity `json:"source"`

	// Batches are consumed. Descriptions and Events are what is new in them, and Tables are those that this changes.
	Batches      []Batch            `json:"batches,omitempty"`
	Descriptions []*parquet.Binding `json:"descriptions,omitempty"`
	Events       []Event            `json:"events,omitempty"`
	Tables       []*Table           `json:"tables,omitempty"`

	// The changes in Added are those in Batches and Removed, less LeftOut. Removed files stay in the store for readers under way.
	Added   []File `json:"added,omitempty"`
	Removed []File `json:"removed,omitempty"`

	LeftOut LeftOut `json:"left_out,omitzero"`

	// Erasure goes one stage further, and Horizons move forward.
	Erasure  *Erasure `json:"erasure,omitempty"`
	Horizons Horizons `json:"horizons,omitempty"`

	// Once this manifest is sealed, the removed files in Purge and the batches below Floor may be deleted.
	Purge []string `json:"purge,omitempty"`
	Floor int64    `json:"floor,omitempty"`
	// Cleared is the manifest up to which every Purge has been carried out.
	Cleared int64 `json:"cleared,omitempty"`

	// Checkpoint is the Catalog before this manifest, in every checkpointEvery-th one.
	Checkpoint string `json:"checkpoint,omitempty"`
	Checksum   string `json:"checksum"`

	// SHA256 is the hash of the stored file.
	SHA256 string `json:"-"`
}

// Batch records a consumed batch.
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
	}
}

// Follows fails unless b is the very next batch after previous, which is zero before the first.
func (b Batch) Follows(previous Batch) error {
	if b.Number != previous.Number+1 || b.FirstSeq != previous.LastSeq+1 || b.LastSeq < previous.LastSeq ||
		b.Number > 1 && b.StartLSN != previous.EndLSN {
		return fmt.Errorf("batch %d does not start where batch %d ends", b.Number, previous.Number)
	}
	return nil
}

// CheckLink is Follows for a batch's file, which also names its archive and the hash of the batch before.
func CheckLink(b *parquet.Batch, archive string, previous Batch) error {
	err := RecordOf(b).Follows(previous)
	if b.Archive != archive {
		err = fmt.Errorf("it belongs to archive %s", b.Archive)
	} else if b.Previous != previous.SHA256 {
		err = fmt.Errorf("it was not written after this archive's batch %d", previous.Number)
	}
	if err != nil {
		return store.Damaged(store.Batches.Key(b.Number), err)
	}
	return nil
}

// Event records a marker.
type Event struct {
	Seq int64  `json:"seq"`
	Op  string `json:"op"`
	// SchemaID is 0 for a gap or a handover.
	SchemaID int64     `json:"schema_id,omitempty"`
	CopyID   int64     `json:"copy_id,omitempty"`
	LSN      int64     `json:"lsn"`
	Time     time.Time `json:"time"`
	change.Marker
}

// Is reports whether the event is of this operation.
func (e Event) Is(op change.Op) bool { return e.Op == string(op) }

// StartsEpoch reports whether the event is a gap or a handover.
func (e Event) StartsEpoch() bool { return e.Is(change.Gap) || e.Is(change.Handover) }

// EventOf returns the record of a marker.
func EventOf(c *change.Change) (Event, error) {
	marker, err := change.ParseMarker(c.Details)
	// JSON would change what is not UTF-8 in the same way. The history of events keeps the bytes.
	for _, text := range []*string{&marker.What, &marker.DDL, &marker.Stale} {
		*text = string([]rune(*text))
	}
	event := Event{
		Seq:    c.Seq,
		Op:     string(c.Op),
		CopyID: c.CopyID,
		LSN:    c.LSN,
		Time:   time.UnixMicro(c.CommitTime).UTC(),
		Marker: marker,
	}
	if c.Table != nil {
		event.SchemaID = c.Table.SchemaID
	}
	return event, err
}

// Encode returns the manifest's file, and sets its checksum and hash.
func (m *Manifest) Encode() ([]byte, error) {
	m.Checksum = store.BlankChecksum
	file, err := json.Marshal(m)
	if err != nil {
		return nil, err
	}
	file = append(file, '\n')
	err = store.FillChecksum(file)
	m.SHA256 = store.Hash(file)
	return file, err
}

// Commit stores the manifest, or fails with store.ErrConflict if its number is taken.
func (m *Manifest) Commit(ctx context.Context, s store.Store) error {
	file, err := m.Encode()
	if err != nil {
		return err
	}
	return store.Commit(ctx, s, store.Manifests.Key(m.Number), bytes.NewReader(file), nil)
}

// Read fetches the manifest with this number.
func Read(ctx context.Context, s store.Store, number int64) (*Manifest, error) {
	key := store.Manifests.Key(number)
	file, err := store.Read(ctx, s, key)
	if err != nil {
		return nil, store.Required(key, err)
	}
	m, err := decode(file)
	if err == nil && m.Number != number {
		err = fmt.Errorf("%w: it holds manifest %d", store.ErrMisplaced, m.Number)
	}
	if err != nil {
		return nil, store.Damaged(key, err)
	}
	return m, nil
}

func decode(file []byte) (*Manifest, error) {
	if err := store.CheckChecksum(file); err != nil {
		return nil, err
	}
	m := &Manifest{SHA256: store.Hash(file)}
	// A newer format may not fit, and its version is then the better message.
	err := json.Unmarshal(file, m)
	if formatErr := store.CheckFormat(m.Format); formatErr != nil {
		return nil, formatErr
	}
	if err != nil {
		return nil, err
	}
	return m, validate(m.Descriptions, m.Tables)
}

// validate rejects what would make a reader of descriptions or tables panic.
func validate(descriptions []*parquet.Binding, tables []*Table) error {
	for _, d := range descriptions {
		if d == nil || d.Validate() != nil || len(d.FieldIDs) != len(d.Columns) {
			return fmt.Errorf("a table's description is malformed")
		}
	}
	for _, table := range tables {
		if table == nil || table.ID <= 0 {
			return fmt.Errorf("a table has no id")
		}
	}
	return nil
}

// SameJSON reports whether two values are stored alike.
func SameJSON[T any](a, b T) bool {
	first, firstErr := json.Marshal(a)
	second, secondErr := json.Marshal(b)
	return firstErr == nil && secondErr == nil && bytes.Equal(first, second)
}
