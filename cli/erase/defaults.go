package erase

// A column's values are also in the default that filled it in the older rows, and in the DDL that gave it a default.

import (
	"context"
	"math"

	"github.com/waltrail/waltrail/cli/find"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/sqltext"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/parquet"
)

// collectFills adds a column's fills to the request. That of a schema in use stays, since new batches repeat it.
func (s *search) collectFills(c *erasedColumn) {
	schemas := s.view.BindingsOf(c.table)
	newest := map[int64]int64{}
	for _, schema := range schemas {
		newest[schema.ID] = schema.SchemaID
	}

	source := s.view.Tables[c.table]
	for _, schema := range schemas {
		if !c.losesValues(schema.Table) {
			continue
		}
		column := schema.Columns[c.positionIn(schema.Table)]
		if column.Fill == nil || *column.Fill == "" {
			continue
		}
		if newest[schema.ID] == schema.SchemaID && source.Gone != change.Dropped {
			s.plan.note("the default of column %q of %s stays until the column has a rule", c.name, source.Source)
			continue
		}

		table := s.plan.request.Tables[c.table]
		if table.Fills == nil {
			table.Fills = map[int64][]int32{}
		}
		table.Fills[schema.SchemaID] = append(table.Fills[schema.SchemaID], column.ID)
		s.plan.request.Tables[c.table] = table
		// The replaced files of literals count as this table's, and are deleted only if the erasure covers it.
		if _, covered := s.plan.request.Tables[parquet.EventsTable]; !covered {
			s.plan.request.Tables[parquet.EventsTable] = request.ErasedTable{}
		}
	}
}

// collectStatements has the request blank each DDL statement of a column's table that names it and has a literal.
func (s *search) collectStatements(ctx context.Context, columns []*erasedColumn) error {
	return s.view.Scan(ctx, parquet.EventsTable, 1, math.MaxInt64, func(marker *change.Change) error {
		for i, pair := range marker.Details {
			if marker.Op != change.Schema || pair.Key != "ddl" {
				continue
			}
			for _, column := range columns {
				if column.mayHaveValueIn(marker.Table, pair.Value) {
					events := s.plan.request.Tables[parquet.EventsTable]
					s.addBlank(&events, request.Blank{Part: request.Detail, Index: i}, marker.Seq, marker.Seq)
					s.plan.request.Tables[parquet.EventsTable] = events
				}
			}
		}
		return nil
	})
}

// mayHaveValueIn looks at the statement that made a table schema.
func (c *erasedColumn) mayHaveValueIn(schema *change.Table, ddl string) bool {
	if !c.losesValues(schema) || sqltext.Blank(ddl, schema.Dialect) == ddl {
		return false
	}
	name := schema.Columns[c.positionIn(schema)].Name
	return find.NewValues([]string{name}).In([]byte(ddl)) == find.Whole
}
