package rowhistory

import (
	"fmt"
	"maps"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/tables/history"
	"github.com/waltrail/waltrail/tables/state"
)

// maxSieved is how many keys bloom filters are asked about. More would pass most row groups anyway.
const maxSieved = 256

// keySet holds rows' keys under every way in which the table has ever identified its rows.
type keySet struct {
	schemes  []*scheme
	bindings []*parquet.Binding
	// fullBefore means that every update and delete has its old row.
	fullBefore bool
	size       int
}

// scheme is one of those ways. Its table has only the key's columns.
type scheme struct {
	table  *change.Table
	reader *state.Reader
	keyer  *state.Keyer
	keys   map[state.Key]bool
	// examples has the values of the first keys, for a sieve.
	examples [][]byte
}

func newKeySet(view *history.View, tables []int64) *keySet {
	s := &keySet{fullBefore: true}
	seen := map[string]bool{}
	for _, table := range tables {
		s.bindings = append(s.bindings, view.BindingsOf(table)...)
	}
	for _, b := range s.bindings {
		if b.Partitioned {
			continue
		}
		s.fullBefore = s.fullBefore && (b.FullBefore || b.InsertOnly)
		for i, ids := range [][]int32{state.KeyColumns(b.Table), slices.Sorted(slices.Values(b.PrimaryKey))} {
			table := &change.Table{Apply: change.Multiset}
			if i > 0 || b.HasKey() {
				table.Apply = change.Keyed
				table.Key = ids
			}
			// Such a key may have NULLs, and no sieve goes by it.
			if b.Apply == change.Cells {
				table.Apply = change.Cells
			}
			for _, id := range ids {
				table.Columns = append(table.Columns, b.Columns[b.Position(id)])
			}
			if name := fmt.Sprint(table.Apply, ids); !seen[name] && len(ids) > 0 {
				seen[name] = true
				s.schemes = append(s.schemes, &scheme{
					table:  table,
					reader: state.NewReader(view.Descriptions.Describe, table, table),
					keyer:  state.NewKeyer(table),
					keys:   map[state.Key]bool{},
				})
			}
		}
	}
	return s
}

// key reports false for an image that has none, such as one from before the key's column was added.
func (s *scheme) key(c *change.Change, image change.Row) (state.Key, change.Row, bool) {
	if len(image) == 0 {
		return "", nil, false
	}
	values := s.reader.Project(c.Table.SchemaID, image)
	if s.table.Apply == change.Keyed &&
		slices.ContainsFunc(values, func(v change.Value) bool { return v.Presence != change.Present }) {
		return "", nil, false
	}
	key, whole := s.keyer.Key(values)
	return key, values, whole
}

func (s *keySet) has(c *change.Change) bool {
	for _, scheme := range s.schemes {
		for _, image := range [...]change.Row{c.Before, c.After} {
			if len(scheme.keys) == 0 {
				break
			}
			if key, _, ok := scheme.key(c, image); ok && scheme.keys[key] {
				return true
			}
		}
	}
	return false
}

func (s *keySet) add(c *change.Change) {
	for _, scheme := range s.schemes {
		for _, image := range [...]change.Row{c.Before, c.After} {
			if key, values, ok := scheme.key(c, image); ok && !scheme.keys[key] {
				scheme.keys[key] = true
				s.size = s.size + len(key) + 48
				if len(scheme.keys) <= maxSieved {
					scheme.examples = append(scheme.examples, change.AppendRow(nil, values))
				}
			}
		}
	}
}

// sieve passes the row groups that may have one of the keys, or a truncate. It is nil if all may.
func (s *keySet) sieve() *history.Sieve {
	// A group must pass, for some scheme, some probe of each column.
	var probes [][][]*parquet.Probe
	for _, scheme := range s.schemes {
		if scheme.table.Apply != change.Keyed || len(scheme.keys) > maxSieved {
			return nil
		}
		var columns [][]*parquet.Probe
		for i, column := range scheme.table.Columns {
			// Rows that are older than such a column have its value in no file.
			if column.Fill == nil {
				columns = append(columns, s.probesOf(scheme, i))
			}
		}
		if len(scheme.keys) > 0 {
			probes = append(probes, columns)
		}
	}
	return &history.Sieve{Group: func(file manifests.File, l *parquet.Lookup, group int) (passes bool, err error) {
		mayHave := func(p *parquet.Probe) (has bool) {
			if err == nil {
				has, err = l.HasKey(group, p)
			}
			return has
		}
		passes = file.Truncates > 0 && l.HasOp(group, change.Truncate) ||
			slices.ContainsFunc(probes, func(columns [][]*parquet.Probe) bool {
				return !slices.ContainsFunc(columns, func(fields []*parquet.Probe) bool { return !slices.ContainsFunc(fields, mayHave) })
			})
		return passes, err
	}}
}

// probesOf returns a probe for each field and type that a scheme's column has had.
func (s *keySet) probesOf(scheme *scheme, column int) []*parquet.Probe {
	type form struct {
		field  int32
		stored change.Type
	}
	probes := map[form]*parquet.Probe{}
	for _, b := range s.bindings {
		at := b.Position(scheme.table.Columns[column].ID)
		if at < 0 {
			continue
		}
		if f := (form{b.FieldIDs[at], parquet.StoredType(b.Columns[at])}); probes[f] == nil {
			probes[f] = parquet.NewProbe(b, at)
			for _, example := range scheme.examples {
				values, _ := change.ReadRow(example, nil)
				probes[f].Add(values[column])
			}
		}
	}
	return slices.Collect(maps.Values(probes))
}
