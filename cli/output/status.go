package output

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/waltrail/waltrail/cli/status"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/manifests/lag"
)

// Status returns the verdict, how far each step has got, the archive's tables, and what needs doing.
func Status(s status.Status) string {
	var text strings.Builder
	text.WriteString(s.Verdict + "\n\n")
	if s.Batches == 0 {
		// The archive is empty or unreadable, so there are no figures.
		return text.String() + Findings(s.Findings)
	}
	writeProgress(&text, s)
	writeSlot(&text, s)
	writeTopics(&text, s)
	if s.CopyTotal > 0 {
		percent := 100 * s.CopyDone / s.CopyTotal
		fmt.Fprintf(&text, "copy     %d%%, %s of %s\n", percent, byteSize(s.CopyDone), byteSize(s.CopyTotal))
	}

	text.WriteString(tableSection(s.Tables).String())
	if len(s.Findings) > 0 {
		text.WriteString("\n" + Findings(s.Findings))
	}
	if s.UpgradeSQL != "" {
		text.WriteString("\n" + s.UpgradeSQL)
	}
	return text.String()
}

// writeProgress writes a line each for the streamer, compact, audit and load, and one for each sink.
func writeProgress(text *strings.Builder, s status.Status) {
	fmt.Fprintf(text, "stream   %s; %d batches, %d changes of database %s; the last commit was at %s\n",
		describeLag(s.Lag.Stream), s.Batches, s.Seq, printable(s.Source.Name), timeOr(s.LastCommit, "no time yet"))
	fmt.Fprintf(text, "compact  %s; %d of %d batches\n", describeLag(s.Lag.Compact), s.Compacted, s.Batches)
	fmt.Fprintf(text, "audit    %s; %d of %d manifests\n", describeLag(s.Lag.Audit), s.Sealed, s.Manifests)
	fmt.Fprintf(text, "load     %s\n", describeLag(s.Lag.Load))
	for _, sink := range s.Sinks {
		fmt.Fprintf(text, "forward  %s; sink %s at seq %d, %d dead letters\n",
			describeLag(sink.Lag), sink.Name, sink.Seq, sink.DeadLetters)
	}
}

// writeSlot writes a line about PostgreSQL's replication slot, if there is one.
func writeSlot(text *strings.Builder, s status.Status) {
	slot := s.Slot
	if slot == nil {
		return
	}
	limit := "no limit"
	if slot.SafeBytes != nil {
		limit = byteSize(max(0, *slot.SafeBytes)) + " to its limit"
	}
	if slot.SafeSeconds != nil {
		limit += " (" + duration(*slot.SafeSeconds) + " without a streamer)"
	}
	fmt.Fprintf(text, "slot     %s at %s; holds %s of WAL, %s; catalog_xmin age %d\n",
		slot.State, timestamp(s.SlotTime), byteSize(slot.RetainedBytes), limit, slot.XminAge)
}

// writeTopics writes the counts of a Kafka source, and a line for each database node that feeds it.
func writeTopics(text *strings.Builder, s status.Status) {
	topics := s.Topics
	if topics == nil {
		return
	}
	percentDuplicates := 100 * float64(topics.Duplicates) / float64(max(1, topics.Records))
	fmt.Fprintf(text, "topics   %d records; %d duplicates (%.1f%%), %d unreadable\n",
		topics.Records, topics.Duplicates, percentDuplicates, topics.Unreadable)
	for _, name := range slices.Sorted(maps.Keys(topics.Nodes)) {
		node := topics.Nodes[name]
		silence := time.Since(node.Heard).Seconds()
		fmt.Fprintf(text, "node     %s: %s behind, silent for %s\n",
			printable(name), duration(node.LagSeconds), duration(silence))
	}
}

func tableSection(tables []status.Table) *section {
	s := newSection("TABLES (as of the last compaction)",
		"id", "table", "in the warehouse", "loaded at seq", "inserts", "updates", "deletes", "copied", "state")
	for _, table := range tables {
		condition := "ok"
		if table.Stale != "" {
			condition = "STALE: " + table.Stale
		} else if table.InsertOnly {
			condition = "insert-only"
		}
		if len(table.Inherited) > 0 {
			condition += "; hidden until given a rule, or keep: " + strings.Join(table.Inherited, ", ")
		}
		loaded := "-"
		if table.LoadedSeq > 0 {
			loaded = number(table.LoadedSeq)
		}
		s.addRow(
			number(table.ID),
			table.String(),
			table.Warehouse.String(),
			loaded,
			number(table.Inserts),
			number(table.Updates),
			number(table.Deletes),
			number(table.Copied),
			condition,
		)
	}
	return s
}

// duration writes whole seconds as in 1h2m3s.
func duration(seconds float64) string {
	// An estimate may be too large for a time.Duration.
	const maxSeconds = 1e9
	return (time.Duration(min(seconds, maxSeconds)) * time.Second).String()
}

func describeLag(behind lag.Lag) string {
	switch {
	case behind.Bytes != 0:
		return fmt.Sprintf("%s and %s of WAL behind", duration(behind.Seconds), byteSize(behind.Bytes))
	case behind.Seconds < 1:
		return "up to date"
	}
	return duration(behind.Seconds) + " behind"
}

var severityLabels = map[problem.Severity]string{
	problem.Failure: "FAIL",
	problem.Warning: "WARN",
	problem.Fine:    "ok",
}

// Findings returns a line for each finding of status or doctor, and under it one for its fix.
func Findings(findings []problem.Finding) string {
	var text strings.Builder
	for _, finding := range findings {
		fmt.Fprintf(&text, "%-4s  %s: %s\n", severityLabels[finding.Severity], finding.Check, printable(finding.Detail))
		if finding.Fix != "" {
			fmt.Fprintf(&text, "      next: %s\n", printable(finding.Fix))
		}
	}
	return text.String()
}
