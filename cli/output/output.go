// Package output turns the results of verify, status, doctor, diff, history and transactions into text for people.
// cli/commands calls one function for each result. With --json the results are written as they are, without it.
//
// Names and values come from the source, where anyone may have chosen them. They go through printable, so that a
// line break or a terminal's escape code in one cannot forge a line of the output.
package output

import (
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/waltrail/waltrail/internal/safetext"
)

// section collects the rows of a table that has a title.
type section struct {
	title  string
	header []string
	rows   []string
}

func newSection(title string, header ...string) *section {
	return &section{title: title, header: header}
}

func (s *section) addRow(cells ...string) {
	safe := make([]string, len(cells))
	for i, cell := range cells {
		safe[i] = printable(cell)
	}
	s.rows = append(s.rows, strings.Join(safe, "\t"))
}

// String returns an empty line, the title, and then the aligned table, or "none" if it has no rows.
func (s *section) String() string {
	if len(s.rows) == 0 {
		return "\n" + s.title + "\nnone\n"
	}
	return "\n" + s.title + "\n" + alignColumns(s.header, s.rows)
}

// alignColumns lays out a header, and rows whose cells are separated by tabs.
func alignColumns(header, rows []string) string {
	const padding = 2
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, padding, ' ', 0)
	// Writing to a strings.Builder cannot fail.
	_, _ = fmt.Fprintln(table, strings.Join(header, "\t"))
	for _, row := range rows {
		_, _ = fmt.Fprintln(table, row)
	}
	_ = table.Flush()
	return text.String()
}

// printable returns text as it is, or quoted if it has a character that cannot be printed.
func printable(text string) string { return safetext.Quote(text) }

func number(n int64) string { return strconv.FormatInt(n, 10) }

func byteSize(count int64) string { return humanize.Bytes(uint64(count)) }

// timeOr returns a time in UTC, or ifZero for the zero time.
func timeOr(t time.Time, ifZero string) string {
	if t.IsZero() {
		return ifZero
	}
	return timestamp(t)
}

// timestamp returns a time in UTC, or "" for the zero time.
func timestamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Truncate(time.Microsecond).Format(time.RFC3339Nano)
}
