// Package timeline tells what happened to a row, and lists transactions.
package timeline

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mask"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/tables/history"
	"github.com/waltrail/waltrail/tables/rowhistory"
)

// Result has the rows that have ever had the values asked for.
type Result struct {
	Table change.Name `json:"table"`
	Rows  []*Row      `json:"rows"`
}

// Row is one row's life.
type Row struct {
	// Live means that the source had it at the archive's end.
	Live   bool    `json:"live"`
	Events []Event `json:"events"`
}

// Who has what the application claimed, and apart from that what the database vouches for.
type Who struct {
	Context map[string]string `json:"context,omitempty"`
	Source  map[string]string `json:"source,omitempty"`
}

// Event is one change, with the columns that it changed.
type Event struct {
	Seq  int64     `json:"seq"`
	Op   string    `json:"op"`
	Time time.Time `json:"time"`
	TxID int64     `json:"tx_id,omitempty"`
	LSN  int64     `json:"lsn"`
	Who
	Columns []Column `json:"columns,omitempty"`
}

// Column lacks a value that is unknown, or of a row that was not there.
type Column struct {
	Name string `json:"name"`
	Old  Value  `json:"old,omitzero"`
	New  Value  `json:"new,omitzero"`
	// Mask is set if the values are not the source's own.
	Mask change.Mask `json:"mask,omitempty"`
}

// Value is null or a string in JSON.
type Value struct{ change.Value }

// MarshalJSON implements json.Marshaler.
func (v Value) MarshalJSON() ([]byte, error) {
	if v.Presence != change.Present {
		return []byte("null"), nil
	}
	return json.Marshal(string(change.Escape(v.Text)))
}

var opWords = map[change.Op]string{
	change.Insert:      "insert",
	change.Update:      "update",
	change.Delete:      "delete",
	change.Copied:      "copy",
	change.Truncate:    "truncate",
	change.RangeDelete: "delete range",
}

func whoOf(c *change.Change) Who {
	asMap := func(pairs []change.Pair) map[string]string {
		entries := map[string]string{}
		for _, pair := range pairs {
			entries[pair.Key] = pair.Value
		}
		return entries
	}
	return Who{asMap(c.Context), asMap(c.Source)}
}

// Read returns the lives of a table's rows that have had a key. The key is its values in order, or conditions such as COLUMN=VALUE.
func Read(
	ctx context.Context,
	view *history.View,
	name string,
	key []string,
	keys *mask.Keyring,
) (result Result, err error) {
	table, err := view.TableNamed(name)
	if err != nil {
		return result, err
	}
	bindings := view.BindingsOf(table.ID)
	filter, err := filterOf(bindings[len(bindings)-1].Table, key)
	if err != nil {
		return result, err
	}
	selector, err := rowhistory.NewSelector(ctx, view, table.ID, rowhistory.Conditions(filter), keys)
	if err != nil {
		return result, err
	}
	lives, err := rowhistory.Trace(
		ctx,
		view,
		rowhistory.Query{Tables: rowhistory.Family(view, table.ID), Wants: selector.Takes, Keys: selector.Keys},
	)
	if err != nil {
		return result, err
	}
	result.Table = table.Source
	rows := map[*rowhistory.Life]*Row{}
	lives.Each(func(life *rowhistory.Life, step rowhistory.Step) {
		if !life.Wanted || err != nil {
			return
		}
		if rows[life] == nil {
			rows[life], step.Old = &Row{Live: life.Live}, firstOld(step)
			result.Rows = append(result.Rows, rows[life])
		}
		var event Event
		// A later copy is worth showing only if it found something new.
		if event, err = eventOf(ctx, step, keys); step.CopyID == 0 || len(event.Columns) > 0 {
			rows[life].Events = append(rows[life].Events, event)
		}
	})
	if err == nil && len(result.Rows) == 0 {
		err = problem.Newf(
			"check the values, whose letter case counts; erased and expired rows are gone",
			"no row of %s has had that %s",
			table.Source,
			strings.Join(filter.Columns(), " and "),
		)
	}
	return result, err
}

func firstOld(step rowhistory.Step) change.Row {
	if step.Op == change.Copied {
		return nil
	}
	return step.Old
}

func filterOf(table *change.Table, key []string) (rowfilter.Filter, error) {
	ids := table.PrimaryKey
	if len(ids) == 0 {
		ids = table.Key
	}
	// A key's value may have an equals sign too, as base64 has at its end.
	if name, value, found := strings.Cut(
		key[0],
		"=",
	); found &&
		(len(table.Find(rowfilter.Unquote(name, `"`))) > 0 || len(ids) != len(key) || strings.Trim(value, "=") != "") {
		return rowfilter.Parse(key)
	}
	var names []string
	filter := rowfilter.Filter{}
	for i, id := range ids {
		names = append(names, table.Columns[table.Position(id)].Name)
		if i < len(key) {
			filter[names[i]] = []string{rowfilter.Unquote(key[i], "'")}
		}
	}
	switch len(ids) {
	case len(key):
		return filter, nil
	case 0:
		return nil, problem.Newf("choose rows with COLUMN=VALUE", "%s has no key", table.Shown().Name)
	}
	return nil, problem.Newf(
		"give a value for each, or COLUMN=VALUE",
		"the key of %s is %s",
		table.Shown().Name,
		strings.Join(names, ", "),
	)
}

func eventOf(ctx context.Context, s rowhistory.Step, keys *mask.Keyring) (Event, error) {
	event := Event{
		Seq:  s.Seq,
		Op:   opWords[s.Op],
		Time: time.UnixMicro(s.CommitTime).UTC(),
		TxID: s.TxID,
		LSN:  s.LSN,
		Who:  whoOf(s.Change),
	}
	decrypts := keys.Has(change.Encrypt) && mask.Masks(s.Table)
	if decrypts {
		if err := keys.UnlockTable(ctx, s.Table, change.Encrypt); err != nil {
			return event, err
		}
		s.Old = slices.Clone(s.Old)
		s.New = slices.Clone(s.New)
		for _, row := range []change.Row{s.Old, s.New} {
			if err := keys.Masker().Reveal(s.Table, row); err != nil {
				return event, err
			}
		}
	}
	for i, column := range s.Table.Columns {
		shown := Column{Name: column.Name, Mask: column.Mask}
		if len(s.Old) > 0 {
			shown.Old = Value{s.Old[i]}
		}
		if len(s.New) > 0 {
			shown.New = Value{s.New[i]}
		}
		if decrypts && column.Mask == change.Encrypt {
			shown.Mask = ""
		}
		unsent := column.Unsent && len(s.Old) > 0 && len(s.New) > 0
		if s.Changed(i) && !unsent && max(shown.Old.Presence, shown.New.Presence) != change.Absent {
			event.Columns = append(event.Columns, shown)
		}
	}
	return event, nil
}
