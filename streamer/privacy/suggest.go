package privacy

import (
	"cmp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/filter/tablefilter"
)

const suggestionHeader = `# These rules are guessed from the names and types of columns.
# No row was read, so check each line, and add what is missing.
# Then give this file to each command with --config.
#
#   redact   keeps only "[redacted]". The value cannot be restored.
#   encrypt  keeps a ciphertext, which restore and undo decrypt. It needs a key, which you must keep safe:
#            run "openssl rand -hex 32 > encryption.key", and add the line "encryption-key: encryption.key".
#   keep     keeps the value, and tells "waltrail doctor" that you mean to.
#
# When "waltrail erase" takes a row, it also takes the rows that have a link to it.

`

// Suggest returns a configuration file with the rules and links that the tables seem to need. The foreign keys in
// each table's schema must name their parents by the ID of their Facts.
func Suggest(tables []*Facts) (string, error) {
	tables = slices.DeleteFunc(slices.Clone(tables), func(table *Facts) bool { return table.Root != nil })
	slices.SortFunc(tables, func(a, b *Facts) int { return cmp.Compare(a.Name.String(), b.Name.String()) })

	excluded := &yaml.Node{Kind: yaml.SequenceNode}
	captured := map[int64]*Facts{}
	for _, table := range tables {
		if holdsLogins(table) {
			excluded.Content = append(excluded.Content, scalar(tablefilter.Quote(table.Name), "sessions or tokens"))
		} else {
			captured[int64(table.ID)] = table
		}
	}

	entries := &yaml.Node{Kind: yaml.MappingNode}
	for _, table := range tables {
		if captured[int64(table.ID)] == nil {
			continue
		}
		schema := table.Describe()
		entry := &yaml.Node{Kind: yaml.MappingNode}
		addUnlessEmpty(entry, "columns", suggestColumns(table, schema))
		addUnlessEmpty(entry, "links", suggestLinks(table, schema, captured))
		addUnlessEmpty(entries, tablefilter.Quote(table.Name), entry)
	}

	file := &yaml.Node{Kind: yaml.MappingNode}
	addUnlessEmpty(file, "exclude", excluded)
	addUnlessEmpty(file, "tables", entries)
	if len(file.Content) == 0 {
		return suggestionHeader + "# No column looks secret or personal, and there is no foreign key.\n", nil
	}

	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	err := encoder.Encode(file)
	return suggestionHeader + text.String(), err
}

func suggestColumns(table *Facts, schema *change.Table) *yaml.Node {
	columns := &yaml.Node{Kind: yaml.MappingNode}
	for _, c := range table.Columns {
		isKey := slices.Contains(schema.Key, c.ID) || slices.Contains(schema.PrimaryKey, c.ID)
		switch {
		case looksSecret(table, c) && isKey:
			add(columns, c.Name, scalar(string(change.Encrypt), "looks secret, and a key cannot be redacted"))
		case looksSecret(table, c):
			add(columns, c.Name, scalar(string(change.Redact), "looks secret"))
		case looksPersonal(c):
			add(columns, c.Name, scalar(string(change.Encrypt), "looks personal"))
		}
	}
	return columns
}

// suggestLinks returns a link for each column that is by itself a foreign key to another captured table.
func suggestLinks(table *Facts, schema *change.Table, captured map[int64]*Facts) *yaml.Node {
	links := &yaml.Node{Kind: yaml.MappingNode}
	linked := map[int32]bool{}
	for _, key := range schema.ForeignKeys {
		parent := captured[key.ParentID]
		if parent == nil || parent == table || len(key.Columns) != 1 || linked[key.Columns[0]] {
			continue
		}
		linked[key.Columns[0]] = true

		target := tablefilter.Quote(parent.Name) + "." + tablefilter.QuoteWord(parent.columnName(key.ParentColumns[0]))
		add(links, table.columnName(key.Columns[0]), scalar(target, "a foreign key"))
	}
	return links
}

func (f *Facts) columnName(id int32) string {
	for _, c := range f.Columns {
		if c.ID == id {
			return c.Name
		}
	}
	return ""
}

func scalar(text, comment string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text, LineComment: comment}
}

func add(mapping *yaml.Node, key string, value *yaml.Node) {
	mapping.Content = append(mapping.Content, scalar(key, ""), value)
}

func addUnlessEmpty(mapping *yaml.Node, key string, collection *yaml.Node) {
	if len(collection.Content) > 0 {
		add(mapping, key, collection)
	}
}
