// Package tableconfig reads --tables: settings by table pattern, for every step.
package tableconfig

import (
	"fmt"
	"slices"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/config"
	"github.com/waltrail/waltrail/internal/filter/tablefilter"
	"github.com/waltrail/waltrail/internal/problem"
)

// Settings are entries, of which a later one goes over an earlier one.
type Settings struct {
	Entries []Entry
}

// Entry is the settings of the tables that match.
type Entry struct {
	Patterns tablefilter.Patterns
	// Name is the patterns as they were typed.
	Name string
	Privacy
	node *yaml.Node
}

var keys = []string{
	"current", "load-interval", "keep-deleted", "soft-delete", "keep-dropped-partitions",
	"columns", "new-columns", "rows", "tier", "retention", "links",
}

// Flag returns the value of --tables, which it defines unless another step of the command has.
func Flag(flags *pflag.FlagSet) *Settings {
	if flags.Lookup("tables") == nil {
		flags.Var(
			&Settings{},
			"tables",
			"settings by table, such as '{orders: {current: view}, users: {columns: {email: hash}}}'",
		)
	}
	return flags.Lookup("tables").Value.(*Settings)
}

// Warehouse returns a table's settings, over the defaults.
func (s *Settings) Warehouse(name change.Name, w Warehouse) Warehouse {
	for _, entry := range s.Entries {
		if entry.Patterns.Match(name) {
			_ = config.ApplyNode(w.flags(), entry.node, keys) // it was checked when it was read
		}
	}
	return w
}

// Matching returns the entries for a table with these names: its own, or its root's.
func (s *Settings) Matching(names ...change.Name) (entries []*Entry) {
	for i := range s.Entries {
		if s.Entries[i].Patterns.Match(names...) {
			entries = append(entries, &s.Entries[i])
		}
	}
	return entries
}

// UnmarshalYAML reads the value from the configuration file.
func (s *Settings) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind != yaml.MappingNode && node.Tag != "!!null" {
		return problem.Newf(
			"write each table's name, a colon, and then its settings",
			"these are not settings by table",
		)
	}
	for pair := range slices.Chunk(node.Content, 2) {
		patterns, err := tablefilter.Parse([]string{pair[0].Value})
		entry := Entry{Patterns: patterns, Name: pair[0].Value, node: pair[1]}
		if err == nil {
			flags := new(Warehouse).flags()
			entry.Privacy.add(flags)
			err = config.ApplyNode(flags, entry.node, keys)
		}
		if err != nil {
			return fmt.Errorf("%.80s: %w", pair[0].Value, err)
		}
		s.Entries = append(s.Entries, entry)
	}
	return nil
}

// Set implements pflag.Value.
func (s *Settings) Set(text string) error { return yaml.Unmarshal([]byte(text), s) }
func (*Settings) String() string          { return "" }

// Type implements pflag.Value.
func (*Settings) Type() string { return "yaml" }
