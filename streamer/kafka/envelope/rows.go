package envelope

import (
	"slices"

	"github.com/tidwall/gjson"

	"github.com/waltrail/waltrail/internal/change"
)

// forwarding is what waltrail's own forward adds to an event, so that no value is lost on the way.
type forwarding struct {
	// escaped means that strings are escaped, as change.Unescape expects.
	escaped bool
	// exact has the text of each value that its Connect type could not hold, and that the row has as null.
	exact map[string]gjson.Result
}

// columnIndex returns the index of a column, or -1.
func (e *Event) columnIndex(name string) int {
	return slices.IndexFunc(e.Columns, func(c change.Column) bool { return c.Name == name })
}

// readKey notes the fields of a record's key that are columns. The rows must have been read.
func (e *Event) readKey(key Value) {
	for name := range key.Fields {
		if e.columnIndex(name) >= 0 && !slices.Contains(e.Key, name) {
			e.Key = append(e.Key, name)
		}
	}
}

// readRows reads the rows and the key of an insert, an update or a delete.
func (e *Event) readRows(key, value Value, forwarded bool) error {
	err := e.readImages(key, value, forwarding{escaped: forwarded, exact: value.Get("source.exact").Map()})
	e.readKey(key)
	if err != nil {
		return err
	}

	// Either image may have brought columns that the other lacks.
	if len(e.Before) > 0 {
		e.Before = extend(e.Before, len(e.Columns))
	}
	if len(e.After) > 0 {
		e.After = extend(e.After, len(e.Columns))
	}
	switch {
	case e.Op != change.Delete && len(e.After) == 0, e.Op == change.Delete && len(e.Before) == 0:
		return Unreadable("it has no row")
	case e.Op == change.Update && len(e.Before) == 0 && len(e.Key) == 0:
		return Unreadable("it is an update with neither a key nor the old row")
	}

	// waltrail's forward lists the TOAST values that it has not sent.
	for _, name := range value.Get("source.unchanged").Array() {
		if at := e.columnIndex(name.Str); at >= 0 && len(e.After) > 0 {
			e.After[at] = change.Value{}
		}
	}
	isAbsent := func(v change.Value) bool { return v.Presence == change.Absent }
	if e.Op == change.Insert && slices.ContainsFunc(e.After, isAbsent) {
		e.Stale = "a new row came without one of its large values"
	}
	return nil
}

// readImages reads the new row first, so that it sets the order of the columns.
func (e *Event) readImages(key, value Value, extras forwarding) (err error) {
	if e.Op != change.Delete {
		if e.After, err = e.readImage(value.Field("after"), extras); err != nil {
			return err
		}
	}
	if e.Op == change.Insert {
		return nil
	}
	before := value.Field("before")
	if e.Op == change.Delete && before.IsNull() {
		before = key
	}
	e.Before, err = e.readImage(before, extras)
	return err
}

// readImage returns an object's fields as a row, and adds those that are new to the event's columns.
func (e *Event) readImage(image Value, extras forwarding) (change.Row, error) {
	var row change.Row
	for name, field := range image.Fields {
		// Both images nearly always have their fields in one order, which spares the search.
		at := len(row)
		if at >= len(e.Columns) || e.Columns[at].Name != name {
			at = e.columnIndex(name)
		}
		if at < 0 {
			at = len(e.Columns)
			e.Columns = append(e.Columns, field.Schema.Column(name))
		}

		value, err := extras.valueOf(name, field)
		if err != nil {
			return nil, errMisfit
		}
		row = extend(row, at+1)
		row[at] = value
	}
	return row, nil
}

// valueOf is field.Text, with whatever forward has done to the field undone.
func (f forwarding) valueOf(name string, field Value) (change.Value, error) {
	if text, found := f.exact[name]; found && field.IsNull() {
		field = Value{Result: text}
	}
	value, err := field.Text()
	if err != nil {
		return value, err
	}
	if f.escaped && field.Type == gjson.String {
		value.Text, err = change.Unescape(value.Text)
	}
	return value, err
}

// extend pads a row with absent values until it has at least so many.
func extend(row change.Row, length int) change.Row {
	return append(row, make(change.Row, max(0, length-len(row)))...)
}
