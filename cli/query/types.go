package query

// The archive has few types, so that every engine reads it. As its last step, a view gives a column the type of
// DuckDB's own that compares and sorts as the source's does.

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/tables/viewsql"
)

// conversion is the SQL that converts one value, with %[1]s in the value's place. It is empty for none.
type conversion string

const (
	toUUID    conversion = "CAST(%[1]s AS UUID)"
	toTime    conversion = "CAST(%[1]s AS TIME)"
	toTimeTZ  conversion = "CAST(%[1]s AS TIMETZ)"
	toInteger conversion = "CAST(%[1]s AS BIGNUM)"
	// A document that DuckDB refuses, such as one with half a surrogate pair, becomes a JSON string of its text.
	toJSON     conversion = "coalesce(TRY_CAST(%[1]s AS JSON), to_json(%[1]s))"
	toInterval conversion = "main.waltrail_interval(%[1]s)"
	// toEnum stands for a cast to a type that is defined for the column.
	toEnum conversion = "enum"
)

// toInstant turns the number that stands for a timestamptz's infinity into DuckDB's own. Dates and timestamps are
// stored as DuckDB has them, and need nothing.
var toInstant = conversion(fmt.Sprintf("CASE epoch_us(%%[1]s) WHEN %[1]d THEN 'infinity'::TIMESTAMPTZ "+
	"WHEN -%[1]d THEN '-infinity'::TIMESTAMPTZ ELSE %%[1]s END", parquet.InstantInfinity))

// intervalMacros read an interval as PostgreSQL prints it, which DuckDB's cast cannot. DuckDB has no infinite
// intervals, so they become its longest. It also misorders one whose parts differ in sign, such as 1 day -1 hour, so
// that becomes the interval with one sign which PostgreSQL takes as equal. There a month has 30 days.
const intervalMacros = `CREATE OR REPLACE MACRO main.waltrail_part(span, pattern) AS
  coalesce(nullif(regexp_extract(span, pattern, 1), ''), '0')::DECIMAL(18,6);
CREATE OR REPLACE MACRO main.waltrail_months(span) AS
  12 * main.waltrail_part(span, '(-?\d+) year')::HUGEINT + main.waltrail_part(span, '(-?\d+) mon')::HUGEINT;
CREATE OR REPLACE MACRO main.waltrail_days(span) AS main.waltrail_part(span, '(-?\d+) day')::HUGEINT;
CREATE OR REPLACE MACRO main.waltrail_micros(span) AS CASE WHEN regexp_matches(span, '-\d+:') THEN -1 ELSE 1 END
  * (3600000000 * main.waltrail_part(span, '(\d+):')::HUGEINT
    + 60000000 * main.waltrail_part(span, ':(\d+):')::HUGEINT
    + (1000000 * main.waltrail_part(span, ':([\d.]+)$'))::HUGEINT);
CREATE OR REPLACE MACRO main.waltrail_sum(m, d, us) AS
  to_months(m::INTEGER) + to_days(d::INTEGER) + to_microseconds(us::BIGINT);
CREATE OR REPLACE MACRO main.waltrail_split(us, in_months) AS main.waltrail_sum(
  CASE WHEN in_months THEN us // 2592000000000 ELSE 0 END,
  CASE WHEN in_months THEN us % 2592000000000 ELSE us END // 86400000000,
  us % 86400000000);
CREATE OR REPLACE MACRO main.waltrail_interval(span) AS CASE
  WHEN span = 'infinity' THEN main.waltrail_sum(2147483647, 2147483647, 0)
  WHEN span = '-infinity' THEN main.waltrail_sum(-2147483647, -2147483647, 0)
  WHEN regexp_matches(span, '\+|^\d.* -') THEN main.waltrail_split(
    (30 * main.waltrail_months(span) + main.waltrail_days(span)) * 86400000000 + main.waltrail_micros(span),
    regexp_matches(span, 'year|mon'))
  WHEN span IS NOT NULL THEN
    main.waltrail_sum(main.waltrail_months(span), main.waltrail_days(span), main.waltrail_micros(span)) END;
`

// conversions are by dialect and by the name of the base type. A time in MySQL is a span of up to 838 hours.
var conversions = map[change.Dialect]map[string]conversion{
	change.Postgres: {
		"uuid":                   toUUID,
		"time without time zone": toTime,
		"time with time zone":    toTimeTZ,
		"interval":               toInterval,
		"json":                   toJSON,
		"jsonb":                  toJSON,
	},
	change.MySQL:    {"time": toInterval, "json": toJSON},
	change.MongoDB:  {"json": toJSON},
	change.Debezium: {"json": toJSON},
}

// typeModifier matches the precision of a time or an interval, and an interval's fields.
var typeModifier = regexp.MustCompile(`\(\d\)| (year|month|day|hour|minute|second)( to \w+)?`)

// baseType returns the name of a column's type, or of its elements' type, with domains resolved.
func baseType(column change.Column) string {
	name := cmp.Or(column.BaseType, column.SourceType)
	if column.Type.List {
		return strings.TrimSuffix(name, "[]")
	}
	return name
}

// sourceColumn is a column under one table schema.
type sourceColumn struct {
	change.Column
	dialect change.Dialect
}

// conversionOf returns the conversion of a column's text.
func (b *viewBuilder) conversionOf(column sourceColumn) conversion {
	switch {
	case column.Mask != "":
		return ""
	case len(b.labelsOf(column)) > 0:
		return toEnum
	}
	return conversions[column.dialect][typeModifier.ReplaceAllString(baseType(column.Column), "")]
}

// typedView says what a view's rows are made of.
type typedView struct {
	table int64
	// bindings are the table schemas that its values were written under, oldest first.
	bindings []*parquet.Binding
	// files is a table expression that has each of its values under the field's name.
	files string
}

// typedPast describes a view of a table's past, which has the values of every table schema up to the cut.
func (b *viewBuilder) typedPast(table int64, view viewsql.View) typedView {
	if line := b.lineOf(b.shown.Tables[table]); len(line.stretches) > 1 {
		return typedView{table: table, bindings: line.bindings(), files: "(" + view.SQL + ")"}
	}
	typed := typedView{table: table, files: cmp.Or(b.histories[table], "("+view.SQL+")")}
	for _, marker := range b.view.Markers {
		binding := b.view.TableSchemas[marker.SchemaID]
		if marker.Seq <= b.cut.SeqOf(table) && marker.Is(change.Schema) && binding.RootTable().ID == table {
			typed.bindings = append(typed.bindings, binding)
		}
	}
	if len(typed.bindings) == 0 {
		// The table was noticed only after the cut.
		typed.bindings = b.view.BindingsOf(table)
	}
	return typed
}

// selectList returns the columns of a view, and defines the types that they need.
func (b *viewBuilder) selectList(view typedView, fields []parquet.Field) string {
	columns := make([]string, len(fields))
	for i, field := range fields {
		name := viewsql.Identifier(field.Name)
		convert := string(b.conversionFor(view, field))
		switch {
		case convert == "":
			columns[i] = name
		case field.Type.List:
			// The variable is called _seq because that name is reserved, so it hides no column of the source.
			columns[i] = fmt.Sprintf("[%s FOR _seq IN %s] AS %s", fmt.Sprintf(convert, "_seq"), name, name)
		default:
			columns[i] = fmt.Sprintf(convert, name) + " AS " + name
		}
	}
	return strings.Join(columns, ", ")
}

// conversionFor returns the conversion of a view's field, and defines what that needs.
func (b *viewBuilder) conversionFor(view typedView, field parquet.Field) conversion {
	move, moved := b.moves[view.table][field.ID]
	switch {
	case move.Integers:
		return toInteger
	case moved, field.ID < parquet.FirstFieldID:
		return ""
	case field.Type.Kind == change.TimestampTZ:
		return toInstant
	case field.Type.Kind != change.String:
		return ""
	}

	columns := view.columnsOf(b.view.Tables[view.table].Field(field.ID).Column)
	convert := b.sharedConversion(columns)
	if convert == toEnum {
		return conversion("CAST(%[1]s AS " + b.defineEnum(view, field, columns) + ")")
	}
	if convert == toInterval && !b.hasIntervalMacros {
		b.hasIntervalMacros = true
		b.sql.WriteString(intervalMacros)
	}
	return convert
}

// sharedConversion returns the conversion that suits a column under all its table schemas. A column that was once
// masked, or had another type, has none, since its older values may not convert. Only an enum takes any text.
func (b *viewBuilder) sharedConversion(columns []sourceColumn) conversion {
	if len(columns) == 0 {
		return ""
	}
	shared := b.conversionOf(columns[0])
	differs := func(column sourceColumn) bool {
		converts := shared == toEnum && column.Mask == "" || b.conversionOf(column) == shared
		return !converts || column.Type != columns[0].Type
	}
	if slices.ContainsFunc(columns, differs) {
		return ""
	}
	return shared
}

// columnsOf returns the column with an id under each of the view's table schemas that has it, newest first.
func (v typedView) columnsOf(id int32) (columns []sourceColumn) {
	for _, binding := range slices.Backward(v.bindings) {
		if i := binding.ColumnIndex(id); i >= 0 {
			columns = append(columns, sourceColumn{Column: binding.Columns[i], dialect: binding.Dialect})
		}
	}
	return columns
}
