package loss

import (
	"context"
	"encoding/json"
	"maps"
	"slices"

	"github.com/waltrail/waltrail/functions/forward/checkpoint"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/streamer"
)

// survey is what is lost of an archive, and what is left.
type survey struct {
	catalog *manifests.Catalog
	// newest is the highest number that a batch is known to have had.
	newest int64
	// compacted has the losses among the compacted batches, and backlog those among the others.
	compacted manifests.Losses
	backlog   manifests.Backlog
	// beforeGap is the last usable batch before the first lost change.
	beforeGap manifests.Batch

	// tables has each table's newest surviving table schema, and gone says whether its last marker ended its capture.
	tables map[int64]*change.Table
	gone   map[int64]bool
}

func takeSurvey(ctx context.Context, archive store.Store) (*survey, error) {
	// The seals are read first, so that no manifest counts as sealed which is not.
	sealed, err := store.Seals.Newest(ctx, archive, 0)
	if err != nil {
		return nil, err
	}
	catalog, err := manifests.Open(ctx, archive)
	if err != nil {
		return nil, err
	}
	s := &survey{catalog: catalog, tables: map[int64]*change.Table{}, gone: map[int64]bool{}}
	for _, binding := range catalog.TableSchemas {
		s.noteSchema(binding.Table)
	}
	for _, event := range catalog.Markers {
		if event.Is(change.Schema) {
			s.gone[catalog.TableSchemas.TableSchema(event.SchemaID).ID] = event.Gone != ""
		}
	}

	if s.newest, err = newestEver(ctx, archive, catalog); err != nil {
		return nil, err
	}
	s.beforeGap = catalog.Head
	s.backlog = manifests.Backlog{Archive: catalog.Archive, Last: catalog.Head, Visit: s.noteBatch}
	if err := s.backlog.Read(ctx, archive, s.newest); err != nil {
		return nil, err
	}
	if s.compacted, err = catalog.FindCompactedLosses(ctx, archive, sealed); err != nil {
		return nil, err
	}
	return s, s.dropExpired(ctx, archive)
}

// newestEver returns the highest number that a batch is known to have had. If the newest batches are missing, only
// the manifests and the sinks' checkpoints show that they were there.
func newestEver(ctx context.Context, archive store.Store, catalog *manifests.Catalog) (int64, error) {
	forwarded, err := checkpoint.FurthestBatch(ctx, archive)
	if err != nil {
		return 0, err
	}
	return store.Batches.Newest(ctx, archive, max(catalog.Head.Number, forwarded))
}

// dropExpired forgets the batches that a running compactor has deleted during the survey, as it was allowed to.
func (s *survey) dropExpired(ctx context.Context, archive store.Store) error {
	now, err := manifests.Open(ctx, archive)
	if err != nil {
		return err
	}
	s.catalog.OldestBatch = now.OldestBatch
	s.compacted = slices.DeleteFunc(s.compacted, func(l manifests.Loss) bool { return l.LastBatch < now.OldestBatch })
	return nil
}

func (s *survey) noteSchema(schema *change.Table) {
	if known := s.tables[schema.ID]; known == nil || known.SchemaID < schema.SchemaID {
		s.tables[schema.ID] = schema
	}
}

// noteBatch takes a usable batch that is not compacted yet.
func (s *survey) noteBatch(batch *parquet.Batch) error {
	if !s.losesChanges() {
		s.beforeGap = manifests.RecordOf(batch)
	}
	return batch.Scan(func(c *change.Change) error {
		if c.Table != nil {
			s.noteSchema(c.Table)
		}
		if c.Op != change.Schema {
			return nil
		}
		marker, err := change.ParseMarker(c.Details)
		s.gone[c.Table.ID] = marker.Gone != ""
		return err
	})
}

// losesChanges reports whether any loss so far leaves a gap, or may, since nothing follows it.
func (s *survey) losesChanges() bool {
	mayLeaveGap := func(l manifests.Loss) bool { return l.Effect != manifests.LeavesWhole }
	return slices.ContainsFunc(s.backlog.Losses, mayLeaveGap)
}

// damage describes the losses for the streamer.
func (s *survey) damage(ctx context.Context, archive store.Store, losses manifests.Losses) (streamer.Damage, error) {
	damage := streamer.Damage{
		Newest:       s.newest,
		EndSHA256:    s.backlog.Last.SHA256,
		Oldest:       s.catalog.OldestBatch,
		IsLost:       slices.Concat(s.catalog.Losses, losses).Cover,
		LosesChanges: s.losesChanges(),
	}
	recovery := &damage.Recovery
	if damage.LosesChanges {
		recovery.SinceLSN = s.beforeGap.EndLSN
		recovery.SinceTime = s.beforeGap.CompleteTime
	}
	for _, id := range slices.Sorted(maps.Keys(s.tables)) {
		table := s.tables[id]
		recovery.LastTableID = max(recovery.LastTableID, id, table.RootTable().ID)
		recovery.LastSchemaID = max(recovery.LastSchemaID, table.SchemaID)
		if !s.gone[id] {
			recovery.Tables = append(recovery.Tables, table)
		}
	}

	var err error
	damage.End, err = s.endFooter(ctx, archive, damage.IsLost)
	return damage, err
}

// endFooter returns the footer of the last batch that history has or can get. If that batch is lost, it puts one
// together from the catalog's record of it and the newest usable batch.
func (s *survey) endFooter(
	ctx context.Context,
	archive store.Store,
	isLost func(int64) bool,
) (parquet.BatchFooter, error) {
	end := s.backlog.Last
	usable := end.Number
	for usable >= s.catalog.OldestBatch && isLost(usable) {
		usable--
	}
	footer := parquet.BatchFooter{Archive: s.catalog.Archive, Checkpoint: json.RawMessage("{}")}
	if usable >= s.catalog.OldestBatch {
		batch, err := parquet.ReadBatch(ctx, archive, usable)
		if err != nil {
			return footer, err
		}
		footer = batch.BatchFooter
	}
	if usable == end.Number {
		return footer, nil
	}

	footer.Source = s.catalog.Source
	footer.Number = end.Number
	footer.Epoch = end.Epoch
	footer.EndLSN = end.EndLSN
	footer.LastSeq = end.LastSeq
	footer.CompleteSeq = end.CompleteSeq
	footer.CompleteTime = end.CompleteTime
	return footer, nil
}
