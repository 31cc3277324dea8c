package parquet

import (
	pq "github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"
)

// largeGroup is the size of a row group's text above which it counts as having large values. A group ends soon after
// groupBytes, so only a large row takes it that far.
const largeGroup = groupBytes + 8<<20

// HasLargeValues implements memory.File.
func (b *Batch) HasLargeValues() bool { return hasLargeValues(b.file) }

// HasLargeValues implements memory.File.
func (h *History) HasLargeValues() bool { return hasLargeValues(h.file) }

// HasLargeValues implements memory.File.
func (t *RowFile) HasLargeValues() bool { return hasLargeValues(t.file) }

func hasLargeValues(file *pq.File) bool {
	for _, group := range file.Metadata().RowGroups {
		var size int64
		for i := range group.Columns {
			if chunk := &group.Columns[i].MetaData; chunk.Type == format.ByteArray {
				size += chunk.TotalUncompressedSize
			}
		}
		if size > largeGroup {
			return true
		}
	}
	return false
}
