package rowstore

import (
	"bytes"
	"slices"
	"strconv"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/tables/state"
)

// cell is a column's value, its write time, and when its TTL ends, which is 0 if it has none.
type cell struct {
	change.Value
	writtenAt, expiresAt int64
}

// replaces reports whether a write wins over what a column has. As in Cassandra, of two writes at the same time NULL
// wins, and then the greater value.
func (c cell) replaces(old cell) bool {
	switch {
	case c.Presence == change.Absent:
		return false
	case old.Presence == change.Absent:
		return true
	case c.writtenAt != old.writtenAt:
		return c.writtenAt > old.writtenAt
	case old.Presence == change.Null:
		return false
	}
	return c.Presence == change.Null || bytes.Compare(c.Text, old.Text) > 0
}

// expiryClock judges TTLs at one time, and remembers the first that ends later.
type expiryClock struct{ now, nextExpiry int64 }

func (c *expiryClock) hasExpired(expiresAt int64) bool {
	if expiresAt > c.now && (c.nextExpiry == 0 || expiresAt < c.nextExpiry) {
		c.nextExpiry = expiresAt
	}
	return expiresAt != 0 && expiresAt <= c.now
}

// cellRow folds the changes of one row, in any order. Its times are write times.
type cellRow struct {
	key   state.Key
	cells []cell
	// inserted has the times of the latest insert, which keeps the row there even with no values.
	inserted cell
	// deletedAt is that of the latest delete.
	deletedAt int64
}

// fold takes a change, whose values are in the table's columns.
func (r *cellRow) fold(table *change.Table, c *change.Change, values change.Row) {
	expiries, latest := expiriesOf(c)
	switch {
	case c.Op == change.Delete:
		r.deletedAt = max(r.deletedAt, c.CommitTime)
	case c.Op == change.Insert && c.CommitTime > r.inserted.writtenAt:
		// The connector sends no TTL for the row itself. An insert gives it that of its cells.
		r.inserted = cell{writtenAt: c.CommitTime, expiresAt: latest}
	}

	for i, value := range values {
		written := cell{Value: value, writtenAt: c.CommitTime, expiresAt: expiries[table.Columns[i].Name]}
		if written.replaces(r.cells[i]) {
			written.Text = bytes.Clone(value.Text)
			r.cells[i] = written
		}
	}
}

// expiriesOf returns when the TTLs of a change's cells end, by column, and the latest of those times.
func expiriesOf(c *change.Change) (byColumn map[string]int64, latest int64) {
	for _, pair := range c.Source {
		column, isExpiry := strings.CutPrefix(pair.Key, change.ExpiresPrefix)
		if !isExpiry {
			continue
		}
		if byColumn == nil {
			byColumn = map[string]int64{}
		}
		byColumn[column], _ = strconv.ParseInt(pair.Value, 10, 64) // 0 stands for no TTL
		latest = max(latest, byColumn[column])
	}
	return byColumn, latest
}

// resolve sets to NULL the values that were deleted or have expired. It reports whether the row exists, which takes an
// insert or a value from after its latest delete that has not expired.
func (r *cellRow) resolve(table *change.Table, clock *expiryClock) bool {
	isLive := func(c cell) bool { return c.writtenAt > r.deletedAt && !clock.hasExpired(c.expiresAt) }
	exists := isLive(r.inserted)
	for i, column := range table.Columns {
		switch {
		case r.cells[i].Presence != change.Present:
		case slices.Contains(table.Key, column.ID):
			// The key stays, and says nothing about whether the row exists.
		case isLive(r.cells[i]):
			exists = true
		default:
			r.cells[i].Value = change.Value{Presence: change.Null}
		}
	}
	return exists
}

// values returns the row, with NULL for what was never written.
func (r *cellRow) values() change.Row {
	values := make(change.Row, len(r.cells))
	for i, c := range r.cells {
		values[i] = c.Value
		if c.Presence == change.Absent {
			values[i].Presence = change.Null
		}
	}
	return values
}
