package loadcmd

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/waltrail/waltrail/functions/load"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/config"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/tablefilter"
)

// tableSettings is the value of --tables: settings by table pattern, over the defaults in flags.
type tableSettings struct {
	defaults load.TableOptions
	entries  []tableEntry
}

type tableEntry struct {
	patterns tablefilter.Patterns
	settings *yaml.Node
}

type form load.Form

func (f *form) Set(text string) error {
	if *f = form(strings.ToLower(text)); !slices.Contains([]load.Form{load.AsTable, load.AsView, load.Off}, load.Form(*f)) {
		return problem.Newf("write table, view or off", "%.40q is none of the forms", text)
	}
	return nil
}

func (f *form) String() string { return string(*f) }
func (*form) Type() string     { return "form" }

func addTableDefaults(flags *pflag.FlagSet, options *load.TableOptions) {
	flags.Var((*form)(&options.Current), "current", "how the current rows are offered: table (the default), view or off")
	flags.Var((*config.Duration)(&options.Interval), "load-interval", "the least time between two loads of a table")
	flags.BoolVar(&options.KeepDeleted, "keep-deleted", options.KeepDeleted, "keep deleted rows, with the time in _deleted_at")
}

func (s *tableSettings) add(flags *pflag.FlagSet) {
	addTableDefaults(flags, &s.defaults)
	flags.Var(s, "tables", "settings by table, such as '{orders: {current: view}, users: {soft_delete: deleted_at}}'")
}

// apply lays one entry's settings over options.
func (e tableEntry) apply(options *load.TableOptions) error {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	addTableDefaults(flags, options)
	flags.StringVar(&options.SoftDelete, "soft-delete", options.SoftDelete, "")
	return config.ApplyNode(flags, e.settings, []string{"current", "load-interval", "keep-deleted", "soft-delete"})
}

// of returns a table's settings. A later entry goes over an earlier one.
func (s *tableSettings) of(name change.Name) load.TableOptions {
	options := s.defaults
	for _, entry := range s.entries {
		if entry.patterns.Match(name) {
			_ = entry.apply(&options) // it was checked when it was read
		}
	}
	return options
}

// UnmarshalYAML reads the value from the configuration file.
func (s *tableSettings) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind != yaml.MappingNode && node.Tag != "!!null" {
		return problem.Newf("write each table's name, a colon, and then its settings", "these are not settings by table")
	}
	for pair := range slices.Chunk(node.Content, 2) {
		patterns, err := tablefilter.Parse([]string{pair[0].Value})
		entry := tableEntry{patterns, pair[1]}
		if err == nil {
			err = entry.apply(&load.TableOptions{})
		}
		if err != nil {
			return fmt.Errorf("%.80s: %w", pair[0].Value, err)
		}
		s.entries = append(s.entries, entry)
	}
	return nil
}

func (s *tableSettings) Set(text string) error { return yaml.Unmarshal([]byte(text), s) }
func (*tableSettings) String() string          { return "" }
func (*tableSettings) Type() string            { return "yaml" }
