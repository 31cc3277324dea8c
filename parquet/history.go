package parquet

import (
	"fmt"
	"slices"

	pq "github.com/parquet-go/parquet-go"

	"github.com/waltrail/waltrail/internal/change"
)

// EventsTable is the table id of the history files that hold messages and markers.
const EventsTable = 0

// FirstFieldID is the lowest id of a table's own field. A field takes two ids, since a list's element needs one.
const FirstFieldID = 100

// Field is a typed column of a history file.
type Field struct {
	ID   int32       `json:"id"`
	Name string      `json:"name"`
	Type change.Type `json:"type"`
}

// HistoryFooter says whose changes a history file holds, and in which columns.
type HistoryFooter struct {
	Archive string `json:"archive"`
	// Manifest is the one that adds the file.
	Manifest int64   `json:"manifest"`
	Table    int64   `json:"table_id"`
	Fields   []Field `json:"fields"`
	// Key holds the ids of the fields that have bloom filters.
	Key []int32 `json:"key,omitempty"`
}

// Binding ties a table's description to history: FieldIDs has the field of each of its columns.
type Binding struct {
	*change.Table
	FieldIDs []int32 `json:"field_ids"`
}

// Bindings holds bindings by schema id.
type Bindings map[int64]*Binding

// Describe returns the description with this schema id, or nil.
func (b Bindings) Describe(schemaID int64) *change.Table {
	if binding := b[schemaID]; binding != nil {
		return binding.Table
	}
	return nil
}

// The leaf columns that follow a history file's fields.
const (
	historySeq = iota
	historyOp
	historyLSN
	historyTxID
	historyCommitTime
	historyTableID
	historySchemaID
	historyCopyID
	historyBefore
	historyUnchanged = historyBefore + 2
	historyExact     = historyUnchanged + 1
	historyContext   = historyExact + 2
	historySource    = historyContext + 2
	// Only files of events have this one.
	historyDetails = historySource + 2
)

// TextMap is the kind of the system's maps from strings to strings.
const TextMap change.Kind = "map"

// The ids of those of the system's fields that current tables have.
const (
	TableIDField   = 6
	SchemaIDField  = 7
	ExactField     = 14
	DeletedAtField = 26
)

var (
	number, textKind, instantKind, mapKind = change.Type{
		Kind: change.Int64,
	}, change.Type{
		Kind: change.String,
	}, change.Type{
		Kind: change.TimestampTZ,
	}, change.Type{
		Kind: TextMap,
	}

	systemFields = []Field{
		{
			1,
			"_seq",
			number,
		},
		{2, "_op", textKind},
		{3, "_lsn", number},
		{4, "_tx_id", number},
		{5, "_commit_time", instantKind},
		{TableIDField, "_table_id", number},
		{SchemaIDField, "_schema_id", number},
		{8, "_copy_id", number},
		{
			9,
			"_before",
			mapKind,
		},
		{12, "_unchanged", change.Type{Kind: change.String, List: true}},
		{ExactField, "_exact", mapKind},
		{17, "_context", mapKind},
		{20, "_source", mapKind},
	}
	detailsField   = Field{23, "_details", mapKind}
	deletedAtField = Field{DeletedAtField, "_deleted_at", instantKind}
)

// HistoryFields returns the system's fields in a table's history.
func HistoryFields() []Field { return slices.Clone(systemFields) }

// RowFields returns the system's fields in a current table.
func RowFields(keepDeleted bool) []Field {
	fields := []Field{systemFields[historyTableID], systemFields[historySchemaID]}
	if keepDeleted {
		fields = append(fields, deletedAtField)
	}
	return append(fields, Field{ExactField, "_exact", mapKind})
}

// IsReserved reports whether history, or a table derived from it, keeps a column's name for itself.
func IsReserved(name string) bool {
	return slices.ContainsFunc(systemFields, func(f Field) bool { return f.Name == name }) ||
		slices.Contains(
			[]string{detailsField.Name, deletedAtField.Name, "_valid_from", "_valid_to", "file_row_number"},
			name,
		)
}

func systemNode(f Field) namedNode {
	node := leafNode(f.Type)
	if f.Type.Kind == change.String {
		node = dictionary(node)
	}
	switch {
	case f.Type.Kind == TextMap:
		return namedNode{textMap(int(f.ID)), f.Name}
	case f.Type.List:
		return namedNode{list(node, int(f.ID)), f.Name}
	case f.ID >= TableIDField || f.Name == "_tx_id":
		node = pq.Optional(node)
	}
	return namedNode{pq.FieldID(node, int(f.ID)), f.Name}
}

func list(element pq.Node, id int) pq.Node {
	return pq.FieldID(pq.Optional(pq.List(pq.FieldID(pq.Optional(element), id+1))), id)
}

func (f HistoryFooter) historySchema() (*pq.Schema, error) {
	if f.Table == EventsTable {
		return f.schema(append(HistoryFields(), detailsField))
	}
	return f.schema(systemFields)
}

// schema returns the fields and then the system's columns.
func (f HistoryFooter) schema(system []Field) (*pq.Schema, error) {
	var nodes []namedNode
	names := map[string]bool{}
	for _, field := range f.Fields {
		node := leafNode(field.Type)
		if node == nil || field.ID < FirstFieldID || names[field.Name] || IsReserved(field.Name) {
			return nil, fmt.Errorf("field %d has no usable id, name or type", field.ID)
		}
		names[field.Name] = true
		if field.Type.Kind == change.String && !slices.Contains(f.Key, field.ID) {
			node = dictionary(node)
		}
		if field.Type.List {
			node = list(node, int(field.ID))
		} else {
			node = pq.FieldID(pq.Optional(node), int(field.ID))
		}
		nodes = append(nodes, namedNode{node, field.Name})
	}
	for _, field := range system {
		nodes = append(nodes, systemNode(field))
	}
	return newSchema("table", nodes), nil
}

const noLeaf = -1

// layout says where the columns of one description are in a file.
type layout struct {
	table  *change.Table
	codecs []codec
	// leaves has each column's leaf, and unused the leaves of the other fields.
	leaves, unused []int
	byName         map[string]int
}

// layouts works out each layout once.
type layouts struct {
	footer   HistoryFooter
	bindings Bindings
	known    map[int64]*layout
	// dropUnsent lets a column that the source does not send have no field, and then no leaf.
	dropUnsent bool
}

func (l *layouts) of(schemaID int64) (*layout, error) {
	if known := l.known[schemaID]; known != nil {
		return known, nil
	}
	binding := l.bindings[schemaID]
	if binding == nil || binding.Shown().ID != l.footer.Table {
		return nil, fmt.Errorf("description %d is not one of table %d", schemaID, l.footer.Table)
	}
	leaves := map[int32]int{}
	for leaf, field := range l.footer.Fields {
		leaves[field.ID] = leaf
	}
	made := &layout{table: binding.Table, byName: map[string]int{}}
	for i, column := range binding.Columns {
		leaf, found := leaves[binding.FieldIDs[i]]
		if !found && column.Unsent && l.dropUnsent {
			made.leaves = append(made.leaves, noLeaf)
			made.codecs = append(made.codecs, codec{})
			continue
		}
		if !found || !Holds(l.footer.Fields[leaf].Type, StoredType(column)) {
			return nil, fmt.Errorf("no field holds column %s of %s", column.Name, binding.Name)
		}
		delete(leaves, binding.FieldIDs[i])
		made.leaves = append(made.leaves, leaf)
		made.byName[column.Name] = i
		made.codecs = append(made.codecs, newCodec(column, l.footer.Fields[leaf].Type))
	}
	for _, leaf := range leaves {
		made.unused = append(made.unused, leaf)
	}
	l.known[schemaID] = made
	return made, nil
}

// image returns the row that a change's fields hold.
func image(c *change.Change) change.Row {
	if c.Op == change.Delete {
		return c.Before
	}
	return c.After
}

// neverSent reports whether a column is missing from every change of this kind, so that _unchanged need not list it.
func neverSent(op change.Op, column *change.Column) bool { return column.Unsent && op != change.Copied }
