// Package status says how far each step has got, from the archive alone.
package status

import (
	"context"
	"errors"
	"time"

	"github.com/waltrail/waltrail/functions/forward/checkpoint"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/health/vitals"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/manifests/lag"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/tables/history"
	"github.com/waltrail/waltrail/tables/state"
	"github.com/waltrail/waltrail/tables/warehouse"
)

// Status is an archive's.
type Status struct {
	Archive string          `json:"archive"`
	Source  change.Identity `json:"source"`
	// These are the streamer's.
	Batches    int64     `json:"batches"`
	Seq        int64     `json:"seq"`
	Epoch      int64     `json:"epoch"`
	LastCommit time.Time `json:"last_commit,omitzero"`
	LastBatch  time.Time `json:"last_batch,omitzero"`
	CopyDone   int64     `json:"copy_done_bytes"`
	CopyTotal  int64     `json:"copy_bytes"`
	// Slot is as of SlotTime: now, if the source was asked, or else the last batch.
	Slot     *vitals.Slot   `json:"slot,omitempty"`
	SlotTime time.Time      `json:"slot_time,omitzero"`
	Topics   *vitals.Topics `json:"topics,omitempty"`
	// Compacted counts batches, and Sealed manifests.
	Compacted int64 `json:"compacted"`
	Manifests int64 `json:"manifests"`
	Sealed    int64 `json:"sealed"`
	Lag       struct {
		Stream  lag.Lag `json:"stream"`
		Compact lag.Lag `json:"compact"`
		Audit   lag.Lag `json:"audit"`
		Load    lag.Lag `json:"load"`
	} `json:"lag"`
	// Requests counts those that the streamer has not taken yet.
	Requests int               `json:"requests"`
	Sinks    []checkpoint.Sink `json:"sinks"`
	Tables   []Table           `json:"tables"`
	Findings []problem.Finding `json:"findings"`
}

// Table is a captured table's, as of the last compaction.
type Table struct {
	ID int64 `json:"table_id"`
	change.Name
	Warehouse  change.Name `json:"warehouse"`
	Tier       string      `json:"tier,omitempty"`
	Stale      string      `json:"stale,omitempty"`
	InsertOnly bool        `json:"insert_only"`
	manifests.Counts
	// LoadedSeq and Metadata are those of the current table, if there is one.
	LoadedSeq int64   `json:"loaded_seq,omitempty"`
	Metadata  string  `json:"metadata,omitempty"`
	LoadLag   lag.Lag `json:"load_lag"`
}

// Options say where else to look.
type Options struct {
	Catalog warehouse.Options
	// Slot, if set, asks the source.
	Slot func(context.Context) (vitals.Slot, error)
}

// Read writes nothing.
func Read(ctx context.Context, archive store.Store, options Options) (s Status, err error) {
	s.Sinks = []checkpoint.Sink{}
	s.Tables = []Table{}
	s.Findings = []problem.Finding{}
	if s.Sealed, err = store.Seals.Newest(ctx, archive, 0); err != nil {
		return s, err
	}
	view, err := history.OpenView(ctx, archive)
	if err != nil {
		return s, err
	}
	if view.Newest == 0 {
		s.find("streamer silent", problem.Failure, "waltrail run --source URL", "the archive has no batch yet")
		return s, nil
	}
	head, err := parquet.ReadBatch(ctx, archive, view.Newest)
	if err != nil {
		return s, err
	}
	s.Archive = head.Archive
	s.Source = head.Source
	s.Batches = head.Number
	s.Seq = head.LastSeq
	s.Epoch = head.Epoch
	s.LastCommit = head.CompleteTime
	s.LastBatch = head.Created
	s.CopyDone = head.Vitals.CopyDone
	s.CopyTotal = head.Vitals.CopyTotal
	s.Compacted = view.Head.Number
	s.Manifests = view.Number
	if s.Lag.Compact, err = lag.Compact(ctx, archive, view.Head); err != nil {
		return s, err
	}
	if s.Lag.Audit, err = lag.Behind(ctx, archive, s.Sealed); err != nil {
		return s, err
	}
	if err := s.readTables(ctx, archive, view, options.Catalog); err != nil {
		return s, err
	}
	pending, err := request.Pending(ctx, archive)
	s.Requests = len(pending)
	if err != nil {
		s.find("requests", problem.Warning, "upgrade waltrail, or delete that object", "%v", err)
	}
	s.judgeStream(ctx, head.Vitals, options.Slot)
	s.judgeTopics(head.Vitals.Topics)
	s.judgeSteps(view.Events)
	if s.Sinks, err = checkpoint.MeasureAll(ctx, archive); err != nil {
		return s, err
	}
	s.judgeSinks()
	return s, s.judgeErasures(ctx, archive, view.Catalog)
}

func (s *Status) readTables(
	ctx context.Context,
	archive store.Store,
	view *history.View,
	catalog warehouse.Options,
) error {
	w, err := warehouse.Open(ctx, archive, s.Source.Name, catalog)
	if err != nil {
		return err
	}
	planned := state.Plan(view.Catalog, state.Cut{Seq: view.Head.CompleteSeq})
	for table, err := range store.Ahead(ctx, 0, int64(len(planned)-1), 8, func(ctx context.Context, i int64) (Table, error) { return readTable(ctx, w, view, planned[i]) }) {
		if err != nil {
			return err
		}
		s.Tables = append(s.Tables, table)
		s.Lag.Load = lag.Lag{
			Seconds: max(s.Lag.Load.Seconds, table.LoadLag.Seconds),
			Bytes:   max(s.Lag.Load.Bytes, table.LoadLag.Bytes),
		}
	}
	return nil
}

func readTable(ctx context.Context, w *warehouse.Warehouse, view *history.View, p state.Table) (Table, error) {
	table := Table{
		ID:         p.ID,
		Name:       p.Name,
		Warehouse:  view.Tables[p.ID].Name,
		Tier:       view.Tables[p.ID].Tier,
		Stale:      p.Stale(),
		InsertOnly: p.InsertOnly(),
	}
	t, err := w.Table(ctx, view.Catalog, warehouse.Current, p.ID)
	if err != nil && !errors.Is(err, warehouse.ErrNewer) {
		return table, err
	}
	published, _ := t.Published()
	table.LoadedSeq = published.Seq
	table.Metadata = t.MetadataPath()
	// A table with no current rows, or none to move on to, is as far as its history.
	if table.Metadata == "" || table.Stale != "" {
		t, err = w.Table(ctx, view.Catalog, warehouse.History, p.ID)
		if err != nil && !errors.Is(err, warehouse.ErrNewer) {
			return table, err
		}
		published, _ = t.Published()
	}
	for _, file := range view.Files[p.ID] {
		table.Counts = manifests.Counts{
			Inserts: table.Inserts + file.Inserts,
			Updates: table.Updates + file.Updates,
			Deletes: table.Deletes + file.Deletes,
			Copied:  table.Copied + file.Copied,
		}
		if file.LastSeq <= published.Seq || file.LastSeq > view.Head.CompleteSeq || table.LoadLag != (lag.Lag{}) {
			continue
		}
		micros := file.MinTime
		lsn := file.MinLSN
		if file.FirstSeq <= published.Seq {
			micros = file.MaxTime
			lsn = file.MaxLSN
		}
		table.LoadLag = lag.Lag{
			Seconds: max(0, time.Since(time.UnixMicro(micros)).Seconds()),
			Bytes:   view.Source.LogBytes(lsn, view.Head.EndLSN),
		}
	}
	return table, nil
}
