package rowstore

// Cassandra's static columns belong to a partition, and every row of it shows them. They are written with NULL in the
// clustering columns, which are the last of the key.

import (
	"slices"

	"github.com/waltrail/waltrail/internal/change"
)

func isNull(value change.Value) bool { return value.Presence == change.Null }

// isStatic reports whether a key is that of a partition's static cells.
func isStatic(key change.Row) bool { return slices.ContainsFunc(key, isNull) }

// staticRow is the resolved static cells of one partition.
type staticRow struct {
	*cellRow
	// standsAlone means that some of them are live, and that no row has shown them.
	standsAlone bool
}

// staticRows has the static cells of one group's partitions.
type staticRows struct {
	inOrder []*staticRow
	// byPartition goes by the partition's key in binary form, which has keyLength values.
	byPartition map[string]*staticRow
	keyLength   int
}

func (s *staticRows) add(key change.Row, row *cellRow, exists bool) {
	if s.byPartition == nil {
		s.byPartition = map[string]*staticRow{}
	}
	static := &staticRow{cellRow: row, standsAlone: exists}
	s.keyLength = slices.IndexFunc(key, isNull)
	s.byPartition[string(change.AppendRow(nil, key[:s.keyLength]))] = static
	s.inOrder = append(s.inOrder, static)
}

// shareWith gives a resolved row its partition's static cells. A snapshot writes those into each row, so the row may
// have later ones.
func (s *staticRows) shareWith(table *change.Table, key change.Row, row *cellRow) {
	static := s.byPartition[string(change.AppendRow(nil, key[:s.keyLength]))]
	if static == nil {
		return
	}
	static.standsAlone = false
	for i, shared := range static.cells {
		if !slices.Contains(table.Key, table.Columns[i].ID) && shared.replaces(row.cells[i]) {
			row.cells[i] = shared
		}
	}
}
