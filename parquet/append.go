package parquet

import (
	"unsafe"

	"github.com/waltrail/waltrail/internal/change"
)

// view gives a string's bytes without a copy, which is safe because the writers only read them.
func view(text string) []byte { return unsafe.Slice(unsafe.StringData(text), len(text)) }

func (w *fileWriter) null(column int)                { w.columns[column].skip(0, levelNone) }
func (w *fileWriter) number(column int, value int64) { w.columns[column].addInt64(value) }
func (w *fileWriter) name(column int, text string)   { w.columns[column].addBytes(view(text), 0) }

// optionalNumber stores 0 as NULL.
func (w *fileWriter) optionalNumber(column int, value int64) {
	if value == 0 {
		w.null(column)
	} else {
		w.number(column, value)
	}
}

// entry adds the index-th entry of the map whose keys are in column.
func (w *fileWriter) entry(column, index int, key string, value *change.Value) {
	repetition := byte(min(index, 1))
	w.columns[column].addBytes(view(key), repetition)
	w.size += 4 + int64(len(value.Text))
	if value.Presence == change.Null {
		w.columns[column+1].skip(repetition, levelNull)
	} else {
		w.columns[column+1].addBytes(change.Escape(value.Text), repetition)
	}
}

// endMap stores a map that got no entries as NULL.
func (w *fileWriter) endMap(column, entries int) {
	if entries == 0 {
		w.null(column)
		w.null(column + 1)
	}
}

func (w *fileWriter) rowMap(column int, table *change.Table, row change.Row) {
	entries := 0
	for i := range row {
		if row[i].Presence != change.Absent {
			w.entry(column, entries, table.Columns[i].Name, &row[i])
			entries++
		}
	}
	w.endMap(column, entries)
}

func (w *fileWriter) pairMap(column int, pairs []change.Pair) {
	for i, pair := range pairs {
		w.entry(column, i, pair.Key, new(change.Text(view(pair.Value))))
	}
	w.endMap(column, len(pairs))
}
