package scaffold

import (
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/streamer"
)

// GapError is the error of a streamer that has found a gap, and may not record it because of StopAtGap.
func GapError(reason string) error {
	return problem.Newf(
		"find out why; then run once with --on-gap copy, which records the gap and copies every table again",
		"changes may have been lost, because %s", reason)
}

// MaxPrefixSize is the longest prefix of a message, in bytes.
const MaxPrefixSize = 2048

// MessageDetails returns what is archived of a message whose content has so many bytes. If that is more than limit,
// or the prefix is too long, an error stands in place of the content.
func MessageDetails(prefix, content []byte, size int, limit int64) []change.Pair {
	details := []change.Pair{{Key: "prefix", Value: string(prefix[:min(len(prefix), MaxPrefixSize)])}}
	var excess string
	switch {
	case len(prefix) > MaxPrefixSize:
		excess = fmt.Sprintf("the message's prefix is over the limit of %d bytes", MaxPrefixSize)
	case int64(size) > limit:
		excess = fmt.Sprintf("the message has %d bytes, over the limit of %d", size, limit)
	default:
		return append(details, change.Pair{Key: "content", Value: string(content)})
	}
	return append(details, change.Pair{Key: change.ContextErrorKey, Value: excess})
}

// Sizes adds up the values of a change or a row, to hold them against the limit. Its zero value is ready for use.
type Sizes struct {
	total int64
	// largest is the size of the largest value, which is in column.
	largest int64
	column  string
	// incomplete means that some value was not read.
	incomplete bool
}

// Add counts a value.
func (s *Sizes) Add(column string, size int) {
	s.total += int64(size)
	if int64(size) > s.largest {
		s.largest = int64(size)
		s.column = column
	}
}

// AddSkipped counts a value that there was no room to read. The change is then too large in any case.
func (s *Sizes) AddSkipped(column string, size int) {
	s.Add(column, size)
	s.incomplete = true
}

// AddChange counts the values of a change's old and new row.
func (s *Sizes) AddChange(c *change.Change) {
	for _, row := range [...]change.Row{c.Before, c.After} {
		for i, value := range row {
			s.Add(c.Table.Columns[i].Name, len(value.Text))
		}
	}
}

// Check returns nil if no value is over limit, and all together fit into one change.
func (s *Sizes) Check(table change.Name, limit int64) *TooLargeError {
	// Dividing avoids an overflow with a huge limit.
	fitTogether := (s.total-1)/streamer.ValuesPerChange < limit
	if s.largest <= limit && fitTogether && !s.incomplete {
		return nil
	}
	return &TooLargeError{table: table, column: s.column, size: s.largest, limit: limit}
}

// TooLargeError says which value is over the limit, or is the largest of a change that is. It never quotes the value.
type TooLargeError struct {
	table       change.Name
	column      string
	size, limit int64
}

func (e *TooLargeError) Error() string {
	limit := humanize.IBytes(uint64(e.limit))
	excess := "over the limit of " + limit
	if e.size <= e.limit {
		excess = fmt.Sprintf("in a change whose values together are over %d times the limit of %s",
			streamer.ValuesPerChange, limit)
	}
	return fmt.Sprintf("column %s of %s has a value of %s, %s",
		e.column, e.table, humanize.IBytes(uint64(e.size)), excess)
}

// Problem adds the next step.
func (e *TooLargeError) Problem() error {
	const fix = "remove the value, give the column the rule drop, " +
		"or raise --max-value-size, with memory for 16 times the limit"
	return problem.New(fix, e)
}

// Marker returns the marker that stands in the archive in place of the change.
func (e *TooLargeError) Marker() change.Marker {
	return change.Marker{What: "skip a change that is too large", Stale: e.Error()}
}

// CheckChange returns why a change is too large, or nil.
func CheckChange(c *change.Change, limit int64) *TooLargeError {
	var sizes Sizes
	sizes.AddChange(c)
	return sizes.Check(c.Table.Name, limit)
}
