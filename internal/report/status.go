package report

import (
	"fmt"
	"strings"

	"github.com/waltrail/waltrail/internal/status"
)

// Status is an archive's steps and tables.
func Status(s status.Status) string {
	var text strings.Builder
	fmt.Fprintf(&text, "stream   %d batches, %d changes of database %s; the last commit was at %s\ncompact  %d of %d batches\naudit    %d of %d manifests\n",
		s.Batches, s.Seq, plain(s.Source.Name), when(s.LastCommit, "no time yet"), s.Compacted, s.Batches, s.Sealed, s.Manifests)
	section(&text, "TABLES (as of the last compaction)", "table\tin the warehouse\tloaded at seq\tstate", s.Tables, func(t status.Table) []string {
		state, loaded := "ok", "-"
		if t.Stale != "" {
			state = "STALE: " + t.Stale
		} else if t.InsertOnly {
			state = "insert-only"
		}
		if t.LoadedSeq > 0 {
			loaded = number(t.LoadedSeq)
		}
		return []string{t.String(), t.Warehouse.String(), loaded, state}
	})
	return text.String()
}
