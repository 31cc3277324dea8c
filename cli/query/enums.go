package query

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/tables/viewsql"
)

// enums is what the views need to know of the source's enums.
type enums struct {
	// labels has every label that each of PostgreSQL's enums ever had, in order, by the type's name.
	labels map[string][]string
	// inViews has the labels of the enum columns in the views so far.
	inViews map[string]bool
	// defined counts the types that have been defined for those.
	defined int
}

// newEnums collects the labels in an archive's table schemas. Where they disagree, the order at a seq counts most.
func newEnums(catalog *manifests.Catalog, seq int64) enums {
	var upToSeq, later []int64
	for _, marker := range slices.Backward(catalog.Markers) {
		switch {
		case !marker.Is(change.Schema):
		case marker.Seq <= seq:
			upToSeq = append(upToSeq, marker.SchemaID)
		default:
			later = append(later, marker.SchemaID)
		}
	}

	e := enums{labels: map[string][]string{}, inViews: map[string]bool{}}
	for _, schemaID := range slices.Concat(upToSeq, later) {
		for name, labels := range catalog.TableSchemas[schemaID].Enums {
			e.labels[name] = mergeLabels(e.labels[name], labels)
		}
	}
	return e
}

// mergeLabels adds the labels that a list lacks, each behind the label that it follows in other.
func mergeLabels(labels, other []string) []string {
	if slices.Equal(labels, other) {
		return labels
	}
	merged := slices.Clone(labels)
	next := 0
	for _, label := range other {
		if i := slices.Index(merged, label); i >= 0 {
			next = i + 1
			continue
		}
		merged = slices.Insert(merged, next, label)
		next++
	}
	return merged
}

var (
	mysqlLabel     = regexp.MustCompile(`'((?:[^']|'')*)'`)
	mysqlUnescaper = strings.NewReplacer(`''`, `'`, `\\`, `\`)
)

// labelsOf returns the labels of a column's enum, or none if it is no enum.
func (b *viewBuilder) labelsOf(column sourceColumn) (labels []string) {
	if column.dialect != change.MySQL || column.BaseType != "enum" {
		return b.enums.labels[baseType(column.Column)]
	}
	// MySQL stores an invalid value as the empty string, which sorts first.
	labels = []string{""}
	for _, match := range mysqlLabel.FindAllStringSubmatch(column.SourceType, -1) {
		if match[1] != "" {
			labels = append(labels, mysqlUnescaper.Replace(match[1]))
		}
	}
	return labels
}

// defineEnum defines the type of a view's field, and returns its name. The columns are the field's, newest first.
//
// A label can come and go between two looks at the source's catalog, so the type also takes any other value that the
// files have. Those sort last.
func (b *viewBuilder) defineEnum(view typedView, field parquet.Field, columns []sourceColumn) string {
	var labels []string
	for _, column := range columns {
		labels = mergeLabels(labels, b.labelsOf(column))
	}
	for _, label := range labels {
		b.enums.inViews[label] = true
	}
	b.defineSourceEnum(columns[0])

	values := viewsql.Identifier(field.Name)
	if field.Type.List {
		values = "unnest(" + values + ")"
	}
	const format = `CREATE OR REPLACE TYPE %s AS ENUM (SELECT label
  FROM (SELECT unnest(%s) AS label UNION SELECT %s FROM %s)
  WHERE label IS NOT NULL ORDER BY list_position(%[2]s, label) NULLS LAST, label);
`
	b.enums.defined++
	name := fmt.Sprintf("main.waltrail_enum_%d", b.enums.defined)
	fmt.Fprintf(&b.sql, format, name, literalList(labels), values, view.files)
	return name
}

var (
	plainTypeName = regexp.MustCompile(`^"?(\w+)"?\."?(\w+)"?$`)
	// viewTypes are the types that the views name. An enum of such a name would hide DuckDB's own.
	viewTypes = regexp.MustCompile(`^(?i)(boolean|integer|bigint|hugeint|bignum|float|double|decimal|date|` +
		`time(stamp)?(tz)?|interval|blob|varchar|text|uuid|json|map|list|struct|enum)$`)
)

// defineSourceEnum defines a PostgreSQL enum under its own name, for casts such as 'low'::priority.
func (b *viewBuilder) defineSourceEnum(column sourceColumn) {
	name := plainTypeName.FindStringSubmatch(baseType(column.Column))
	if name == nil || viewTypes.MatchString(name[2]) {
		return
	}
	fmt.Fprintf(&b.sql, "CREATE OR REPLACE TYPE %s.%s AS ENUM (SELECT unnest(%s));\n",
		b.defineSchema(strings.ToLower(name[1])), viewsql.Identifier(name[2]), literalList(b.labelsOf(column)))
}

func literalList(texts []string) string {
	quoted := make([]string, len(texts))
	for i, text := range texts {
		quoted[i] = viewsql.Literal(text)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}
