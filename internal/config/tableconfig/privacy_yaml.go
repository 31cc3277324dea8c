package tableconfig

import (
	"errors"
	"fmt"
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

// addFlags defines a flag for each privacy key of an entry.
func (p *Privacy) addFlags(flags *pflag.FlagSet) {
	flags.Var(yamlFlag(p.readColumns), "columns", "")
	flags.Var(yamlFlag(p.readNewColumns), "new-columns", "")
	flags.Var(yamlFlag(p.readRows), "rows", "")
	flags.Var(yamlFlag(p.readTier), "tier", "")
	flags.Var(yamlFlag(p.readRetention), "retention", "")
	flags.Var(yamlFlag(p.readLinks), "links", "")
}

// yamlFlag is a pflag.Value that can only be set from a YAML node, by calling the function.
type yamlFlag func(*yaml.Node) error

func (f yamlFlag) UnmarshalYAML(node *yaml.Node) error { return f(node) }
func (yamlFlag) Set(string) error                      { return errors.ErrUnsupported }
func (yamlFlag) String() string                        { return "" }
func (yamlFlag) Type() string                          { return "yaml" }

// keyword returns a scalar's text, trimmed and in lowercase.
func keyword(node *yaml.Node) string {
	return strings.ToLower(strings.TrimSpace(node.Value))
}

// forEachColumn visits a mapping whose keys are column names. It refuses an empty one, which is what wrong indentation
// produces. example shows the user the right form.
func forEachColumn(node *yaml.Node, example string, visit func(column string, value *yaml.Node) error) error {
	if node.Kind != yaml.MappingNode || len(node.Content) == 0 {
		return problem.Newf("write it as "+example, "this names no columns")
	}

	seen := map[string]bool{}
	for key, value := range config.Pairs(node) {
		column := key.Value
		if seen[column] {
			return problem.Newf("keep one of them", "column %.70q is named twice", column)
		}
		seen[column] = true
		if err := visit(column, value); err != nil {
			return fmt.Errorf("%.70s: %w", column, err)
		}
	}
	return nil
}

// columnRules are the rules that a user may give a column.
var columnRules = []change.Mask{Keep, change.Encrypt, change.Hash, change.Redact, change.Drop}

func (p *Privacy) readColumns(node *yaml.Node) error {
	p.Columns = map[string]change.Mask{}
	return forEachColumn(node, "{email: hash, ssn: drop}", func(column string, value *yaml.Node) error {
		rule := change.Mask(keyword(value))
		if !slices.Contains(columnRules, rule) {
			return problem.Newf("write drop, redact, hash, encrypt or keep", "%.40q is none of the rules", value.Value)
		}
		p.Columns[column] = rule
		return nil
	})
}

func (p *Privacy) readNewColumns(node *yaml.Node) error {
	p.NewColumns = change.Mask(keyword(node))
	if p.NewColumns != Keep && p.NewColumns != change.Withhold {
		return problem.Newf("write withhold or keep", "%.40q is neither withhold nor keep", node.Value)
	}
	return nil
}

func (p *Privacy) readRows(node *yaml.Node) error {
	p.Rows = rowfilter.Filter{}
	if keyword(node) == "all" {
		return nil
	}

	const example = "{tenant_id: [7, 8]}, or all"
	return forEachColumn(node, example, func(column string, value *yaml.Node) error {
		items := []*yaml.Node{value}
		if value.Kind == yaml.SequenceNode && len(value.Content) > 0 {
			items = value.Content
		}
		for _, item := range items {
			if item.Kind != yaml.ScalarNode || item.Tag == "!!null" {
				return problem.Newf("write it as "+example, "this is not a value or a list of values")
			}
			p.Rows[column] = append(p.Rows[column], item.Value)
		}
		return nil
	})
}

func (p *Privacy) readTier(node *yaml.Node) error {
	p.Tier = keyword(node)
	return store.CheckTier(p.Tier)
}

func (p *Privacy) readRetention(node *yaml.Node) error {
	p.Retention = new(time.Duration)
	if keyword(node) == "forever" {
		return nil
	}

	if err := (*config.Duration)(p.Retention).Set(node.Value); err != nil {
		return err
	}
	if *p.Retention < time.Second {
		return problem.Newf("give a period such as 90d, or forever", "%.40q is too short", node.Value)
	}
	return nil
}

func (p *Privacy) readLinks(node *yaml.Node) error {
	const example = "{user_id: users.id}"
	return forEachColumn(node, example, func(column string, value *yaml.Node) error {
		table, parentColumn, ok := splitColumnName(strings.TrimSpace(value.Value))
		if !ok {
			return problem.Newf("write it as "+example, "%.80q is not a table and its column", value.Value)
		}
		parent, err := tablefilter.Parse([]string{table})
		if err != nil {
			return err
		}
		p.Links = append(p.Links, Link{Column: column, Parent: parent, ParentColumn: parentColumn})
		return nil
	})
}

// tableAndColumn captures the table, and then the column in one of two groups: quoted or bare.
var tableAndColumn = regexp.MustCompile(`^(.+)\.(?:"((?:[^"]|"")+)"|([^".]+))$`)

// splitColumnName splits table.column or table."column" into the table's pattern and the column's unquoted name.
func splitColumnName(text string) (table, column string, ok bool) {
	match := tableAndColumn.FindStringSubmatch(text)
	if match == nil {
		return "", "", false
	}
	table = match[1]
	if quoted := match[2]; quoted != "" {
		return table, strings.ReplaceAll(quoted, `""`, `"`), true
	}
	return table, match[3], true
}
