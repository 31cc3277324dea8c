package envelope

// Debezium's connector for Cassandra sends mutations, and not rows. The field "after" has a cell for each column, with
// a value and a flag that says whether it was written. A range tombstone has its two bounds there as well.

import (
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/waltrail/waltrail/internal/change"
)

// The fields of "after" that are a range's bounds, and no cells.
const (
	rangeStart = "_range_start"
	rangeEnd   = "_range_end"
)

var mutationOps = map[string]change.Op{
	"i": change.Insert,
	"u": change.Update,
	"d": change.Delete,
	"r": change.RangeDelete,
}

func (e *Event) readMutation(op string, key, after Value) error {
	e.IsMutation = true
	e.Op = mutationOps[op]
	if err := e.readCells(after); err != nil {
		return err
	}
	e.readKey(key)

	keyValues := e.countKeyValues()
	switch {
	case e.Op == 0:
		return errUnknownOp
	case keyValues == 0 || e.Time == 0:
		return Unreadable("it is a mutation with no key or no write time")
	case e.Time < 0 || time.UnixMicro(e.Time).Year() > 9000:
		return Unreadable("its write time is not in microseconds since 1970")
	case e.Op == change.Delete && keyValues == len(e.Key):
		e.Before = e.keyPrefix(keyValues)
		e.After = nil
	case e.Op == change.Delete, e.Op == change.RangeDelete:
		return e.readRange(after, keyValues)
	default:
		// Static columns are written with no clustering values.
		for _, name := range e.Key[keyValues:] {
			e.After[e.columnIndex(name)] = change.Value{Presence: change.Null}
		}
	}
	return nil
}

// readCells fills Columns and After. A cell that was not written is absent.
func (e *Event) readCells(after Value) (err error) {
	var collections []string
	var expiresAt string
	for name, cell := range after.Fields {
		if name == rangeStart || name == rangeEnd {
			continue
		}
		var value change.Value
		if cell.Get("set").Bool() {
			if value, err = cell.Field("value").Text(); err != nil {
				return err
			}
		}
		// A value with a time of deletion has a TTL.
		if expires := cell.Get("deletion_ts"); expires.Type == gjson.Number && value.Presence == change.Present {
			expiresAt = strconv.FormatInt(microsOf(expires.Int()), 10)
			e.Source = append(e.Source, change.Pair{Key: change.ExpiresPrefix + name, Value: expiresAt})
		} else if value.Presence == change.Present && cell.Get("value").Type == gjson.JSON {
			collections = append(collections, name)
		}
		if isRepeated := e.columnIndex(name) >= 0; isRepeated {
			return errMisfit
		}
		e.Columns = append(e.Columns, cell.Schema.Of("value").Column(name))
		e.After = append(e.After, value)
	}

	// The connector sends no TTL for a collection, but an insert gives all its cells the same.
	if e.Op == change.Insert && !e.Snapshot && expiresAt != "" {
		for _, name := range collections {
			e.Source = append(e.Source, change.Pair{Key: change.ExpiresPrefix + name, Value: expiresAt})
		}
	}
	return nil
}

// countKeyValues returns how many of the key's leading columns have a value.
func (e *Event) countKeyValues() int {
	for i, name := range e.Key {
		if e.After[e.columnIndex(name)].Presence != change.Present {
			return i
		}
	}
	return len(e.Key)
}

// keyPrefix returns a row with the values of the key's first columns, and no others.
func (e *Event) keyPrefix(length int) change.Row {
	row := make(change.Row, len(e.Columns))
	for _, name := range e.Key[:length] {
		at := e.columnIndex(name)
		row[at] = e.After[at]
	}
	return row
}

// readRange turns the event into a range delete, with its first key in Before and its last in After. The delete of a
// partition has no bounds, and becomes the range from the partition's key to itself.
func (e *Event) readRange(after Value, keyValues int) error {
	start := after.Get(rangeStart)
	end := after.Get(rangeEnd)
	first := e.keyPrefix(keyValues)
	last := e.keyPrefix(keyValues)
	orders := slices.Repeat([]string{change.ByText}, len(e.Key))
	if err := e.readBound(start, first, orders); err != nil {
		return err
	}
	if err := e.readBound(end, last, orders); err != nil {
		return err
	}

	opening := "["
	if strings.Contains(start.Get("method").Str, "EXCL_START") {
		opening = "("
	}
	closing := "]"
	if strings.Contains(end.Get("method").Str, "EXCL_END") {
		closing = ")"
	}

	e.Op = change.RangeDelete
	e.Before = first
	e.After = last
	e.Source = append(e.Source,
		change.Pair{Key: change.BoundsKey, Value: opening + closing},
		change.Pair{Key: change.OrderKey, Value: strings.Join(orders, ",")},
	)
	return nil
}

// readBound puts a bound's clustering values into row, and how each of their columns sorts into orders, which has an
// entry for each column of the key.
func (e *Event) readBound(bound gjson.Result, row change.Row, orders []string) error {
	if e.Op == change.RangeDelete && !strings.Contains(bound.Get("method").Str, "BOUND") {
		return Unreadable("its range has no bounds")
	}
	for _, part := range bound.Get("values").Array() {
		name := part.Get("name").Str
		keyIndex := slices.Index(e.Key, name)
		if keyIndex < 0 {
			return Unreadable("its range names a column that is not in its key")
		}
		at := e.columnIndex(name)
		typeName := part.Get("type").Str
		text := part.Get("value").String()

		order := orderOf(typeName)
		if order == "" || order == change.ByNumber && !isNumber(text) {
			e.Stale = "a range tombstone has bounds of a type whose order is not known"
		} else if e.Columns[at].Type.Kind == change.Timestamp {
			// A bound has milliseconds where the rows have a timestamp's text.
			text = string(epochTimestampText(part.Get("value").Int(), 1e3))
			order = change.ByText
		}
		if strings.Contains(typeName, "ReversedType") {
			order += change.Descending
		}
		row[at] = change.Text([]byte(text))
		orders[keyIndex] = order
	}
	return nil
}

// marshalType finds Int32 in a Java class name such as ReversedType(org.apache.cassandra.db.marshal.Int32Type).
var marshalType = regexp.MustCompile(`(\w+)Type\)?$`)

// orderOf returns how the values of one of Cassandra's types sort, or "" if that is not known.
func orderOf(typeName string) string {
	match := marshalType.FindStringSubmatch(typeName)
	if match == nil {
		return ""
	}
	switch match[1] {
	case "Byte", "Short", "Int32", "Long", "Integer", "Decimal", "Float", "Double", "Timestamp":
		return change.ByNumber
	case "UTF8", "Ascii":
		return change.ByText
	}
	return ""
}

func isNumber(text string) bool {
	_, ok := new(big.Float).SetString(text)
	return ok
}
