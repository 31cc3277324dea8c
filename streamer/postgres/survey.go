package postgres

import (
	"context"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/streamer/privacy"
)

// Survey returns the tables that the table patterns take, with their foreign keys. It changes nothing.
func (s *Source) Survey(ctx context.Context) ([]*privacy.Facts, error) {
	if _, err := s.Identify(ctx); err != nil {
		return nil, err
	}
	catalog, err := s.describe(ctx, s.pool, nil)
	if err != nil {
		return nil, err
	}

	foreignKeys := map[uint32][]change.ForeignKey{}
	for _, table := range catalog.Tables {
		for _, key := range table.ForeignKeys {
			foreignKeys[table.OID] = append(foreignKeys[table.OID], change.ForeignKey{
				Columns:       key.Columns,
				ParentID:      int64(key.Parent),
				ParentColumns: key.ParentColumns,
			})
		}
	}

	tables := s.wantedTables(catalog)
	for _, table := range tables {
		schema := table.Describe()
		schema.ForeignKeys = foreignKeys[table.ID]
		table.Describe = func() *change.Table { return schema }
	}
	return tables, nil
}
