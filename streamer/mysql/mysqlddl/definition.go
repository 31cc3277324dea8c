package mysqlddl

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Definition is a column as ALTER TABLE defines it.
type Definition struct {
	// OldName is what a redefined column was called before.
	Name, OldName string
	columnType
	NotNull, AutoIncrement bool
	// Fill is the text of a new column's value in the rows that exist, or nil for NULL.
	Fill *string

	// saysNull means that it is declared to take NULL.
	saysNull bool
	// value is the default, or nil.
	value tokens
	// unknown means that it has a part that is not understood.
	unknown bool
	// strict means that the statement fails, and does not replace NULLs, if the column no longer takes them.
	strict bool
}

// columnType is a type as SQL declares it.
type columnType struct {
	// family is the type's usual name in lower case, such as "varchar".
	family   string
	sizes    []int
	labels   []string
	unsigned bool
	// charset and Collation are in lower case, and empty unless they are declared.
	charset, Collation string
}

var typeAliases = map[string]string{
	"integer": "int", "bool": "tinyint", "boolean": "tinyint",
	"numeric": "decimal", "dec": "decimal", "fixed": "decimal",
}

// The most bytes in each size of text and blob.
const (
	tinyBytes   = 1<<8 - 1
	plainBytes  = 1<<16 - 1
	mediumBytes = 1<<24 - 1
	longBytes   = 1<<32 - 1
)

var integerBytes = map[string]int{"tinyint": 1, "smallint": 2, "mediumint": 3, "int": 4, "bigint": 8}

var textBytes = map[string]int64{
	"tinytext": tinyBytes, "text": plainBytes, "mediumtext": mediumBytes, "longtext": longBytes,
}

var blobBytes = map[string]int64{
	"tinyblob": tinyBytes, "blob": plainBytes, "mediumblob": mediumBytes, "longblob": longBytes,
}

// parseDefinition reads a column's type and attributes.
func parseDefinition(name string, t tokens, mode Mode) Definition {
	d := Definition{Name: name, strict: mode&strictModes != 0, unknown: mode&(oracle|maxDB) != 0}
	d.family = strings.ToLower(t.word())
	d.family = cmp.Or(typeAliases[d.family], d.family)
	t.take("PRECISION")
	if t.take("(") {
		for _, argument := range t.list() {
			d.readArgument(argument)
		}
	}
	for len(t) > 0 {
		d.readAttribute(&t)
	}
	return d
}

func (d *Definition) readArgument(argument tokens) {
	if len(argument) != 1 || argument[0].inexact || strings.HasSuffix(argument[0].text, " ") {
		d.unknown = true
		return
	}
	if argument[0].quoted {
		d.labels = append(d.labels, argument[0].text)
		return
	}
	size, err := strconv.Atoi(argument[0].text)
	d.unknown = d.unknown || err != nil
	d.sizes = append(d.sizes, size)
}

func (d *Definition) readAttribute(t *tokens) {
	switch {
	case t.take("UNSIGNED", "ZEROFILL"):
		d.unsigned = true
	case t.take("NOT NULL"):
		d.NotNull = true
	case t.take("NULL", "DEFAULT NULL"):
		d.saysNull = true
	case t.take("AUTO_INCREMENT"):
		d.AutoIncrement = true
		d.NotNull = true
	case t.take("CHARACTER SET", "CHARSET"):
		d.charset = utf8Name(t.word())
	case t.take("COLLATE"):
		d.Collation = utf8Name(t.word())
	case t.take("DEFAULT"):
		d.value = t.value()
	case t.take("ON UPDATE"):
		t.value()
	case t.take("COMMENT", "AFTER"):
		t.word()
	case t.take("SIGNED", "FIRST", "VISIBLE", "INVISIBLE", "UNIQUE KEY", "UNIQUE"):
	default:
		t.word()
		d.unknown = true
	}
}

// utf8Name spells the name of a character set or a collation in one way.
func utf8Name(name string) string {
	charset, rest, isCollation := strings.Cut(strings.ToLower(name), "_")
	if charset == "utf8" {
		charset = "utf8mb3"
	}
	if isCollation {
		return charset + "_" + rest
	}
	return charset
}

// value consumes a constant, a call or an expression in brackets, and returns it.
func (t *tokens) value() tokens {
	all := *t
	t.take("-", "+")
	if !t.startsWith("(") {
		t.word()
	}
	if t.take(".") {
		t.word()
	}
	if t.take("(") {
		t.list()
	}
	for len(*t) > 0 && (*t)[0].isString {
		t.word()
	}
	return all[:len(all)-len(*t)]
}

// size returns the type's first or second number, or else what that is by default.
func (c columnType) size(i int) int {
	const defaultPrecision = 10
	switch {
	case i < len(c.sizes):
		return c.sizes[i]
	case i > 0:
		return 0
	case c.family == "decimal":
		return defaultPrecision
	case c.family == "char", c.family == "binary", c.family == "bit":
		return 1
	}
	return 0
}

func (c columnType) isText() bool {
	return c.family == "char" || c.family == "varchar" || textBytes[c.family] > 0
}

func (c columnType) isBlob() bool { return c.family == "varbinary" || blobBytes[c.family] > 0 }

func (c columnType) hasLabels() bool { return c.family == "enum" || c.family == "set" }

func (c columnType) hasTime() bool {
	return c.family == "datetime" || c.family == "timestamp" || c.family == "time"
}

// HasCollation reports whether values of the type are in some character set.
func (c columnType) HasCollation() bool { return c.isText() || c.hasLabels() }

// NamesCollation reports whether a character set or a collation is declared.
func (c columnType) NamesCollation() bool { return c.charset != "" || c.Collation != "" }

// BaseType returns the base type that mysqldb.NewColumn explains, or "" if it is none of the common ones.
func (c columnType) BaseType() string {
	switch {
	case integerBytes[c.family] > 0 && c.unsigned:
		return c.family + " unsigned"
	case c.isText():
		return "text"
	case c.isBlob():
		return "blob"
	case c.family == "decimal":
		return fmt.Sprintf("decimal(%d,%d)", c.size(0), c.size(1))
	case c.family == "bit":
		return fmt.Sprintf("bit(%d)", c.size(0))
	case integerBytes[c.family] > 0, c.hasLabels(), c.hasTime(),
		slices.Contains([]string{"float", "double", "date", "year"}, c.family):
		return c.family
	}
	return ""
}

var labelEscaper = strings.NewReplacer(`'`, `''`, `\`, `\\`)

// LabelList spells the labels of an enum or a set as its type does: ('a','b').
func LabelList(labels []string) string {
	quoted := make([]string, len(labels))
	for i, label := range labels {
		quoted[i] = "'" + labelEscaper.Replace(label) + "'"
	}
	return "(" + strings.Join(quoted, ",") + ")"
}

// SourceType spells the type as the source's catalog does, without its collation.
func (c columnType) SourceType() string {
	text := c.family
	switch {
	case c.hasLabels():
		text += LabelList(c.labels)
	case c.family == "decimal":
		text = c.BaseType()
	case c.size(0) > 0:
		text += fmt.Sprintf("(%d)", c.size(0))
	}
	if c.unsigned {
		text += " unsigned"
	}
	return text
}

// SourceTypeAfter returns the source type of a column that keeps its values, and so its collation.
func (d Definition) SourceTypeAfter(oldSourceType string) string {
	old := parseSourceType(oldSourceType)
	collationAt := strings.LastIndex(oldSourceType, " CHARACTER SET ")
	switch {
	case old.SourceType() == d.SourceType():
		return oldSourceType
	case collationAt < 0:
		return d.SourceType()
	}
	return d.SourceType() + oldSourceType[collationAt:]
}

func parseSourceType(text string) Definition { return parseDefinition("", tokenize(text, 0), 0) }

// Contradicts reports whether the source type in the source's catalog cannot be the one that the binlog shows, although
// their base types are the same.
func Contradicts(catalog, binlog string) bool {
	a := parseSourceType(catalog)
	b := parseSourceType(binlog)
	isShownWhole := b.HasCollation() || b.isBlob() || b.hasTime()
	return isShownWhole && (a.SourceType() != b.SourceType() || a.Collation != b.Collation)
}

// KeepsValues reports whether a column keeps the text of every value when it gets this definition. Unless that names
// a collation, it is assumed that the table's default is the column's.
func (d Definition) KeepsValues(oldSourceType string, wasNotNull bool) bool {
	old := parseSourceType(oldSourceType)
	otherCharset := d.charset != "" && d.charset != old.charset
	otherCollation := d.Collation != "" && d.Collation != old.Collation
	if d.unknown || old.unknown || otherCharset || otherCollation {
		return false
	}
	return (wasNotNull || d.keepsNulls()) && d.holds(old.columnType)
}

// keepsNulls reports whether the statement leaves a NULL as it is, or else fails.
func (d Definition) keepsNulls() bool {
	// A timestamp may be NOT NULL by default, and then turns a NULL into the present time in any mode.
	if d.family == "timestamp" {
		return d.saysNull && !d.NotNull
	}
	return !d.NotNull || d.strict
}

// holds reports whether every value of another type is one of this type, with the same text.
func (c columnType) holds(old columnType) bool {
	same := c.family == old.family
	switch {
	case integerBytes[c.family] > 0 && integerBytes[old.family] > 0:
		sameSign := c.unsigned == old.unsigned
		return same && sameSign || integerBytes[c.family] > integerBytes[old.family] && (sameSign || old.unsigned)
	case c.unsigned && !old.unsigned:
		return false
	case c.isText() && old.isText(), c.isBlob() && old.isBlob():
		return c.holdsString(old)
	case !same:
		return false
	case c.family == "decimal":
		return c.size(0) >= old.size(0) && c.size(1) == old.size(1)
	case c.family == "enum":
		return !slices.ContainsFunc(old.labels, func(label string) bool { return !slices.Contains(c.labels, label) })
	case c.family == "set":
		// A set's text lists its labels in their order.
		return len(c.labels) >= len(old.labels) && slices.Equal(c.labels[:len(old.labels)], old.labels)
	case c.hasTime():
		return c.size(0) >= old.size(0)
	case c.family == "float", c.family == "double":
		return len(c.sizes) == 0
	}
	return c.family == "year" || c.size(0) == old.size(0)
}

// holdsString is holds for two types of text, or two of bytes.
func (c columnType) holdsString(old columnType) bool {
	const maxCharacterBytes = 4
	capacity := textBytes[c.family] + blobBytes[c.family]
	oldCapacity := textBytes[old.family] + blobBytes[old.family]
	switch {
	case capacity == 0:
		return c.family == old.family && c.size(0) >= old.size(0)
	case len(c.sizes) > 0, old.family == "char":
		return false
	case oldCapacity == 0:
		return capacity >= int64(old.size(0))*maxCharacterBytes
	}
	return capacity >= oldCapacity
}
