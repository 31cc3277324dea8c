package change

// ForeignKey is a table's reference to the rows of a parent table, which may be the table itself.
type ForeignKey struct {
	// Columns has the ids of the referring columns.
	Columns []int32 `json:"columns"`
	// ParentID is the parent's table id, and ParentColumns has the ids of its columns, in the order of Columns.
	ParentID      int64   `json:"parent_id"`
	ParentColumns []int32 `json:"parent_columns"`

	OnDelete Action `json:"on_delete,omitempty"`
	OnUpdate Action `json:"on_update,omitempty"`
}

// Action is what the source does to the referring rows when their parent row is deleted, or its key is updated. The
// empty action changes no row.
type Action string

// The actions that change rows.
const (
	Cascade    Action = "cascade"
	SetNull    Action = "set null"
	SetDefault Action = "set default"
)
