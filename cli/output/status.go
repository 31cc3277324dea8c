package output

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/waltrail/waltrail/cli/status"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/manifests/lag"
)

func size(bytes int64) string { return humanize.Bytes(uint64(bytes)) }

func duration(seconds float64) string {
	return (time.Duration(min(seconds, 1e9)) * time.Second).String()
}

func behind(l lag.Lag) string {
	if l.Seconds < 1 && l.Bytes == 0 {
		return "up to date"
	}
	if l.Bytes == 0 {
		return duration(l.Seconds) + " behind"
	}
	return fmt.Sprintf("%s and %s of WAL behind", duration(l.Seconds), size(l.Bytes))
}

// Status is an archive's steps and tables, and what to do about them.
func Status(s status.Status) string {
	var text strings.Builder
	fmt.Fprintf(&text, "stream   %s; %d batches, %d changes of database %s; the last commit was at %s\n",
		behind(s.Lag.Stream), s.Batches, s.Seq, plain(s.Source.Name), when(s.LastCommit, "no time yet"))
	fmt.Fprintf(&text, "compact  %s; %d of %d batches\naudit    %s; %d of %d manifests\nload     %s\n",
		behind(s.Lag.Compact), s.Compacted, s.Batches, behind(s.Lag.Audit), s.Sealed, s.Manifests, behind(s.Lag.Load))
	for _, sink := range s.Sinks {
		fmt.Fprintf(
			&text,
			"forward  %s; sink %s at seq %d, %d dead letters\n",
			behind(sink.Lag),
			sink.Name,
			sink.Seq,
			sink.DeadLetters,
		)
	}
	if slot := s.Slot; slot != nil {
		limit := "no limit"
		if slot.SafeBytes != nil {
			limit = size(max(0, *slot.SafeBytes)) + " to its limit"
		}
		if slot.SafeSeconds != nil {
			limit += " (" + duration(*slot.SafeSeconds) + " without a streamer)"
		}
		fmt.Fprintf(
			&text,
			"slot     %s at %s; holds %s of WAL, %s; catalog_xmin age %d\n",
			slot.State,
			when(s.SlotTime, ""),
			size(slot.HeldBytes),
			limit,
			slot.XminAge,
		)
	}
	if t := s.Topics; t != nil {
		fmt.Fprintf(
			&text,
			"topics   %d records; %d duplicates (%.1f%%), %d unreadable\n",
			t.Records,
			t.Duplicates,
			100*float64(t.Duplicates)/float64(max(1, t.Records)),
			t.Unreadable,
		)
		for _, name := range slices.Sorted(maps.Keys(t.Nodes)) {
			fmt.Fprintf(
				&text,
				"node     %s: %s behind, silent for %s\n",
				plain(name),
				duration(t.Nodes[name].LagSeconds),
				duration(time.Since(t.Nodes[name].Heard).Seconds()),
			)
		}
	}
	if s.CopyTotal > 0 {
		fmt.Fprintf(&text, "copy     %d%%, %s of %s\n", 100*s.CopyDone/s.CopyTotal, size(s.CopyDone), size(s.CopyTotal))
	}
	section(
		&text,
		"TABLES (as of the last compaction)",
		"id\ttable\tin the warehouse\tloaded at seq\tinserts\tupdates\tdeletes\tcopied\tstate",
		s.Tables,
		func(t status.Table) []string {
			state := "ok"
			loaded := "-"
			if t.Stale != "" {
				state = "STALE: " + t.Stale
			} else if t.InsertOnly {
				state = "insert-only"
			}
			if t.LoadedSeq > 0 {
				loaded = number(t.LoadedSeq)
			}
			return []string{
				number(t.ID),
				t.String(),
				t.Warehouse.String(),
				loaded,
				number(t.Inserts),
				number(t.Updates),
				number(t.Deletes),
				number(t.Copied),
				state,
			}
		},
	)
	if len(s.Findings) > 0 {
		text.WriteString("\n" + Findings(s.Findings))
	}
	return text.String()
}

// Findings has a line for each, and another for its fix.
func Findings(findings []problem.Finding) string {
	var text strings.Builder
	for _, f := range findings {
		label := map[problem.Severity]string{problem.Failure: "FAIL", problem.Warning: "WARN", problem.Fine: "ok"}[f.Severity]
		fmt.Fprintf(&text, "%-4s  %s: %s\n", label, f.Check, plain(f.Detail))
		if f.Fix != "" {
			fmt.Fprintf(&text, "      next: %s\n", plain(f.Fix))
		}
	}
	return text.String()
}
