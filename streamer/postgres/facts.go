package postgres

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/waltrail/waltrail/internal/change"
)

// sourceCatalog is the result of the "describe" query, which both the poller and the event trigger run.
type sourceCatalog struct {
	Snapshot snapshot `json:"snapshot"`
	// Watch is empty unless the event triggers are on. It changes whenever they are altered, so between two
	// readings with the same value they were never off.
	Watch string `json:"watch"`
	// Timescale means that the database has TimescaleDB's list of hypertables.
	Timescale bool `json:"timescale"`
	// Tables has roots before their partitions.
	Tables []*tableFacts `json:"tables"`
	// LeftOut has the OIDs of the extensions' tables that are not archived. It is empty in a report.
	LeftOut []uint32 `json:"-"`
}

// tableFacts is what the source's catalog says about a table. Lists of columns hold attribute numbers.
type tableFacts struct {
	OID uint32 `json:"oid"`
	change.Name
	// Root is set for a partition.
	Root        *rootFacts `json:"root,omitempty"`
	Partitioned bool       `json:"partitioned,omitempty"`
	Unlogged    bool       `json:"unlogged,omitempty"`
	Foreign     bool       `json:"foreign,omitempty"`
	// Ancestors are the tables that it inherits from, at any level. It is nil, and not just empty, in an earlier
	// release's facts.
	Ancestors []ancestorFacts `json:"ancestors,omitzero"`
	// HasChildren means that it may have partitions or heirs.
	HasChildren bool `json:"has_children,omitempty"`
	// Compressed is set for a compressed hypertable and its chunks, except in a report.
	Compressed bool `json:"-"`
	// Extension is set for a table that belongs to one.
	Extension *extensionFacts `json:"extension,omitempty"`
	// Filenode names the table's file, which every rewrite replaces.
	Filenode uint32 `json:"filenode"`
	// Toast is the OID of its TOAST table, or 0. ALTER TABLE replaces that in a rewrite; TRUNCATE and VACUUM do not.
	Toast uint32 `json:"toast,omitempty"`
	// IndexXmin is the last transaction that wrote its oldest index's row in pg_class, as every rewrite does.
	IndexXmin string `json:"index_xmin,omitempty"`
	// TruncatedBy is the last transaction that the stream has shown to truncate it, since these facts were read.
	TruncatedBy string `json:"truncated_by,omitempty"`
	// DroppedXmins has the transaction that dropped each former column.
	DroppedXmins map[int32]string `json:"dropped_xmins,omitempty"`
	// LastNum is the highest attribute number that the table has used, even for a column that is dropped.
	LastNum int32 `json:"last_num"`
	// Columns are in the order of their numbers.
	Columns []columnFacts `json:"columns"`
	// Full means REPLICA IDENTITY FULL, and Identity has the columns of any other replica identity.
	Full       bool    `json:"full,omitempty"`
	Identity   []int32 `json:"identity,omitempty"`
	PrimaryKey []int32 `json:"primary_key,omitempty"`
	Deferrable bool    `json:"deferrable,omitempty"`
	// ForeignKeys is nil, and not just empty, in a report by an earlier release's trigger.
	ForeignKeys []foreignKeyFacts `json:"foreign_keys,omitzero"`
	// InsertFeed and UpdateFeed identify the table's membership of the two publications, and are empty while it is
	// no member. Between two readings with the same value, the table never left that publication.
	InsertFeed string `json:"insert_feed,omitempty"`
	UpdateFeed string `json:"update_feed,omitempty"`
	// SchemaEntry is set if the table's inserts are published by way of its schema. It changes with each move.
	SchemaEntry string `json:"schema_entry,omitempty"`
}

// rootFacts names the table at the top of a partition's tree.
type rootFacts struct {
	OID uint32 `json:"oid"`
	change.Name
}

// columnFacts is what the source's catalog says about a column.
type columnFacts struct {
	// Num is the attribute number.
	Num int32 `json:"num"`
	// ID is Num, or in a partition the Num of the root's column.
	ID   int32  `json:"id"`
	Name string `json:"name"`
	// Xmin is that of its row in pg_attribute, and so changes whenever the column is altered.
	Xmin    string `json:"xmin"`
	NotNull bool   `json:"not_null,omitempty"`

	Type     uint32 `json:"type"`
	Typmod   int32  `json:"typmod"`
	TypeName string `json:"type_name"`
	// Base is the type inside every domain and array, and Arrays counts the arrays around it.
	Base       uint32 `json:"base"`
	BaseTypmod int32  `json:"base_typmod"`
	BaseName   string `json:"base_name"`
	Arrays     int    `json:"arrays,omitempty"`
	Delimiter  string `json:"delimiter"`
	// Shape has an entry for each enum label and composite type within. Losing one changes stored values' text.
	Shape []string `json:"shape,omitempty"`
	// Labels are those of Base if that is an enum, in their order. An earlier release's trigger reports none.
	Labels []string `json:"labels,omitempty"`

	// Missing is an array of one element: the value of rows older than the column.
	Missing string `json:"missing,omitempty"`
	// Default is the OID of its default, which any change of type replaces.
	Default uint32 `json:"default,omitempty"`
	// Generated is a generated column's expression, and Virtual means that its values are not stored.
	Generated string `json:"generated,omitempty"`
	Virtual   bool   `json:"virtual,omitempty"`
	// Unread means that the expression is unknown, because another session had locked the table.
	Unread bool `json:"unread,omitempty"`
	// Unsent means that pgoutput leaves the column out.
	Unsent bool `json:"unsent,omitempty"`
	// Unsure means that the column was inferred from the stream, and may have been matched with the wrong one.
	Unsure bool `json:"unsure,omitempty"`
}

// names returns the names by which a table pattern can take the table: its own, and its root's or its ancestors'.
func (t *tableFacts) names() []change.Name {
	names := []change.Name{t.Name}
	if t.Root != nil {
		names = append(names, t.Root.Name)
	}
	for _, ancestor := range t.Ancestors {
		names = append(names, ancestor.Name)
	}
	return names
}

// fillOmitted takes what an earlier release's trigger does not report from earlier facts, which may be nil.
func (t *tableFacts) fillOmitted(earlier *tableFacts) {
	if earlier != nil && t.ForeignKeys == nil {
		t.ForeignKeys = earlier.ForeignKeys
		t.Ancestors = earlier.Ancestors
	}
}

func (t *tableFacts) rootOID() uint32 {
	if t.Root == nil {
		return 0
	}
	return t.Root.OID
}

// sendsOnlyInserts reports whether the table's updates and deletes are not published.
func (t *tableFacts) sendsOnlyInserts() bool { return !t.Partitioned && t.UpdateFeed == "" }

// column returns the column with an attribute number, or nil.
func (t *tableFacts) column(num int32) *columnFacts {
	i, found := slices.BinarySearchFunc(t.Columns, num, func(c columnFacts, num int32) int {
		return cmp.Compare(c.Num, num)
	})
	if !found {
		return nil
	}
	return &t.Columns[i]
}

// streamed returns the columns that pgoutput sends.
func (t *tableFacts) streamed() []columnFacts {
	return slices.DeleteFunc(slices.Clone(t.Columns), func(c columnFacts) bool { return c.Unsent })
}

// rowQuerier is a pool or a connection.
type rowQuerier interface {
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// describe reads the catalog for the given tables, or for all if that is nil.
func (s *Source) describe(ctx context.Context, db rowQuerier, tables []uint32) (*sourceCatalog, error) {
	var row pgx.Row
	if tables == nil {
		row = db.QueryRow(ctx, s.sql.describeAll)
	} else {
		row = db.QueryRow(ctx, s.sql.describeSome, tables)
	}
	var result sourceCatalog
	if err := row.Scan(&result); err != nil {
		return nil, fmt.Errorf("read the catalog: %w", err)
	}
	result.doubtUnread()
	if err := markCompressed(ctx, db, &result); err != nil {
		return nil, err
	}
	return &result, s.settleExtensions(ctx, db, &result)
}

// doubtUnread marks the columns whose expressions are unknown as unsure, since they may derive from hidden ones.
func (c *sourceCatalog) doubtUnread() {
	for _, table := range c.Tables {
		for i := range table.Columns {
			table.Columns[i].Unsure = table.Columns[i].Unread
		}
	}
}

// fillUnread takes the expressions that could not be read from earlier facts, which may be nil. It reports whether
// any was unread, and so whether the table should be read again.
func (t *tableFacts) fillUnread(earlier *tableFacts) (anyUnread bool) {
	for i := range t.Columns {
		c := &t.Columns[i]
		anyUnread = anyUnread || c.Unread
		if !c.Unread || earlier == nil {
			continue
		}
		if known := earlier.column(c.Num); known != nil && known.Default == c.Default && !known.Unread {
			c.Generated = known.Generated
			c.Unread = false
			c.Unsure = false
		}
	}
	return anyUnread
}

// snapshot is a pg_snapshot: which transactions a reader of the catalog saw.
type snapshot struct {
	xmax    int64
	running []int64
}

// UnmarshalJSON reads "xmin:xmax:running,running".
func (s *snapshot) UnmarshalJSON(data []byte) error {
	var text string
	if err := json.Unmarshal(data, &text); err != nil {
		return err
	}
	var xids []int64
	for field := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ':' || r == ',' }) {
		xid, err := strconv.ParseInt(field, 10, 64)
		if err != nil {
			return err
		}
		xids = append(xids, xid)
	}
	if len(xids) < 2 {
		return fmt.Errorf("%q is not a snapshot", text)
	}
	s.xmax = xids[1]
	s.running = xids[2:]
	return nil
}

// sees reports whether a transaction had ended when the snapshot was taken.
func (s snapshot) sees(xid int64) bool { return xid < s.xmax && !slices.Contains(s.running, xid) }
