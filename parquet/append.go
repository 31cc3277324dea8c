package parquet

import (
	"unsafe"

	"github.com/waltrail/waltrail/internal/change"
)

// The methods in this file each add one column of the current row. Those for maps take the leaf of the map's keys,
// and its values are in the next leaf.

// bytesOf returns a string's bytes without copying them. That is safe because the writers only read them.
func bytesOf(text string) []byte { return unsafe.Slice(unsafe.StringData(text), len(text)) }

func (w *fileWriter) addNull(leaf int)                { w.columns[leaf].addLevels(0, levelNone) }
func (w *fileWriter) addInt(leaf int, value int64)    { w.columns[leaf].addInt64(value) }
func (w *fileWriter) addString(leaf int, text string) { w.columns[leaf].addBytes(bytesOf(text), 0) }

// addOptionalInt stores 0 as NULL.
func (w *fileWriter) addOptionalInt(leaf int, value int64) {
	if value == 0 {
		w.addNull(leaf)
	} else {
		w.addInt(leaf, value)
	}
}

// addMapEntry adds the index-th entry of a map. The caller ends the map with endMap.
func (w *fileWriter) addMapEntry(leaf, index int, key string, value *change.Value) {
	repetition := repetitionOf(index)
	w.columns[leaf].addBytes(bytesOf(key), repetition)
	w.size += 4 + int64(len(value.Text))
	column := &w.columns[leaf+1]
	switch {
	case value.Presence == change.Null:
		column.addLevels(repetition, levelNull)
	case len(column.borrowed) > 0, len(column.plain.data)+len(value.Text) > largePage:
		// The row has made the page large, so endRow will end it.
		column.borrow(change.Escape(value.Text), repetition)
		w.borrowed = true
	default:
		column.addBytes(change.Escape(value.Text), repetition)
	}
}

// endMap ends a map with this many entries. One with none is stored as NULL.
func (w *fileWriter) endMap(leaf, entries int) {
	if entries == 0 {
		w.addNull(leaf)
		w.addNull(leaf + 1)
	}
}

// addRowMap adds a row as a map from column names to text. Absent values get no entry.
func (w *fileWriter) addRowMap(leaf int, table *change.Table, row change.Row) {
	entries := 0
	for i := range row {
		if row[i].Presence != change.Absent {
			w.addMapEntry(leaf, entries, table.Columns[i].Name, &row[i])
			entries++
		}
	}
	w.endMap(leaf, entries)
}

func (w *fileWriter) addPairMap(leaf int, pairs []change.Pair) {
	for i, pair := range pairs {
		value := change.Text(bytesOf(pair.Value))
		w.addMapEntry(leaf, i, pair.Key, &value)
	}
	w.endMap(leaf, len(pairs))
}
