package manifests

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/gzjson"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/parquet"
)

const (
	// checkpointEvery bounds the manifests that opening an archive reads.
	checkpointEvery = 20
	// milestoneEvery is how exactly batches expire on time.
	milestoneEvery = time.Hour
	readAhead      = 8
)

// Catalog is the sum of the manifests up to Number.
type Catalog struct {
	Archive string          `json:"archive"`
	Number  int64           `json:"number"`
	SHA256  string          `json:"sha256"`
	Source  change.Identity `json:"source"`
	// Head is the last batch consumed.
	Head Batch `json:"head"`

	Tables       map[int64]*Table `json:"tables"`
	Descriptions parquet.Bindings `json:"descriptions"`
	// Events leaves out the DDL, and the beginnings of copies.
	Events []Event `json:"events"`
	// Files has each table's files, in order of seq.
	Files map[int64][]File `json:"files"`

	// Removed files are still in the store, by key.
	Removed map[string]Removal `json:"removed"`
	// Floor is the oldest batch to keep, as said by manifest FloorManifest.
	Floor         int64 `json:"floor"`
	FloorManifest int64 `json:"floor_manifest"`
	// Milestones are some of the batches above the floor, by which it can be raised without reading any.
	Milestones []Milestone `json:"milestones"`

	Erasures []Erasure `json:"erasures,omitempty"`
	Horizons Horizons  `json:"horizons,omitempty"`
	// LeftOut is the sum of the manifests', and ThinnedAt has the last one with any for each table.
	LeftOut   LeftOut         `json:"left_out,omitzero"`
	ThinnedAt map[int64]int64 `json:"thinned_at,omitempty"`
}

// Removal says when a file was removed, and which manifest, if any, allows deleting it.
type Removal struct {
	Table    int64     `json:"table_id"`
	Manifest int64     `json:"manifest"`
	Time     time.Time `json:"time"`
	PurgedBy int64     `json:"purged_by,omitempty"`
}

// Milestone is a batch, and the manifest that consumed it.
type Milestone struct {
	Batch    int64     `json:"batch"`
	Created  time.Time `json:"created"`
	Manifest int64     `json:"manifest"`
}

// NewCatalog returns the catalog of an archive with no manifest.
func NewCatalog() *Catalog {
	return &Catalog{
		Tables:       map[int64]*Table{},
		Descriptions: parquet.Bindings{},
		Files:        map[int64][]File{},
		Removed:      map[string]Removal{},
		Floor:        1,
		Horizons:     Horizons{},
		ThinnedAt:    map[int64]int64{},
	}
}

// Open returns the catalog as of the newest manifest.
func Open(ctx context.Context, s store.Store) (*Catalog, error) {
	newest, err := store.Manifests.Newest(ctx, s, 0)
	if err != nil {
		return nil, err
	}
	return OpenAt(ctx, s, newest)
}

// OpenAt returns the catalog as of a manifest.
func OpenAt(ctx context.Context, s store.Store, number int64) (*Catalog, error) {
	c := NewCatalog()
	first := max(1, number-number%checkpointEvery)
	for m, err := range store.Ahead(ctx, first, number, readAhead, func(ctx context.Context, n int64) (*Manifest, error) { return Read(ctx, s, n) }) {
		if err != nil {
			return nil, err
		}
		if m.Number == first && first > 1 {
			c, err = decodeCheckpoint(m.Checkpoint)
		}
		if err == nil {
			err = c.Apply(m)
		}
		if err != nil {
			return nil, store.Damaged(store.Manifests.Key(m.Number), err)
		}
	}
	return c, nil
}

func decodeCheckpoint(text string) (*Catalog, error) {
	c := NewCatalog()
	if err := gzjson.Decode(text, c); err != nil {
		return nil, fmt.Errorf("read its checkpoint: %w", err)
	}
	if c.Tables == nil || c.Descriptions == nil || c.Files == nil || c.Removed == nil || c.Horizons == nil ||
		c.ThinnedAt == nil {
		return nil, errors.New("its checkpoint is incomplete")
	}
	descriptions := slices.Collect(maps.Values(c.Descriptions))
	if err := validate(descriptions, slices.Collect(maps.Values(c.Tables))); err != nil {
		return nil, err
	}
	return c, errors.Join(c.checkBindings(descriptions), c.checkEvents(c.Events))
}

// Next returns the next manifest, with nothing in it yet.
func (c *Catalog) Next(now time.Time) (m *Manifest, err error) {
	m = &Manifest{
		Format:   store.Format,
		Archive:  c.Archive,
		Number:   c.Number + 1,
		Previous: c.SHA256,
		Created:  now.UTC(),
		Source:   c.Source,
	}
	if m.Number%checkpointEvery == 0 {
		m.Checkpoint, err = gzjson.Encode(c)
	}
	return m, err
}

// CheckCheckpoint fails unless the next manifest's checkpoint, if one is due, is this catalog.
func (c *Catalog) CheckCheckpoint(m *Manifest) error {
	if m.Number%checkpointEvery != 0 {
		return nil
	}
	stored, err := decodeCheckpoint(m.Checkpoint)
	if err == nil && !SameJSON(stored, c) {
		err = errors.New("its checkpoint is not the sum of the manifests before it")
	}
	return err
}

// Apply adds the next manifest, if it keeps every rule that can be checked without reading data.
// After an error the catalog is of no use.
func (c *Catalog) Apply(m *Manifest) error {
	switch {
	case c.Number > 0 && m.Archive != c.Archive:
		return fmt.Errorf("it belongs to archive %s", m.Archive)
	case m.Number != c.Number+1 || m.Previous != c.SHA256:
		return fmt.Errorf("it was not written after this archive's manifest %d", c.Number)
	}
	c.Archive = m.Archive
	c.Number = m.Number
	c.SHA256 = m.SHA256
	c.Source = m.Source
	for _, step := range []func(*Manifest) error{c.applyDeletions, c.applyBatches, c.applySchema, c.applyFiles, c.applyLosses} {
		if err := step(m); err != nil {
			return err
		}
	}
	return nil
}

func (c *Catalog) applyDeletions(m *Manifest) error {
	maps.DeleteFunc(c.Removed, func(_ string, r Removal) bool { return r.PurgedBy != 0 && r.PurgedBy <= m.Cleared })
	for _, key := range m.Purge {
		removal, found := c.Removed[key]
		if !found {
			return fmt.Errorf("it purges %s, which no earlier manifest removed", key)
		}
		removal.PurgedBy = m.Number
		c.Removed[key] = removal
	}
	if m.Floor == 0 {
		return nil
	}
	// The streamer needs the batches from its state's base on.
	if m.Floor < c.Floor || m.Floor > c.Head.StateBase {
		return fmt.Errorf(
			"it moves the floor from batch %d to %d, but batch %d is needed",
			c.Floor,
			m.Floor,
			c.Head.StateBase,
		)
	}
	c.Floor = m.Floor
	c.FloorManifest = m.Number
	c.Milestones = slices.DeleteFunc(c.Milestones, func(s Milestone) bool { return s.Batch < c.Floor })
	return nil
}

func (c *Catalog) applyBatches(m *Manifest) error {
	for _, batch := range m.Batches {
		if err := batch.Follows(c.Head); err != nil {
			return err
		}
		// The last milestone moves along with the head until it is far enough from the one before.
		if n := len(c.Milestones); n >= 2 && c.Milestones[n-1].Created.Sub(c.Milestones[n-2].Created) < milestoneEvery {
			c.Milestones = c.Milestones[:n-1]
		}
		c.Head = batch
		c.Milestones = append(c.Milestones, Milestone{batch.Number, batch.Created, m.Number})
	}
	return nil
}

func (c *Catalog) applySchema(m *Manifest) error {
	for _, table := range m.Tables {
		if err := table.evolvesFrom(c.Tables[table.ID]); err != nil {
			return err
		}
		c.Tables[table.ID] = table
	}
	for _, d := range m.Descriptions {
		if c.Descriptions[d.SchemaID] != nil {
			return fmt.Errorf("it gives description %d a second time", d.SchemaID)
		}
		c.Descriptions[d.SchemaID] = d
	}
	for _, event := range m.Events {
		event.DDL = ""
		if !event.Is(change.CopyBegin) {
			c.Events = append(c.Events, event)
		}
	}
	return errors.Join(c.checkBindings(m.Descriptions), c.checkEvents(m.Events))
}

func (c *Catalog) checkBindings(descriptions []*parquet.Binding) error {
	for _, d := range descriptions {
		table := c.Tables[d.Shown().ID]
		if table == nil {
			return fmt.Errorf("%s is described but not listed", d.Name)
		}
		if err := table.takes(d); err != nil {
			return err
		}
	}
	return nil
}

func (c *Catalog) checkEvents(events []Event) error {
	for _, event := range events {
		if c.Descriptions[event.SchemaID] == nil && !event.StartsEpoch() {
			return fmt.Errorf("event %d has no table description", event.Seq)
		}
	}
	return nil
}

func (c *Catalog) applyFiles(m *Manifest) error {
	for _, file := range m.Removed {
		i := slices.Index(c.Files[file.Table], file)
		if i < 0 {
			return fmt.Errorf("it removes %s, which history does not have", file.Key)
		}
		c.Files[file.Table] = slices.Delete(c.Files[file.Table], i, i+1)
		c.Removed[file.Key] = Removal{Table: file.Table, Manifest: m.Number, Time: m.Created}
	}
	for _, file := range m.Added {
		files := c.Files[file.Table]
		i, _ := slices.BinarySearchFunc(
			files,
			file.FirstSeq,
			func(f File, seq int64) int { return cmp.Compare(f.FirstSeq, seq) },
		)
		switch {
		case file.Key != FileKey(c.Tables[file.Table], m.Number, file.SHA256) || file.Table != parquet.EventsTable && c.Tables[file.Table] == nil:
			return fmt.Errorf("it adds %q under the wrong key or table", file.Key)
		case i > 0 && files[i-1].LastSeq >= file.FirstSeq, i < len(files) && files[i].FirstSeq <= file.LastSeq:
			return fmt.Errorf("it adds %s, whose changes overlap those of another file", file.Key)
		}
		c.Files[file.Table] = slices.Insert(files, i, file)
	}
	return nil
}

// Footer returns the footer of a file that a manifest adds to a table, which is nil for events.
func (m *Manifest) Footer(table *Table) parquet.HistoryFooter {
	footer := parquet.HistoryFooter{Archive: m.Archive, Manifest: m.Number, Table: parquet.EventsTable}
	if table != nil {
		footer.Table = table.ID
		footer.Key = table.Key
		for _, field := range table.Fields {
			footer.Fields = append(footer.Fields, field.Field)
		}
	}
	return footer
}
