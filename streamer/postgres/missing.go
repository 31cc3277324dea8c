package postgres

import (
	"context"
	"fmt"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/problem"
)

// Some rows cannot be captured, although users expect them in a table that is. Whatever holds them is recorded as
// missing: it is stale for as long as that lasts, and so keeps its table from being shown as complete.

// whyMissing says why a wanted table that is not captured counts as missing. It returns "" if it does not.
func (t *tableFacts) whyMissing() string {
	subject := "its partition " + t.Name.String()
	if t.Root == nil {
		subject = "the child table " + t.Name.String()
	}
	const fix = ", which --exclude would accept"
	switch {
	case t.Compressed:
		return "TimescaleDB compresses " + t.Name.String()
	case t.Root == nil && len(t.Ancestors) == 0:
		return ""
	case t.Foreign:
		return subject + " is a foreign table and so is not archived" + fix
	case t.Unlogged:
		return subject + " is unlogged and so is not archived" + fix
	}
	return subject + " cannot be published"
}

// recordMissing records a table whose rows the archive lacks. The marker says since when.
func (t *tracker) recordMissing(facts *tableFacts, marker change.Marker) {
	e := t.entryFor(facts.OID)
	t.enterRelatives(facts)
	table := t.describeAs(e, facts, false)
	if e.Missing && table == e.Table {
		return
	}

	marker.What = "cannot capture table"
	if facts.Root != nil {
		marker.What = "cannot capture partition"
	}
	marker.Stale = facts.whyMissing()
	t.emit(change.Schema, table, marker)
	t.LastSchemaID = max(t.LastSchemaID, table.SchemaID)

	e.Table = table
	e.Left = true
	e.Missing = true
	e.cancelCopy()
	t.save(facts.OID)
}

// markCompressed sets Compressed for the hypertables that TimescaleDB compresses, and for their chunks. Compression
// moves rows into tables of its own, which the stream shows as their deletion.
func markCompressed(ctx context.Context, db rowQuerier, c *sourceCatalog) error {
	if !c.Timescale {
		return nil
	}
	// The columns differ between releases, so they are read by way of JSON.
	const query = `
		SELECT coalesce(json_agg(json_build_object('schema', h.schema_name, 'name', h.table_name)), '[]')
		FROM _timescaledb_catalog.hypertable h, to_jsonb(h) fields
		WHERE fields ->> 'compression_state' = '1' OR fields ->> 'compressed_hypertable_id' IS NOT NULL`
	var compressed []change.Name
	if err := db.QueryRow(ctx, query).Scan(&compressed); err != nil {
		return fmt.Errorf("read TimescaleDB's catalog: %w", err)
	}

	isCompressed := func(name change.Name) bool { return slices.Contains(compressed, name) }
	for _, table := range c.Tables {
		table.Compressed = slices.ContainsFunc(table.names(), isCompressed)
	}
	return nil
}

// refuseCompressed returns an error that names the wanted hypertables that are compressed, if there are any.
func (s *Source) refuseCompressed(c *sourceCatalog) error {
	var names []change.Name
	for _, table := range c.Tables {
		if table.Compressed && len(table.Ancestors) == 0 && s.filter.Takes(table.names()...) {
			names = append(names, table.Name)
		}
	}
	if len(names) == 0 {
		return nil
	}
	return problem.Newf("decompress its chunks and turn compression off, or leave it out with --exclude",
		"a compressed hypertable cannot be archived: %s", listNames(names))
}
