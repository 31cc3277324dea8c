package privacy

import (
	"bytes"
	"encoding/json"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mask"
	"github.com/waltrail/waltrail/internal/config/tableconfig"
)

const hashKey = "a hash key that is long enough"

// sourceTable is a table in a pretended source. Its first column is an integer and its primary key.
type sourceTable struct {
	id      uint32
	name    string
	root    *sourceTable
	columns []change.Column
	lastNum int32
	// full stands for REPLICA IDENTITY FULL.
	full bool
	// unsure names a column that the source cannot identify.
	unsure string
}

func newTable(id uint32, name string, columns ...string) *sourceTable {
	table := &sourceTable{id: id, name: name}
	for _, column := range columns {
		table.add(column)
	}
	table.columns[0].Type.Kind = change.Int64
	table.columns[0].SourceType = "bigint"
	return table
}

func newUsers() *sourceTable {
	return newTable(1, "users", "id", "email", "country")
}

// newPartition returns a partition whose column numbers differ from its root's.
func newPartition(id uint32, name string, root *sourceTable) *sourceTable {
	partition := &sourceTable{id: id, name: name, root: root, full: root.full, lastNum: 100}
	for _, column := range root.columns {
		partition.add(column.Name)
	}
	return partition
}

func (s *sourceTable) add(name string) {
	s.lastNum++
	text := change.Type{Kind: change.String}
	s.columns = append(s.columns, change.Column{ID: s.lastNum, Name: name, Type: text, SourceType: "text"})
}

func (s *sourceTable) drop(name string) {
	s.columns = slices.DeleteFunc(s.columns, func(c change.Column) bool { return c.Name == name })
}

func (s *sourceTable) column(name string) *change.Column {
	return &s.columns[slices.IndexFunc(s.columns, func(c change.Column) bool { return c.Name == name })]
}

func (s *sourceTable) facts() *Facts {
	facts := &Facts{
		ID:            s.id,
		Name:          change.Name{Schema: "public", Name: s.name},
		FullBefore:    s.full,
		Identity:      []string{s.columns[0].Name},
		FullBeforeFix: "set REPLICA IDENTITY FULL",
	}
	if s.root != nil {
		facts.RootID = s.root.id
		facts.Root = &change.Name{Schema: "public", Name: s.root.name}
	}

	columns := slices.Clone(s.columns)
	for i, c := range s.columns {
		if s.root != nil {
			columns[i].ID = s.root.column(c.Name).ID
		}
		facts.Columns = append(facts.Columns, Column{
			Num:       c.ID,
			ID:        columns[i].ID,
			Name:      c.Name,
			Generated: c.Generated,
			Type:      c.Type,
			HoldsRows: c.SourceType == "json",
			Unsure:    c.Name == s.unsure,
		})
	}
	facts.Describe = func() *change.Table {
		key := []int32{columns[0].ID}
		return &change.Table{
			ID:         int64(facts.ID),
			Name:       facts.Name,
			Columns:    slices.Clone(columns),
			Apply:      change.Keyed,
			Key:        key,
			PrimaryKey: key,
		}
	}
	return facts
}

// archive is what outlasts a streamer's session, with the rulebook of the latest one.
type archive struct {
	t     *testing.T
	state map[string]json.RawMessage
	keys  *mask.Keyring
	log   bytes.Buffer
	book  *Rulebook
}

func newArchive(t *testing.T) *archive {
	keyFile := filepath.Join(t.TempDir(), "key")
	require.NoError(t, os.WriteFile(keyFile, []byte("an encryption key that is long enough"), 0o600))
	keys, err := mask.NewKeyring(hashKey, keyFile)
	require.NoError(t, err)
	return &archive{t: t, state: map[string]json.RawMessage{}, keys: keys}
}

// open begins a session with this value of --tables, which knows of earlier sessions only through the stored state.
func (a *archive) open(settings string) error {
	var parsed tableconfig.Settings
	require.NoError(a.t, parsed.Set(settings))
	a.book = NewRulebook(&parsed, a.keys)
	require.NoError(a.t, a.book.Load(maps.Clone(a.state), func(key string, value json.RawMessage) {
		if value == nil {
			delete(a.state, key)
		} else {
			a.state[key] = value
		}
	}))
	return a.book.Unlock(a.t.Context())
}

// tryStart opens a session, and reviews the tables.
func (a *archive) tryStart(settings string, tables ...*sourceTable) error {
	if err := a.open(settings); err != nil {
		return err
	}
	var facts []*Facts
	for _, table := range tables {
		facts = append(facts, table.facts())
	}
	return a.book.Review(facts, slog.New(slog.NewTextHandler(&a.log, nil)))
}

func (a *archive) start(settings string, tables ...*sourceTable) {
	a.t.Helper()
	require.NoError(a.t, a.tryStart(settings, tables...))
}

func started(t *testing.T, settings string, tables ...*sourceTable) *archive {
	t.Helper()
	a := newArchive(t)
	a.start(settings, tables...)
	return a
}

func (a *archive) protect(source *sourceTable) *change.Table {
	facts := source.facts()
	table := facts.Describe()
	a.book.Protect(table, facts, nil)
	return table
}

// requireRules checks a table's hidden columns, which are given as in "email:hash ssn:drop".
func (a *archive) requireRules(source *sourceTable, want string) {
	a.t.Helper()
	table := a.protect(source)
	var got []string
	for _, c := range table.Columns {
		require.False(a.t, c.Mask.LeavesOut(), "column %s is still there", c.Name)
		if c.Mask != "" {
			got = append(got, c.Name+":"+string(c.Mask))
		}
	}
	for _, c := range table.Omitted {
		got = append(got, c.Name+":"+string(c.Mask))
	}
	require.ElementsMatch(a.t, strings.Fields(want), got)
}
