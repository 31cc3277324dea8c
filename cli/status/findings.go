package status

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/health/vitals"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/manifests/lag"
)

// The limits beyond which there is a finding.
const (
	// maxBatchDelay is how late a batch may be. It allows for the upload, and for clocks that differ.
	maxBatchDelay  = time.Minute
	maxStreamLag   = 5 * time.Minute
	maxFunctionLag = 20 * time.Minute
	// The schedule of runs with --once is unknown. The first limit allows for a daily one, the second for a weekly one.
	longPause = 25 * time.Hour
	maxPause  = 8 * 24 * time.Hour
	// maxNodeLag is how far one of Cassandra's nodes may be behind.
	maxNodeLag = 15 * time.Minute
	// maxRetainedWAL is how many bytes the slot may keep on the server.
	maxRetainedWAL = 10 << 30
)

// gapReportedFor is how long a gap stays among the findings.
const gapReportedFor = 7 * 24 * time.Hour

// warn adds a warning. Its check is the name of a section in docs/operations.md, and fix is the next step.
func (s *Status) warn(check, detail, fix string) {
	s.Findings = append(s.Findings, problem.Finding{Check: check, Severity: problem.Warning, Detail: detail, Fix: fix})
}

// fail is like warn, for what keeps changes from being archived or sealed.
func (s *Status) fail(check, detail, fix string) {
	s.Findings = append(s.Findings, problem.Finding{Check: check, Severity: problem.Failure, Detail: detail, Fix: fix})
}

// checkStream looks at the streamer and its slot. last is what the streamer recorded in the newest batch.
func (s *Status) checkStream(last vitals.Summary) {
	var slot vitals.Slot
	if s.Slot != nil {
		slot = *s.Slot
	}
	s.checkStreamerRuns(slot, last)

	pastHalfOfLimit := slot.SafeBytes != nil && *slot.SafeBytes < slot.RetainedBytes
	if slot.RetainedBytes > maxRetainedWAL || pastHalfOfLimit {
		s.warn("WAL held",
			fmt.Sprintf("the slot keeps %s of WAL on the server", humanize.Bytes(uint64(slot.RetainedBytes))),
			"get the streamer going, or end the oldest open transaction, which waltrail doctor --source URL names")
	}
	if last.Uncaptured != "" {
		s.fail("stale table", "some tables are not archived: "+last.Uncaptured, "waltrail doctor --source URL")
	}
	for _, reason := range last.Oversized {
		s.warn("stale table", reason,
			"raise --max-value-size, give the column the rule drop, or remove the value and run: waltrail copy TABLE")
	}
	if s.Requests > 0 {
		s.warn("requests",
			fmt.Sprintf("%d requests for copies are waiting", s.Requests),
			"a running streamer takes them within a minute; or: waltrail stream --once --source URL")
	}
}

// checkStreamerRuns reports a streamer that has stopped or lags. A stopped one's lag is the age of its last batch.
func (s *Status) checkStreamerRuns(slot vitals.Slot, last vitals.Summary) {
	silence := time.Since(s.LastBatch).Round(time.Second)
	batchOverdue := !last.NextBy.IsZero() && time.Since(last.NextBy) > maxBatchDelay

	switch {
	case slot.State == "lost" || slot.State == "missing":
		s.Lag.Stream.Seconds = silence.Seconds()
		s.fail("gap",
			"the replication slot is "+slot.State,
			"waltrail run --source URL --on-gap copy, which records the gap and copies every table again")

	case last.Once:
		s.Lag.Stream.Seconds = silence.Seconds()
		s.checkPause(silence)

	case s.Batches == 1 && s.Seq == 0 && slot.State != "active":
		s.Lag.Stream.Seconds = silence.Seconds()
		s.fail("streamer silent",
			fmt.Sprintf("a streamer began the archive %s ago, and has written nothing since", silence),
			"read the streamer's log, or start it: waltrail run --source URL")

	case slot.State == "inactive" || batchOverdue:
		s.Lag.Stream.Seconds = silence.Seconds()
		consequence := "the source's log expires meanwhile"
		if s.Source.Kind == string(change.Postgres) {
			consequence = "the database keeps its WAL meanwhile"
		}
		const fix = "read the streamer's log, or start it: waltrail run --source URL. " +
			"If the archive is given up: waltrail teardown --source URL"
		s.fail("streamer silent", fmt.Sprintf("no streamer has written for %s, and %s", silence, consequence), fix)

	case s.Lag.Stream.Seconds > maxStreamLag.Seconds():
		s.warn("stream lag",
			fmt.Sprintf("the last batch had changes that were %.0f s old", s.Lag.Stream.Seconds),
			"read the streamer's log for failed uploads; waltrail doctor --source URL")
	}
}

// checkPause looks at the time since the last run with --once. That no streamer runs meanwhile is as it should be.
func (s *Status) checkPause(pause time.Duration) {
	const fix = "check its schedule, and run: waltrail run --once --source URL. " +
		"If the archive is given up: waltrail teardown --source URL"
	detail := fmt.Sprintf("the last run with --once was %s ago", pause)
	if pause > maxPause {
		s.fail("streamer silent", detail, fix)
	} else if pause > longPause {
		s.warn("streamer silent", detail, fix)
	}
}

// checkTopics looks for Kafka records that could not be read, and for Cassandra nodes that are behind.
func (s *Status) checkTopics() {
	if s.Topics == nil {
		return
	}
	if s.Topics.Unreadable > 0 {
		s.warn("unreadable records",
			fmt.Sprintf("%d records were archived raw", s.Topics.Unreadable),
			"waltrail query 'SELECT topic, reason, count(*) FROM waltrail.unreadable GROUP BY ALL'")
	}

	// Silence is measured against the node that was heard last, since an idle cluster sends nothing.
	var lastHeard time.Time
	for _, node := range s.Topics.Nodes {
		if node.Heard.After(lastHeard) {
			lastHeard = node.Heard
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.Topics.Nodes)) {
		node := s.Topics.Nodes[name]
		if lastHeard.Sub(node.Heard) > maxNodeLag || node.LagSeconds > maxNodeLag.Seconds() {
			heard := node.Heard.Format(time.RFC3339)
			s.warn("node behind",
				fmt.Sprintf("node %q was last heard at %s, and was then %.0f s behind", name, heard, node.LagSeconds),
				"check its agent, and how full its cdc_raw is")
		}
	}
}

// checkSealing reports manifests that wait for the signing key, or that have waited so long that verify fails.
func (s *Status) checkSealing(ctx context.Context, archive store.Store) error {
	next := s.Sealed + 1
	if next > s.Manifests {
		return nil
	}
	wantsKey, err := request.KeyAskedFor(ctx, archive, next)
	switch {
	case err != nil:
		return err
	case wantsKey:
		s.fail("audit failed",
			fmt.Sprintf("sealing has stopped at manifest %d for want of the signing key that made the seals", next),
			"put the key back and run: waltrail audit, which also says how to replace a lost key")
	case s.Lag.Audit.Seconds > manifests.MaxUnsealed.Seconds():
		s.fail("audit behind",
			fmt.Sprintf("manifest %d has waited %s for its seal", next, wholeSeconds(s.Lag.Audit.Seconds)),
			"waltrail audit, which catches up or says why it cannot, such as for want of the signing key")
	default:
		s.checkFunction("audit", s.Lag.Audit)
	}
	return nil
}

func (s *Status) checkFunction(name string, behind lag.Lag) {
	if behind.Seconds > maxFunctionLag.Seconds() {
		s.warn(name+" behind",
			fmt.Sprintf("its oldest work has waited for %s", wholeSeconds(behind.Seconds)),
			"waltrail "+name+", which catches up or says why it cannot")
	}
}

// checkTables reports the tables that are stale or insert-only.
func (s *Status) checkTables() {
	var stale, insertOnly []string
	for _, table := range s.Tables {
		if table.Stale != "" {
			stale = append(stale, fmt.Sprintf("%s (%s)", table.Name, table.Stale))
		} else if table.InsertOnly {
			insertOnly = append(insertOnly, table.Name.String())
		}
	}

	switch {
	case len(stale) > 0 && s.CopyTotal > 0:
		s.warn("stale table", "being copied: "+shortList(stale), "wait for the copy, then: waltrail status")
	case len(stale) > 0 && s.Source.Kind == change.Topics:
		s.warn("stale table", "waiting for a snapshot: "+shortList(stale), change.SnapshotAdvice)
	case len(stale) > 0:
		s.warn("stale table",
			"waiting for a copy: "+shortList(stale),
			"waltrail run --once --source URL; if a streamer is running, its log says what keeps the copy from ending")
	}
	if len(insertOnly) > 0 {
		s.warn("insert-only table",
			"updates and deletes are not archived for "+shortList(insertOnly),
			"to archive them, run the streamer without insert_only in --tables")
	}
}

// checkGaps reports the newest gap, if it is recent.
func (s *Status) checkGaps(events []manifests.MarkerRecord) {
	for _, event := range slices.Backward(events) {
		if !event.Is(change.Gap) || time.Since(event.Time) >= gapReportedFor {
			continue
		}
		from := event.SinceTime.Format(time.RFC3339Nano)
		to := event.Time.Format(time.RFC3339Nano)
		fix := "waltrail verify --report - lists every gap"
		if s.Source.Kind != change.Topics {
			fix += "; waltrail diff --source URL checks the copies"
		}
		detail := fmt.Sprintf("changes from %s to %s are not in the archive, because %s", from, to, event.Stale)
		s.warn("gap", detail, fix)
		return
	}
}

func (s *Status) checkSinks() {
	for _, sink := range s.Sinks {
		if sink.Seconds > maxFunctionLag.Seconds() {
			fix := "waltrail forward, which catches up or says why it cannot; " +
				"for a sink that is given up: waltrail forward --remove --sink " + sink.Name
			detail := fmt.Sprintf("sink %s has waited for %s", sink.Name, wholeSeconds(sink.Seconds))
			s.warn("forward behind", detail, fix)
		}
		if sink.DeadLetters > 0 {
			s.warn("rejected events",
				fmt.Sprintf("sink %s has dead letters", sink.Name),
				"waltrail dead-letters --sink "+sink.Name)
		}
	}
}

// checkErasures reports each requested erasure whose last stage is not sealed.
func (s *Status) checkErasures(ctx context.Context, archive store.Store, catalog *manifests.Catalog) error {
	ids, err := request.Erasures(ctx, archive)
	if err != nil {
		return err
	}
	for _, id := range ids {
		erasure := catalog.Erasure(id)
		isSealed := erasure != nil && erasure.Finished != 0 && erasure.Finished <= s.Sealed
		if !isSealed {
			s.warn("erasure",
				fmt.Sprintf("erasure %s is not finished", id),
				"waltrail erase --resume, which finishes it or says what it waits for")
		}
	}
	return nil
}

func wholeSeconds(seconds float64) time.Duration { return time.Duration(seconds) * time.Second }

// shortList joins the first few names, and counts the rest.
func shortList(names []string) string {
	const shown = 3
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}
