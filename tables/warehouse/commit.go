package warehouse

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/tables/rowfiles"
)

const formatVersion = 2

// Commit is what a table is to become.
type Commit struct {
	// Properties with an empty value are removed.
	Properties map[string]string
	// Content is nil to leave the rows and columns alone.
	Content *Content
}

// Content is all of a table's columns and files.
type Content struct {
	Columns  []Column
	Files    []rowfiles.File
	Seq      int64
	Progress string
	// Staged content is kept for the next piece of the load, and readers do not see it.
	Staged bool
}

// Commit makes the table so, and reports whether that took a commit. It creates the table if need be.
// Files of a commit that fails stay for the sweep, since it may have succeeded after all.
func (t *Table) Commit(ctx context.Context, c Commit) (bool, error) {
	if t.version == nil {
		if err := t.create(ctx); err != nil {
			return false, err
		}
	}
	updates := t.propertyUpdates(c.Properties)
	var expired []table.Snapshot
	if c.Content != nil {
		more, err := t.contentUpdates(ctx, c.Content)
		if err != nil {
			return false, err
		}
		updates = append(updates, more...)
		if len(more) > 0 {
			expired = t.expiring()
		}
		if !c.Content.Staged && t.outdated(table.MainBranch) {
			expired = t.version.Snapshots()
			for name := range t.version.Refs() {
				if name != table.MainBranch && name != stagingBranch {
					updates = append(updates, table.NewRemoveSnapshotRefUpdate(name))
				}
			}
		}
	}
	if len(updates) == 0 {
		return false, nil
	}
	if len(expired) > 0 {
		var ids []int64
		for _, s := range expired {
			ids = append(ids, s.SnapshotID)
		}
		updates = append(updates, table.NewRemoveSnapshotsUpdate(ids, false))
	}
	updates = append(
		updates,
		table.NewSetPropertiesUpdate(iceberg.Properties{manifestProperty: strconv.FormatInt(t.manifest, 10)}),
	)

	base := t.version
	requirements := []table.Requirement{
		table.AssertTableUUID(base.TableUUID()),
		table.AssertCurrentSchemaID(base.CurrentSchema().ID),
	}
	for _, branch := range []string{table.MainBranch, stagingBranch} {
		requirements = append(requirements, table.AssertRefSnapshotID(branch, idOf(t.head(branch))))
	}
	var err error
	if t.version, err = t.warehouse.catalog.commit(ctx, t.name, base, requirements, updates); err != nil {
		return false, err
	}
	return true, t.deleteExpired(ctx, base, expired)
}

// outdated reports whether a branch may be from before the table lost changes.
func (t *Table) outdated(branch string) bool {
	head, _ := t.branch(branch)
	return head.Manifest < t.lostAt
}

// Drop takes the table out of the catalog, and leaves its files to the sweep.
func (t *Table) Drop(ctx context.Context) error { return t.warehouse.catalog.drop(ctx, t.name) }

func idOf(s *table.Snapshot) *int64 {
	if s == nil {
		return nil
	}
	return &s.SnapshotID
}

// create makes a stub, because catalogs renumber the fields of a new table. The first content brings the real schema.
func (t *Table) create(ctx context.Context) (err error) {
	if t.usurped {
		if err := t.warehouse.catalog.drop(ctx, t.name); err != nil {
			return err
		}
	}
	stub := newSchema([]Column{{Field: parquet.Field{ID: 1, Name: "_seq", Type: change.Type{Kind: change.Int64}}}})
	t.version, err = t.warehouse.catalog.create(ctx, t.name, stub, t.location(), iceberg.Properties{
		"format-version":                     strconv.Itoa(formatVersion),
		table.MetadataPreviousVersionsMaxKey: strconv.Itoa(keptVersions),
		formatProperty: strconv.Itoa(
			store.Format,
		),
		ownerProperty:    t.owner,
		manifestProperty: strconv.FormatInt(t.manifest, 10),
		StaleProperty:    "its first load is under way",
	})
	if err == nil && t.version.Properties()[ownerProperty] != t.owner {
		return store.ErrConflict
	}
	return err
}

func (t *Table) propertyUpdates(wanted map[string]string) (updates []table.Update) {
	for _, key := range slices.Sorted(maps.Keys(wanted)) {
		switch value := wanted[key]; {
		case value == t.version.Properties()[key]:
		case value == "":
			updates = append(updates, table.NewRemovePropertiesUpdate([]string{key}))
		default:
			updates = append(updates, table.NewSetPropertiesUpdate(iceberg.Properties{key: value}))
		}
	}
	return updates
}

func (t *Table) contentUpdates(ctx context.Context, c *Content) (updates []table.Update, err error) {
	schema := newSchema(c.Columns)
	branch := table.MainBranch
	if c.Staged {
		branch = stagingBranch
	} else if t.head(stagingBranch) != nil {
		updates = append(updates, table.NewRemoveSnapshotRefUpdate(stagingBranch))
	}
	parent := t.head(branch)
	before, err := t.liveEntries(ctx, parent)
	if err != nil {
		// The table is being written anew because its files are gone.
		before = nil
		if !errors.Is(err, store.ErrNotFound) {
			return nil, err
		}
	}
	// An entry that records a file's removal would keep its bounds.
	if t.outdated(branch) {
		before = nil
		err = store.ErrNotFound
	}
	s := &snapshotWriter{table: t, id: 1 + rand.Int64N(1<<62), schema: schema}
	if err := s.compare(before, c.Files); err != nil {
		return nil, err
	}
	sameSchema := slices.EqualFunc(
		schema.Fields(),
		t.version.CurrentSchema().Fields(),
		func(a, b iceberg.NestedField) bool { return a.Equals(b) },
	)
	if previous, ours := t.branch(
		branch,
	); ours && err == nil && len(s.added)+len(s.removed) == 0 && (sameSchema || c.Staged) &&
		previous.Progress == c.Progress {
		return updates, nil
	}

	snapshot := &table.Snapshot{
		SnapshotID: s.id, ParentSnapshotID: idOf(parent), SequenceNumber: t.version.LastSequenceNumber() + 1,
		TimestampMs: max(time.Now().UnixMilli(), t.version.LastUpdatedMillis()+1), Summary: s.summary(),
	}
	maps.Copy(snapshot.Summary.Properties, map[string]string{
		seqProperty: strconv.FormatInt(
			c.Seq,
			10,
		),
		manifestProperty: strconv.FormatInt(t.manifest, 10),
		progressProperty: c.Progress,
	})
	schema.ID = t.version.CurrentSchema().ID
	if !sameSchema && !c.Staged {
		schema.ID = t.schemaID(schema)
		updates = append(updates, table.NewAddSchemaUpdate(schema), table.NewSetCurrentSchemaUpdate(-1))
	}
	snapshot.SchemaID = new(schema.ID)
	if snapshot.ManifestList, err = s.write(ctx, snapshot); err != nil {
		return nil, err
	}
	return append(
		updates,
		table.NewAddSnapshotUpdate(snapshot),
		table.NewSetSnapshotRefUpdate(branch, s.id, table.BranchRef, -1, -1, -1),
	), nil
}

// schemaID returns the id that a catalog gives a schema: that of an equal one, or the next.
func (t *Table) schemaID(schema *iceberg.Schema) (next int) {
	for _, known := range t.version.Schemas() {
		if known.Equals(schema) {
			return known.ID
		}
		next = max(next, known.ID+1)
	}
	return next
}
