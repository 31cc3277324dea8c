package parquet

import (
	"unsafe"

	pq "github.com/parquet-go/parquet-go"

	"github.com/waltrail/waltrail/internal/change"
)

const (
	stageRows  = 256
	stageBytes = 256 << 10
)

// stage gathers a few rows column by column and hands them to the column writers together.
// Its buffers are reused, so a row costs no allocation.
type stage struct {
	columns [][]pq.Value
	// arena holds the staged bytes, since callers reuse theirs.
	arena []byte
	// pending counts the staged rows, and the elements of their lists.
	pending int
	// size counts the bytes of the values staged since its owner reset it.
	size int64
}

func newStage(schema *pq.Schema) *stage {
	return &stage{columns: make([][]pq.Value, len(schema.Columns()))}
}

func (s *stage) add(column int, value pq.Value, repetition, definition int) {
	s.columns[column] = append(s.columns[column], value.Level(repetition, definition, column))
}

func (s *stage) keep(content []byte) []byte {
	start := len(s.arena)
	s.arena = append(s.arena, content...)
	s.size += int64(len(content))
	return s.arena[start:]
}

func (s *stage) text(content []byte) pq.Value { return pq.ByteArrayValue(s.keep(escape(content))) }

// constant wraps a string without copying it, which is safe because the writers only read it.
func constant(text string) pq.Value {
	return pq.ByteArrayValue(unsafe.Slice(unsafe.StringData(text), len(text)))
}

func (s *stage) null(column int) { s.add(column, pq.Value{}, 0, 0) }

// optionalInt stores 0 as NULL.
func (s *stage) optionalInt(column int, value int64) {
	if value == 0 {
		s.null(column)
		return
	}
	s.add(column, pq.Int64Value(value), 0, 1)
}

// entry adds the index-th entry of the map whose keys are in column.
func (s *stage) entry(column, index int, key string, value change.Value) {
	repetition := min(index, 1)
	s.size += 4
	s.add(column, constant(key), repetition, levelNull)
	if value.Presence == change.Null {
		s.add(column+1, pq.Value{}, repetition, levelNull)
		return
	}
	s.add(column+1, s.text(value.Text), repetition, levelPresent)
}

// endMap stores a map that got no entries as NULL.
func (s *stage) endMap(column, entries int) {
	if entries == 0 {
		s.null(column)
		s.null(column + 1)
	}
}

func (s *stage) rowMap(column int, table *change.Table, row change.Row) {
	entries := 0
	for i, value := range row {
		if value.Presence != change.Absent {
			s.entry(column, entries, table.Columns[i].Name, value)
			entries++
		}
	}
	s.endMap(column, entries)
}

func (s *stage) pairMap(column int, pairs []change.Pair) {
	for i, pair := range pairs {
		s.entry(column, i, pair.Key, change.Text(constant(pair.Value).ByteArray()))
	}
	s.endMap(column, len(pairs))
}

// endRow passes the staged rows on once there are enough.
func (s *stage) endRow(to *fileWriter) error {
	s.size += 32
	if s.pending++; s.pending < stageRows && len(s.arena) < stageBytes {
		return nil
	}
	return s.flush(to)
}

func (s *stage) flush(to *fileWriter) error {
	if s.pending == 0 {
		return nil
	}
	for i, writer := range to.ColumnWriters() {
		if _, err := writer.WriteRowValues(s.columns[i]); err != nil {
			return err
		}
		clear(s.columns[i])
		s.columns[i] = s.columns[i][:0]
	}
	if s.pending, s.arena = 0, s.arena[:0]; cap(s.arena) > 8*stageBytes {
		s.arena = nil
	}
	return nil
}
