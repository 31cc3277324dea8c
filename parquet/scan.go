package parquet

import (
	"errors"
	"fmt"
	"math"

	pq "github.com/parquet-go/parquet-go"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/store"
)

// guard turns the library's panics on malformed files into errors.
func guard(action func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("malformed Parquet: %v", cause)
		}
	}()
	return action()
}

// openFile opens a file of this format version, and returns the description that its footer has under key.
func openFile(body store.Body, key string) (file *pq.File, description string, err error) {
	err = guard(func() error {
		file, err = pq.OpenFile(body, body.Size(), pq.SkipPageIndex(true), pq.SkipBloomFilters(true))
		return err
	})
	if err != nil {
		return nil, "", err
	}
	var version int
	text, _ := file.Lookup(formatKey)
	_, _ = fmt.Sscan(text, &version)
	if err := store.CheckFormat(version); err != nil {
		return nil, "", err
	}
	description, found := file.Lookup(key)
	if !found {
		return nil, "", fmt.Errorf("the footer has no %s", key)
	}
	return file, description, nil
}

// record is the current row of a scan, by column index.
type record []cursor

func (r record) value(column int) pq.Value { return r[column].row[0] }

// entries calls visit for each entry of the map whose keys are in column.
func (r record) entries(column int, visit func(key []byte, value change.Value) error) error {
	keys := r[column].row
	values := r[column+1].row
	if len(keys) != len(values) {
		return errors.New("a map's keys and values differ in number")
	}
	if keys[0].DefinitionLevel() < levelNull {
		return nil
	}
	for i, key := range keys {
		value := change.Value{Presence: change.Null}
		if !values[i].IsNull() {
			text, err := change.Unescape(values[i].ByteArray())
			if err != nil {
				return err
			}
			value = change.Text(text)
		}
		if err := visit(key.ByteArray(), value); err != nil {
			return err
		}
	}
	return nil
}

func (r record) pairs(column int, into []change.Pair) ([]change.Pair, error) {
	into = into[:0]
	err := r.entries(column, func(key []byte, value change.Value) error {
		into = append(into, change.Pair{Key: string(key), Value: string(value.Text)})
		return nil
	})
	return into, err
}

// rowImage reads a map from column names to values. The names come in the table's order.
func (r record) rowImage(column int, table *change.Table, into change.Row) (change.Row, error) {
	if r.value(column).DefinitionLevel() < levelNull {
		return into[:0], nil
	}
	into = into.Blank(len(table.Columns))
	next := 0
	err := r.entries(column, func(key []byte, value change.Value) error {
		for ; next < len(into); next++ {
			if table.Columns[next].Name == string(key) {
				into[next] = value
				next++
				return nil
			}
		}
		return fmt.Errorf("a row of %s has a column that its description lacks", table.Name)
	})
	return into, err
}

// scan decodes each row of the file and then visits it. It tells the file's faults, which it passes
// through damaged, from the visitor's errors.
func scan(file *pq.File, decode func(record) error, visit func() error, damaged func(error) error) error {
	leaves := make([]int, len(file.Schema().Columns()))
	for i := range leaves {
		leaves[i] = i
	}
	for group := range file.RowGroups() {
		if err := scanGroup(file, group, leaves, decode, visit, damaged); err != nil {
			return err
		}
	}
	return nil
}

// scanGroup is scan for some leaves of one row group. The record has those leaves, in that order, and a gap for noLeaf.
func scanGroup(
	file *pq.File,
	group int,
	leaves []int,
	decode func(record) error,
	visit func() error,
	damaged func(error) error,
) error {
	row := make(record, len(leaves))
	chunks := file.RowGroups()[group].ColumnChunks()
	for i, leaf := range leaves {
		if leaf == noLeaf {
			row[i].nulls = math.MaxInt
			continue
		}
		row[i] = newCursor(chunks[leaf])
		defer row[i].pages.Close()
		defer row[i].release()
	}
	next := func() error {
		for i := range row {
			if c := &row[i]; c.nulls > 0 {
				c.nulls--
			} else if err := c.advance(); err != nil {
				return err
			}
		}
		return decode(row)
	}
	for range file.RowGroups()[group].NumRows() {
		if err := guard(next); err != nil {
			return damaged(err)
		}
		if err := visit(); err != nil {
			return err
		}
	}
	return nil
}
