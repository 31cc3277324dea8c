// Package status says how far each step has got, from the archive alone.
package status

import (
	"context"
	"errors"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/history"
	"github.com/waltrail/waltrail/internal/state"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/internal/warehouse"
	"github.com/waltrail/waltrail/parquet"
)

// Status is an archive's.
type Status struct {
	Archive string          `json:"archive"`
	Source  change.Identity `json:"source"`
	// Batches, Seq and LastCommit are the streamer's.
	Batches    int64     `json:"batches"`
	Seq        int64     `json:"seq"`
	LastCommit time.Time `json:"last_commit,omitzero"`
	// Compacted counts batches, and Sealed manifests.
	Compacted int64   `json:"compacted"`
	Manifests int64   `json:"manifests"`
	Sealed    int64   `json:"sealed"`
	Tables    []Table `json:"tables"`
}

// Table is a captured table's, as of the last compaction.
type Table struct {
	change.Name
	Warehouse  change.Name `json:"warehouse"`
	Stale      string      `json:"stale,omitempty"`
	InsertOnly bool        `json:"insert_only"`
	// LoadedSeq and Metadata are those of the current table, if there is one.
	LoadedSeq int64  `json:"loaded_seq,omitempty"`
	Metadata  string `json:"metadata,omitempty"`
}

// Read writes nothing.
func Read(ctx context.Context, archive store.Store, catalog warehouse.Options) (s Status, err error) {
	if s.Sealed, err = store.Seals.Newest(ctx, archive, 0); err != nil {
		return s, err
	}
	view, err := history.OpenView(ctx, archive)
	if err != nil || view.Newest == 0 {
		return s, err
	}
	head, err := parquet.ReadBatch(ctx, archive, view.Newest)
	if err != nil {
		return s, err
	}
	s.Archive, s.Source, s.Batches, s.Seq, s.LastCommit = head.Archive, head.Source, head.Number, head.LastSeq, head.CompleteTime
	s.Compacted, s.Manifests = view.Head.Number, view.Number
	w, err := warehouse.Open(ctx, archive, head.Source.Name, catalog)
	if err != nil {
		return s, err
	}
	planned := state.Plan(view.Catalog, state.Cut{Seq: view.Head.CompleteSeq})
	for table, err := range store.Ahead(ctx, 0, int64(len(planned)-1), 8, func(ctx context.Context, i int64) (Table, error) {
		p := planned[i]
		table := Table{Name: p.Name, Warehouse: view.Tables[p.ID].Name, Stale: p.Stale(), InsertOnly: p.InsertOnly()}
		t, err := w.Table(ctx, table.Warehouse, warehouse.Owner(view.Archive, warehouse.Current, p.ID), view.Number)
		if err != nil && !errors.Is(err, warehouse.ErrNewer) {
			return table, err
		}
		published, _ := t.Published()
		table.LoadedSeq, table.Metadata = published.Seq, t.MetadataPath()
		return table, nil
	}) {
		if err != nil {
			return s, err
		}
		s.Tables = append(s.Tables, table)
	}
	return s, nil
}
