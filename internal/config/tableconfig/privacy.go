package tableconfig

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/config"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
	"github.com/waltrail/waltrail/internal/filter/tablefilter"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
)

// Keep is the rule of a column that has been reviewed, and is archived as it is.
const Keep change.Mask = "keep"

// NoTier takes a table out of its tier.
const NoTier = "none"

// Privacy is what an entry says of personal data. A zero field says nothing.
type Privacy struct {
	// Columns has rules by column name.
	Columns map[string]change.Mask
	// NewColumns is Keep or change.Withhold.
	NewColumns change.Mask
	// Rows is empty, and not nil, for all of them.
	Rows rowfilter.Filter
	Tier string
	// Retention points to 0 for ever.
	Retention *time.Duration
	Links     []Link
}

// Link says that a column holds values of another table's, so that erasing there reaches here.
type Link struct {
	Column       string
	Parent       tablefilter.Patterns
	ParentColumn string
}

func (p *Privacy) add(flags *pflag.FlagSet) {
	for name, read := range map[string]setting{
		"columns": p.readColumns, "new-columns": p.readNewColumns, "rows": p.readRows, "tier": p.readTier, "retention": p.readRetention, "links": p.readLinks,
	} {
		flags.Var(read, name, "")
	}
}

// setting reads one key of an entry.
type setting func(*yaml.Node) error

func (s setting) UnmarshalYAML(node *yaml.Node) error { return s(node) }
func (setting) Set(string) error                      { return errors.ErrUnsupported }
func (setting) String() string                        { return "" }
func (setting) Type() string                          { return "yaml" }

func word(node *yaml.Node) string { return strings.ToLower(strings.TrimSpace(node.Value)) }

// byColumn visits a mapping whose keys are column names. An empty one is refused, since wrong indentation gives that.
func byColumn(node *yaml.Node, example string, visit func(column string, value *yaml.Node) error) error {
	if node.Kind != yaml.MappingNode || len(node.Content) == 0 {
		return problem.Newf("write it as "+example, "this names no columns")
	}
	seen := map[string]bool{}
	for pair := range slices.Chunk(node.Content, 2) {
		column := pair[0].Value
		if seen[column] {
			return problem.Newf("keep one of them", "column %.70q is named twice", column)
		}
		seen[column] = true
		if err := visit(column, pair[1]); err != nil {
			return fmt.Errorf("%.70s: %w", column, err)
		}
	}
	return nil
}

func (p *Privacy) readColumns(node *yaml.Node) error {
	p.Columns = map[string]change.Mask{}
	return byColumn(node, "{email: hash, ssn: drop}", func(column string, value *yaml.Node) error {
		if p.Columns[column] = change.Mask(
			word(value),
		); !slices.Contains(
			[]change.Mask{Keep, change.Encrypt, change.Hash, change.Redact, change.Drop},
			p.Columns[column],
		) {
			return problem.Newf("write drop, redact, hash, encrypt or keep", "%.40q is none of the rules", value.Value)
		}
		return nil
	})
}

func (p *Privacy) readNewColumns(node *yaml.Node) error {
	if p.NewColumns = change.Mask(word(node)); p.NewColumns != Keep && p.NewColumns != change.Withhold {
		return problem.Newf("write withhold or keep", "%.40q is neither", node.Value)
	}
	return nil
}

func (p *Privacy) readRows(node *yaml.Node) error {
	const example = "{tenant_id: [7, 8]}, or all"
	p.Rows = (rowfilter.Filter{})
	if word(node) == "all" {
		return nil
	}
	return byColumn(node, example, func(column string, value *yaml.Node) error {
		values := []*yaml.Node{value}
		if value.Kind == yaml.SequenceNode && len(value.Content) > 0 {
			values = value.Content
		}
		for _, value := range values {
			if value.Kind != yaml.ScalarNode || value.Tag == "!!null" {
				return problem.Newf("write it as "+example, "this is not a value or a list of values")
			}
			p.Rows[column] = append(p.Rows[column], value.Value)
		}
		return nil
	})
}

func (p *Privacy) readTier(node *yaml.Node) error {
	p.Tier = word(node)
	return store.CheckTier(p.Tier)
}

func (p *Privacy) readRetention(node *yaml.Node) error {
	p.Retention = new(time.Duration)
	if word(node) == "forever" {
		return nil
	}
	err := (*config.Duration)(p.Retention).Set(node.Value)
	if err == nil && *p.Retention < time.Second {
		return problem.Newf("give a period such as 90d, or forever", "%.40q is too short", node.Value)
	}
	return err
}

var tableAndColumn = regexp.MustCompile(`^(.+)\.(?:"((?:[^"]|"")+)"|([^".]+))$`)

func (p *Privacy) readLinks(node *yaml.Node) error {
	const example = "{user_id: users.id}"
	return byColumn(node, example, func(column string, value *yaml.Node) error {
		parts := tableAndColumn.FindStringSubmatch(strings.TrimSpace(value.Value))
		if parts == nil {
			return problem.Newf("write it as "+example, "%.80q is not a table and its column", value.Value)
		}
		parent, err := tablefilter.Parse(parts[1:2])
		p.Links = append(p.Links, Link{column, parent, strings.ReplaceAll(parts[2], `""`, `"`) + parts[3]})
		return err
	})
}

// Sum lays the entries' settings over each other, with each column rule under the names that it means in a table.
func Sum(entries []*Entry, table *change.Table) (sum Privacy) {
	sum.Columns = map[string]change.Mask{}
	for _, entry := range entries {
		// A name that is spelt just so goes over one that is not.
		for _, exact := range []bool{false, true} {
			for _, typed := range slices.Sorted(maps.Keys(entry.Columns)) {
				for _, position := range table.Find(typed) {
					if name := table.Columns[position].Name; (name == typed) == exact {
						sum.Columns[name] = entry.Columns[typed]
					}
				}
			}
		}
		if entry.Rows != nil {
			sum.Rows = entry.Rows
		}
		sum.NewColumns = cmp.Or(entry.NewColumns, sum.NewColumns)
		sum.Tier = cmp.Or(entry.Tier, sum.Tier)
		sum.Retention = cmp.Or(entry.Retention, sum.Retention)
	}
	return sum
}
