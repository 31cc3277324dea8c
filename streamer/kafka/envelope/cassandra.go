package envelope

import (
	"math/big"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/waltrail/waltrail/internal/change"
)

const rangeStart, rangeEnd = "_range_start", "_range_end"

// readMutation takes cells, of which a null one was not written.
func (e *Event) readMutation(op string, key, after Value) (err error) {
	e.Cells = true
	e.Op = map[string]change.Op{"i": change.Insert, "u": change.Update, "d": change.Delete, "r": change.RangeDelete}[op]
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
		if expires := cell.Get("deletion_ts"); expires.Type == gjson.Number && value.Presence == change.Present {
			e.Source = append(e.Source, change.Pair{Key: "expires." + name, Value: expires.Raw})
		}
		if e.position(name) >= 0 {
			return errMisfit
		}
		e.Columns = append(e.Columns, cell.Schema.Of("value").Column(name))
		e.After = append(e.After, value)
	}
	e.readKey(key)
	known := e.keyValues()
	switch {
	case e.Op == 0:
		return Unreadable("its op is unknown")
	case known == 0 || e.Time == 0:
		return Unreadable("it is a mutation with no key or no write time")
	case e.Time < 0 || time.UnixMicro(e.Time).Year() > 9000:
		return Unreadable("its write time is not in microseconds since 1970")
	case e.Op == change.Delete && known == len(e.Key):
		e.Before = e.onlyKey(known)
		e.After = nil
	case e.Op == change.Delete, e.Op == change.RangeDelete:
		return e.readRange(after, known)
	default:
		// Static columns are written with no clustering values, and make a row of their own.
		for _, name := range e.Key[known:] {
			e.After[e.position(name)] = change.Value{Presence: change.Null}
		}
	}
	return nil
}

// keyValues counts the key's leading columns that have one.
func (e *Event) keyValues() (count int) {
	for count < len(e.Key) && e.After[e.position(e.Key[count])].Presence == change.Present {
		count++
	}
	return count
}

func (e *Event) onlyKey(count int) change.Row {
	row := make(change.Row, len(e.Columns))
	for _, name := range e.Key[:count] {
		row[e.position(name)] = e.After[e.position(name)]
	}
	return row
}

var (
	marshalType = regexp.MustCompile(`(\w+)Type\)?$`)
	orders      = map[string]string{
		"Byte":      change.ByNumber,
		"Short":     change.ByNumber,
		"Int32":     change.ByNumber,
		"Long":      change.ByNumber,
		"Integer":   change.ByNumber,
		"Decimal":   change.ByNumber,
		"Float":     change.ByNumber,
		"Double":    change.ByNumber,
		"Timestamp": change.ByNumber,
		"UTF8":      change.ByText,
		"Ascii":     change.ByText,
	}
)

// readRange also takes the delete of a partition, which has no bounds.
func (e *Event) readRange(after Value, known int) error {
	bounded := e.Op == change.RangeDelete
	order := slices.Repeat([]string{change.ByText}, len(e.Key))
	brackets := []byte("[]")
	images := []change.Row{e.onlyKey(known), e.onlyKey(known)}
	for side, name := range []string{rangeStart, rangeEnd} {
		bound := after.Get(name)
		if bounded && !strings.Contains(bound.Get("method").Str, "BOUND") {
			return Unreadable("its range has no bounds")
		}
		if method := bound.Get("method").Str; strings.Contains(method, "EXCL_"+[]string{"START", "END"}[side]) {
			brackets[side] = "()"[side]
		}
		for _, part := range bound.Get("values").Array() {
			column := slices.Index(e.Key, part.Get("name").Str)
			text := part.Get("value").String()
			typeName := part.Get("type").Str
			if column < 0 {
				return Unreadable("its range names a column that is not in its key")
			}
			at := e.position(e.Key[column])
			if match := marshalType.FindStringSubmatch(typeName); match != nil {
				order[column] = orders[match[1]]
			} else {
				order[column] = ""
			}
			if _, isNumber := new(
				big.Float,
			).SetString(text); order[column] == "" ||
				order[column] == change.ByNumber && !isNumber {
				e.Doubt = "a range tombstone has bounds of a type whose order is not known"
			} else if e.Columns[at].Type.Kind == change.Timestamp {
				text = string(epochMoment(part.Get("value").Int(), 1e3))
				order[column] = change.ByText
			}
			images[side][at] = change.Text([]byte(text))
			if strings.Contains(typeName, "ReversedType") {
				order[column] += change.Descending
			}
		}
	}
	e.Op = change.RangeDelete
	e.Before = images[0]
	e.After = images[1]
	e.Source = append(
		e.Source,
		change.Pair{Key: change.BoundsKey, Value: string(brackets)},
		change.Pair{Key: change.OrderKey, Value: strings.Join(order, ",")},
	)
	return nil
}
