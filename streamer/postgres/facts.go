package postgres

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/waltrail/waltrail/internal/change"
)

// catalog is the result of the "describe" query.
type catalog struct {
	Snapshot snapshot `json:"snapshot"`
	// Watch is empty unless the event triggers are on. Between two equal values they never were off.
	Watch string `json:"watch"`
	// Tables has roots before their partitions.
	Tables []*tableFacts `json:"tables"`
}

// tableFacts is what the catalog says about a table. Column lists hold attribute numbers.
type tableFacts struct {
	OID uint32 `json:"oid"`
	change.Name
	Root        *rootFacts    `json:"root,omitempty"`
	Partitioned bool          `json:"partitioned,omitempty"`
	Unlogged    bool          `json:"unlogged,omitempty"`
	Filenode    uint32        `json:"filenode"`
	LastNum     int32         `json:"last_num"`
	Columns     []columnFacts `json:"columns"`
	// Full and Identity are the replica identity.
	Full       bool    `json:"full,omitempty"`
	Identity   []int32 `json:"identity,omitempty"`
	PrimaryKey []int32 `json:"primary_key,omitempty"`
	Deferrable bool    `json:"deferrable,omitempty"`
	// A feed is empty outside its publication. Between two equal values the table never left it.
	InsertFeed string `json:"insert_feed,omitempty"`
	UpdateFeed string `json:"update_feed,omitempty"`
}

type rootFacts struct {
	OID uint32 `json:"oid"`
	change.Name
}

type columnFacts struct {
	Num int32 `json:"num"`
	// ID is Num, or in a partition the Num of the root's column.
	ID      int32  `json:"id"`
	Name    string `json:"name"`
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

	// Missing is an array of one element: the value of rows older than the column.
	Missing string `json:"missing,omitempty"`
	// Default is the OID of its default, which any change of type replaces.
	Default   uint32 `json:"default,omitempty"`
	Generated string `json:"generated,omitempty"`
	Virtual   bool   `json:"virtual,omitempty"`
	Unsent    bool   `json:"unsent,omitempty"`
	// Unsure means that the stream's column may be another than this one.
	Unsure bool `json:"unsure,omitempty"`
}

func (t *tableFacts) names() []change.Name {
	if t.Root != nil {
		return []change.Name{t.Name, t.Root.Name}
	}
	return []change.Name{t.Name}
}

func (t *tableFacts) rootOID() uint32 {
	if t.Root == nil {
		return 0
	}
	return t.Root.OID
}

func (t *tableFacts) insertOnly() bool { return !t.Partitioned && t.UpdateFeed == "" }

func (t *tableFacts) column(num int32) *columnFacts {
	if i, found := slices.BinarySearchFunc(
		t.Columns,
		num,
		func(c columnFacts, num int32) int { return int(c.Num - num) },
	); found {
		return &t.Columns[i]
	}
	return nil
}

// streamed returns the columns that pgoutput sends.
func (t *tableFacts) streamed() []columnFacts {
	return slices.DeleteFunc(slices.Clone(t.Columns), func(c columnFacts) bool { return c.Unsent })
}

type rowQuerier interface {
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// describe reads the catalog for the given tables, or for all if there are none.
func (s *Source) describe(ctx context.Context, db rowQuerier, tables []uint32) (*catalog, error) {
	var row pgx.Row
	if tables == nil {
		row = db.QueryRow(ctx, s.sql.describeAll)
	} else {
		row = db.QueryRow(ctx, s.sql.describeSome, tables)
	}
	var result catalog
	if err := row.Scan(&result); err != nil {
		return nil, fmt.Errorf("read the catalog: %w", err)
	}
	return &result, nil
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

func (s snapshot) sees(xid int64) bool { return xid < s.xmax && !slices.Contains(s.running, xid) }
