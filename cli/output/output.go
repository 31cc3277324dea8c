// Package output writes what verify saw as text for people.
package output

import (
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"

	"github.com/waltrail/waltrail/internal/filter/moment"
	"github.com/waltrail/waltrail/manifests"
)

// Summary has the findings, what is left open, and the verdict.
func Summary(r *manifests.Report) string {
	var text strings.Builder
	for _, f := range r.Findings {
		fmt.Fprintf(&text, "%s %s: %s\n", strings.ToUpper(string(f.Problem)), plain(f.Object), plain(f.Detail))
	}
	for _, key := range r.Unlisted {
		fmt.Fprintf(&text, "not checked: %s, whose manifest is not written yet or not readable\n", key)
	}
	for _, open := range r.Unproved {
		fmt.Fprintf(&text, "not proved: %s\n", open)
	}
	verdict := "OK"
	if !r.OK {
		verdict = fmt.Sprintf("FAILED (findings: %d)", len(r.Findings))
	}
	fmt.Fprintf(
		&text,
		"%s: %d manifests, %d seals, %d data files (%s)\n",
		verdict,
		r.Manifests,
		r.Sealed,
		r.Objects,
		humanize.Bytes(uint64(r.Bytes)),
	)
	return text.String()
}

// Document is the whole report, for an auditor.
func Document(r *manifests.Report) string {
	var text strings.Builder
	fmt.Fprintf(
		&text,
		"waltrail verification report\n\nArchive:  %s at %s\nSource:   %s database %s (%s)\nPeriod:   %s to %s\nChecked:  %s\n\nRESULT\n%s",
		plain(
			r.Archive,
		),
		plain(r.Location),
		plain(r.Source.Kind),
		plain(r.Source.Name),
		plain(r.Source.ID),
		when(r.Since, "the start"),
		when(r.Until, "the end"),
		when(r.Time, ""),
		Summary(r),
	)

	section(&text, "TABLES COVERED", "table\tchanges\tnote", r.Tables, func(t manifests.TableCoverage) []string {
		note := t.Gone
		if t.InsertOnly {
			note = strings.TrimSpace(note + " insert-only at times: updates and deletes were not captured then")
		}
		return []string{t.Name.String(), number(t.Changes), note}
	})
	section(
		&text,
		"LSN CONTINUITY (in each line, every batch starts where the one before ended)",
		"epoch\tbatches\tLSN\tseq",
		r.Epochs,
		func(e manifests.Epoch) []string {
			return []string{
				number(e.Epoch),
				span(e.FirstBatch, e.LastBatch),
				moment.FormatLSN(e.StartLSN) + " to " + moment.FormatLSN(e.EndLSN),
				span(e.FirstSeq, e.LastSeq),
			}
		},
	)
	section(&text, "GAPS", "from\tto\tLSN\tcause", r.Gaps, func(e manifests.Event) []string {
		return []string{
			when(e.SinceTime, "?"),
			when(e.Time, ""),
			moment.FormatLSN(e.SinceLSN) + " to " + moment.FormatLSN(e.LSN),
			e.Stale,
		}
	})
	section(&text, "HANDOVERS", "time\tLSN\twhat was proved", r.Handovers, func(e manifests.Event) []string {
		return []string{when(e.Time, ""), moment.FormatLSN(e.SinceLSN) + " to " + moment.FormatLSN(e.LSN), e.What}
	})
	section(
		&text,
		"SCHEMA CHANGES",
		"time\ttable\tchange\tcopied again because\tstatement",
		r.SchemaChanges,
		func(c manifests.SchemaChange) []string {
			return []string{when(c.Time, ""), c.Table.String(), c.What, c.Stale, c.DDL}
		},
	)
	section(
		&text,
		"EXPIRIES (history keeps every change of these)",
		"time\tmanifest\tbatches up to\tmerged files",
		r.Expiries,
		func(e manifests.Expiry) []string {
			return []string{when(e.Time, ""), number(e.Manifest), number(max(0, e.Floor-1)), strconv.Itoa(e.Files)}
		},
	)
	section(
		&text,
		"ERASURES (the changes are gone)",
		"id\tmanifests\ttables\trows\tchanges\tfinished",
		r.Erasures,
		func(e manifests.Erasure) []string {
			var rows, changes int64
			for _, table := range e.Tables {
				rows += table.Rows
				changes += table.Changes
			}
			return []string{
				e.ID,
				span(e.Begun, max(e.Begun, e.Removed, e.Finished)),
				strconv.Itoa(len(e.Tables)),
				number(rows),
				number(changes),
				strconv.FormatBool(e.Finished != 0),
			}
		},
	)
	section(
		&text,
		"RETENTION (the changes are gone)",
		"table\tbefore",
		r.Expired,
		func(e manifests.Expired) []string { return []string{e.Name.String(), when(e.Before, "")} },
	)
	section(&text, "SIGNING KEYS", "since\tmanifests\tkey\tpinned", r.Keys, func(k manifests.KeyUse) []string {
		return []string{
			when(k.FirstTime, ""),
			span(k.FirstManifest, k.LastManifest),
			k.Fingerprint,
			strconv.FormatBool(k.Pinned),
		}
	})
	return text.String()
}

func section[T any](text *strings.Builder, title, header string, rows []T, cells func(T) []string) {
	fmt.Fprintf(text, "\n%s\n", title)
	if len(rows) == 0 {
		text.WriteString("none\n")
		return
	}
	table := tabwriter.NewWriter(text, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, header)
	for _, row := range rows {
		line := cells(row)
		for i := range line {
			line[i] = plain(line[i])
		}
		_, _ = fmt.Fprintln(table, strings.Join(line, "\t"))
	}
	_ = table.Flush()
}

// plain quotes text that could otherwise pass for a line of the report.
func plain(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}

func number(n int64) string { return strconv.FormatInt(n, 10) }

func span(first, last int64) string { return number(first) + " to " + number(last) }

func when(t time.Time, zero string) string {
	if t.IsZero() {
		return zero
	}
	return t.UTC().Format(time.RFC3339)
}
