package capture

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mask"
)

// errHidden is why a cascade cannot be followed through a column.
var errHidden = errors.New("a rule or the log hides the values of its foreign key")

// effect is what one foreign key does about one change of a parent row.
type effect struct {
	child *Table
	// index is the position of key in the child's layout.
	index int
	key   ForeignKey
	// action is the key's, and parentDeleted says which of its two.
	action        change.Action
	parentDeleted bool
	// old has the values that the children refer to. For an update, next has those that take their place.
	old, next []keyValue
}

// keyValue is a value in a column of a foreign key, or of what that refers to. It is absent if it is not known.
type keyValue struct {
	change.Value
	// column's mask says whether the value is a hash. An encrypted value has been decrypted.
	column *change.Column
}

func isNull(v keyValue) bool { return v.Presence == change.Null }

func (v keyValue) isKnown() bool {
	return v.Presence != change.Absent && v.column.Mask != change.Redact
}

// in returns the value as another column holds it, before any encryption.
func (v keyValue) in(column *change.Column, masker *mask.Masker) (change.Value, error) {
	isHash := v.isKnown() && v.column.Mask == change.Hash
	switch {
	case !v.isKnown(), column.Mask == change.Redact:
		return change.Value{}, errHidden
	case isNull(v), isHash == (column.Mask == change.Hash):
		return v.Value, nil
	case isHash:
		return change.Value{}, errHidden
	}
	return change.Text(masker.Text(change.Hash, v.Text)), nil
}

func newEffect(child *Table, index int, parent *rowChange) *effect {
	key := child.Layout.ForeignKeys[index]
	e := &effect{child: child, index: index, key: key, action: key.OnDelete, parentDeleted: len(parent.after) == 0}
	e.old = keyValues(parent.columns, parent.before, key.ParentColumns)
	if e.parentDeleted {
		return e
	}

	e.action = key.OnUpdate
	e.next = keyValues(parent.columns, parent.after, key.ParentColumns)
	for i, value := range e.next {
		if value.Presence == change.Absent {
			e.next[i] = e.old[i]
		}
	}
	return e
}

// keyValues returns copies of a row's values in the named columns.
func keyValues(columns []change.Column, row change.Row, names []string) []keyValue {
	values := make([]keyValue, len(names))
	for i, name := range names {
		if position := columnIndex(columns, name); position >= 0 {
			values[i] = keyValue{Value: row[position], column: &columns[position]}
			values[i].Text = slices.Clone(values[i].Text)
		}
	}
	return values
}

// columnIndex returns the position of a column whose name is in any letter case, or -1.
func columnIndex(columns []change.Column, name string) int {
	for i := range columns {
		if strings.EqualFold(columns[i].Name, name) {
			return i
		}
	}
	return -1
}

// deletes reports whether the children are deleted, and not updated.
func (e *effect) deletes() bool { return e.parentDeleted && e.action == change.Cascade }

// writes reports whether the children get the parent's new values.
func (e *effect) writes() bool { return !e.parentDeleted && e.action == change.Cascade }

func (e *effect) trigger() trigger { return triggerOf(e.child, e.key, e.parentDeleted) }

// reason says why a table is stale, if the effect cannot be worked out.
func (e *effect) reason(cause error) string {
	return fmt.Sprintf("a change of %s may have cascaded to %s, and the rows cannot be worked out: %v",
		e.key.Parent, e.child.Layout.Name, cause)
}

// overlaps reports whether the foreign key has one of the columns.
func (e *effect) overlaps(columns []string) bool {
	return slices.ContainsFunc(columns, func(name string) bool { return containsFold(e.key.Columns, name) })
}

// sharesColumns reports whether another key that acts has a column of this one.
func (e *effect) sharesColumns() bool {
	for i, other := range e.child.Layout.ForeignKeys {
		if i != e.index && other.Acts() && e.overlaps(other.Columns) {
			return true
		}
	}
	return false
}

// checkUpdate says why it is not known what the effect makes of a row that it updates.
func (e *effect) checkUpdate() error {
	switch {
	case e.action == change.SetDefault:
		return errors.New("its foreign key sets defaults")
	case e.action == change.SetNull && e.sharesColumns():
		return errors.New("two of its foreign keys share a column, so the order in which they act matters")
	case slices.ContainsFunc(e.child.Layout.Columns, e.mayRecompute):
		return errors.New("a generated column may depend on its foreign key")
	case saltIsLost(e.child.TableSchema):
		return errors.New("its encrypted values depend on values that a rule hides")
	}
	return nil
}

// mayRecompute reports whether a column may be computed from the foreign key.
func (e *effect) mayRecompute(column change.Column) bool {
	if containsFold(e.key.Columns, column.Name) {
		return false
	}
	if containsFold(e.child.Computed, column.Name) || containsFold(e.child.Layout.Unsure, column.Name) {
		return true
	}
	expression := strings.ToLower(column.Generated)
	return slices.ContainsFunc(e.key.Columns, func(name string) bool {
		return strings.Contains(expression, strings.ToLower(strings.ReplaceAll(name, "`", "``")))
	})
}

// saltIsLost reports whether a row cannot be encrypted anew, since the values that identify it cannot be had back.
func saltIsLost(table *change.Table) bool {
	isEncrypted := func(c change.Column) bool { return c.Mask == change.Encrypt }
	isLost := func(c change.Column) bool {
		identifies := !table.HasKey() || slices.Contains(table.Key, c.ID)
		return identifies && c.Mask != "" && !isEncrypted(c)
	}
	return slices.ContainsFunc(table.Columns, isEncrypted) && slices.ContainsFunc(table.Columns, isLost)
}
