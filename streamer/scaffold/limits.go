package scaffold

import (
	"github.com/dustin/go-humanize"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/problem"
)

// GapError is the error of a streamer that has found a gap, and may not record it because of StopAtGap.
func GapError(reason string) error {
	return problem.Newf(
		"find out why; then run once with --on-gap copy, which records the gap and copies every table again",
		"changes may have been lost, because %s", reason)
}

// CheckValueSizes refuses a change that has a value of more than limit bytes.
func CheckValueSizes(limit int64, c *change.Change) error {
	for _, row := range [...]change.Row{c.Before, c.After} {
		for i, value := range row {
			if int64(len(value.Text)) > limit {
				return TooLargeError(limit, c.Table.Name, c.Table.Columns[i].Name, len(value.Text))
			}
		}
	}
	return nil
}

// TooLargeError is the error for a value of more than limit bytes.
func TooLargeError(limit int64, table change.Name, column string, size int) error {
	return problem.Newf(
		"raise --max-value-size, with memory for six times the value, or leave the table out with --exclude",
		"column %s of %s has a value of %s, over the limit of %s",
		column, table, humanize.IBytes(uint64(size)), humanize.IBytes(uint64(limit)))
}
