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

var systemColumns = []namedNode{
	{pq.FieldID(pq.Int(64), 1), "_seq"},
	{pq.FieldID(dictionary(pq.String()), 2), "_op"},
	{pq.FieldID(pq.Int(64), 3), "_lsn"},
	{pq.FieldID(pq.Optional(pq.Int(64)), 4), "_tx_id"},
	{pq.FieldID(instant(), 5), "_commit_time"},
	{pq.FieldID(pq.Optional(dictionary(pq.Int(64))), 6), "_table_id"},
	{pq.FieldID(pq.Optional(dictionary(pq.Int(64))), 7), "_schema_id"},
	{pq.FieldID(pq.Optional(dictionary(pq.Int(64))), 8), "_copy_id"},
	{textMap(9), "_before"},
	{list(dictionary(pq.String()), 12), "_unchanged"},
	{textMap(14), "_exact"},
	{textMap(17), "_context"},
	{textMap(20), "_source"},
	{textMap(23), "_details"},
}

// IsReserved reports whether history, or a table derived from it, keeps a column's name for itself.
func IsReserved(name string) bool {
	return slices.ContainsFunc(systemColumns, func(n namedNode) bool { return n.name == name }) ||
		name == "_deleted_at" || name == "_valid_from" || name == "_valid_to"
}

func list(element pq.Node, id int) pq.Node {
	return pq.FieldID(pq.Optional(pq.List(pq.FieldID(pq.Optional(element), id+1))), id)
}

func (f HistoryFooter) schema() (*pq.Schema, error) {
	var nodes []namedNode
	names := map[string]bool{}
	for _, field := range f.Fields {
		node := leafNode(field.Type)
		if node == nil || field.ID < FirstFieldID || names[field.Name] || IsReserved(field.Name) {
			return nil, fmt.Errorf("field %d has no usable id, name or type", field.ID)
		}
		if names[field.Name] = true; field.Type.Kind == change.String && !slices.Contains(f.Key, field.ID) {
			node = dictionary(node)
		}
		if field.Type.List {
			node = list(node, int(field.ID))
		} else {
			node = pq.FieldID(pq.Optional(node), int(field.ID))
		}
		nodes = append(nodes, namedNode{node, field.Name})
	}
	if nodes = append(nodes, systemColumns...); f.Table != EventsTable {
		nodes = nodes[:len(nodes)-1]
	}
	return newSchema("history", nodes), nil
}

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
		if !found || !Holds(l.footer.Fields[leaf].Type, StoredType(binding.Table, column)) {
			return nil, fmt.Errorf("no field holds column %s of %s", column.Name, binding.Name)
		}
		delete(leaves, binding.FieldIDs[i])
		made.leaves, made.byName[column.Name] = append(made.leaves, leaf), i
		made.codecs = append(made.codecs, newCodec(binding.Table, column, l.footer.Fields[leaf].Type))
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
