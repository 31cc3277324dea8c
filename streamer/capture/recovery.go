package capture

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
)

// recoverFromLoss does what an accepted loss of batches has left to do, if anything: history learns which tables there
// are, and each is copied again. stored has the tables in the log's state, by id.
func (s *Session) recoverFromLoss(stored map[int64]*Table) {
	if s.Recovery == nil {
		return
	}
	s.Logger.Warn("a loss of batches was accepted, so every table is stale " + s.untilHealed())
	s.LastTableID = max(s.LastTableID, s.Recovery.LastTableID)
	s.LastSchemaID = max(s.LastSchemaID, s.Recovery.LastSchemaID)
	if s.savedPosition.Follower == nil {
		// Every batch was lost.
		s.savedPosition.Follower = json.RawMessage("{}")
	}
	if s.Recovery.StateLost {
		s.recall(stored)
	}

	var captured []*change.Table
	left := map[int64]bool{}
	for _, t := range s.tables {
		left[t.ID] = t.Left
		if t.captured() {
			captured = append(captured, t.TableSchema)
		}
	}
	s.log.Announce(s.Recovery, captured, left)
	for _, t := range s.Captured() {
		s.requireCopy(t, true)
	}
}

// recall makes up for lost entries and rules, from the table schemas that history has.
func (s *Session) recall(stored map[int64]*Table) {
	for _, schema := range s.Recovery.Tables {
		t := stored[schema.ID]
		if t == nil || t.TableSchema == nil || t.TableSchema.SchemaID < schema.SchemaID {
			stored[schema.ID] = recalledTable(schema, t)
		}
		s.book.Recall(uint32(schema.ID), schema, func(columnID int32) int32 { return columnID })
	}

	// The removal of a table may be lost too. Of two tables with one name the later counts, and inherits the masks.
	clear(s.tables)
	for _, id := range slices.Sorted(maps.Keys(stored)) {
		name := stored[id].Layout.Name
		if earlier := s.tables[name]; earlier != nil {
			s.book.PassToSuccessor(uint32(earlier.ID), name)
		}
		s.tables[name] = stored[id]
	}
	for _, t := range stored {
		t.Born = false
		s.save(t)
	}
}

// recalledTable returns a table as far as its table schema describes it. The source corrects the layout when it next
// shows the table. outdated is what the state has of the table, or nil.
func recalledTable(schema *change.Table, outdated *Table) *Table {
	t := &Table{
		ID:          schema.ID,
		TableSchema: schema,
		ColumnIDs:   map[string]int32{},
		Layout: Layout{
			Name:       schema.Name,
			Recalled:   true,
			FullBefore: schema.FullBefore,
			Upsert:     schema.Upsert,
			Cells:      schema.Apply == change.Cells,
			Documents:  schema.Dialect == change.MongoDB,
		},
	}
	if outdated != nil {
		t.LastColumn = outdated.LastColumn
	}
	add := func(id int32, column change.Column) {
		t.ColumnIDs[column.Name] = id
		t.LastColumn = max(t.LastColumn, id)
		t.Layout.Columns = append(t.Layout.Columns, column)
	}

	for _, column := range schema.Columns {
		plain := column
		plain.ID = 0
		if column.Mask != "" {
			plain.Mask = ""
			plain.KeyID = ""
			plain.Salted = false
			plain.Fill = nil
		}
		add(column.ID, plain)
	}
	for _, column := range schema.Omitted {
		add(column.ID, change.Column{Name: column.Name, Type: change.Type{Kind: change.String}})
	}
	for _, id := range schema.Key {
		t.Layout.Key = append(t.Layout.Key, schema.Columns[schema.ColumnIndex(id)].Name)
	}
	return t
}
