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

const (
	// overdue allows for an upload, and for clocks that differ.
	overdue     = time.Minute
	streamLimit = 5 * time.Minute
	stepLimit   = 20 * time.Minute
	heldLimit   = 10 << 30
	gapNews     = 7 * 24 * time.Hour
)

const startStreamer = "read the streamer's log, or start it: waltrail run --source URL. If the archive is given up: waltrail teardown --source URL"

// find adds a finding. Its check is the name of a section in docs/operations.md.
func (s *Status) find(check string, severity problem.Severity, fix, format string, args ...any) {
	s.Findings = append(
		s.Findings,
		problem.Finding{Check: check, Severity: severity, Detail: fmt.Sprintf(format, args...), Fix: fix},
	)
}

func (s *Status) judgeStream(ctx context.Context, last vitals.Summary, ask func(context.Context) (vitals.Slot, error)) {
	s.Slot = last.Slot
	s.Lag.Stream.Seconds = last.LagSeconds
	if s.Slot != nil {
		s.SlotTime = s.LastBatch
	}
	if ask != nil {
		if slot, err := ask(ctx); err != nil {
			s.Findings = append(s.Findings, problem.Found("stream lag", err, "waltrail doctor --source URL"))
		} else {
			// One reading shows no rate, but the streamer has seen one.
			if was := last.Slot; was != nil && was.SafeSeconds != nil && *was.SafeBytes > 0 && slot.SafeBytes != nil {
				slot.SafeSeconds = new(*was.SafeSeconds * float64(max(0, *slot.SafeBytes)) / float64(*was.SafeBytes))
			}
			s.Slot = &slot
			s.SlotTime = time.Now().UTC()
		}
	}
	var slot vitals.Slot
	if s.Slot != nil {
		slot = *s.Slot
		s.Lag.Stream.Bytes = s.Slot.LagBytes
	}
	silence := time.Since(s.LastBatch).Round(time.Second)
	switch {
	case slot.State == "lost" || slot.State == "missing":
		s.Lag.Stream.Seconds = silence.Seconds()
		s.find(
			"gap",
			problem.Failure,
			"waltrail run --source URL --on-gap copy, which records the gap and copies every table again",
			"the replication slot is %s",
			slot.State,
		)
	case slot.State == "inactive", !last.NextBy.IsZero() && time.Since(last.NextBy) > overdue:
		s.Lag.Stream.Seconds = silence.Seconds()
		s.find(
			"streamer silent",
			problem.Failure,
			startStreamer,
			"no streamer has written for %s, and %s",
			silence,
			map[bool]string{true: "the database keeps its WAL meanwhile", false: "the source's log expires meanwhile"}[s.Source.Kind == string(change.Postgres)],
		)
	case s.Lag.Stream.Seconds > streamLimit.Seconds():
		s.find(
			"stream lag",
			problem.Warning,
			"read the streamer's log for failed uploads; waltrail doctor --source URL",
			"the last batch had changes that were %.0f s old",
			s.Lag.Stream.Seconds,
		)
	}
	if slot.HeldBytes > heldLimit || slot.SafeBytes != nil && *slot.SafeBytes < slot.HeldBytes {
		s.find(
			"WAL held",
			problem.Warning,
			"get the streamer going, or end the oldest open transaction, which waltrail doctor --source URL names",
			"the slot keeps %s of WAL on the server",
			humanize.Bytes(uint64(slot.HeldBytes)),
		)
	}
	if last.Uncaptured != "" {
		s.find(
			"stale table",
			problem.Failure,
			"waltrail doctor --source URL",
			"some tables are not archived: %s",
			last.Uncaptured,
		)
	}
	if s.Requests > 0 {
		s.find(
			"requests",
			problem.Warning,
			"a running streamer takes them within a minute; or: waltrail stream --once --source URL",
			"%d requests for copies are waiting",
			s.Requests,
		)
	}
}

func (s *Status) judgeSteps(events []manifests.Event) {
	for _, step := range []struct {
		name string
		lag.Lag
	}{{"compact", s.Lag.Compact}, {"audit", s.Lag.Audit}, {"load", s.Lag.Load}} {
		if step.Seconds > stepLimit.Seconds() {
			s.find(
				step.name+" behind",
				problem.Warning,
				"waltrail "+step.name+", which catches up or says why it cannot",
				"its oldest work has waited for %s",
				time.Duration(step.Seconds)*time.Second,
			)
		}
	}
	var stale, insertOnly []string
	for _, table := range s.Tables {
		if table.Stale != "" {
			stale = append(stale, fmt.Sprintf("%s (%s)", table.Name, table.Stale))
		} else if table.InsertOnly {
			insertOnly = append(insertOnly, table.String())
		}
	}
	switch {
	case len(stale) > 0 && s.CopyTotal > 0:
		s.find(
			"stale table",
			problem.Warning,
			"wait for the copy, then: waltrail status",
			"being copied: %s",
			some(stale),
		)
	case len(stale) > 0:
		s.find(
			"stale table",
			problem.Warning,
			"waltrail run --once --source URL; if a streamer is running, its log says what keeps the copy from ending",
			"waiting for a copy: %s",
			some(stale),
		)
	}
	if len(insertOnly) > 0 {
		s.find(
			"insert-only table",
			problem.Warning,
			"waltrail doctor --source URL prints the statement for each",
			"updates and deletes are not archived for %s",
			some(insertOnly),
		)
	}
	for _, e := range slices.Backward(events) {
		if e.Is(change.Gap) && time.Since(e.Time) < gapNews {
			s.find(
				"gap",
				problem.Warning,
				"waltrail verify --report - lists every gap; waltrail diff --source URL checks the copies",
				"changes from %s to %s are not in the archive, because %s",
				e.SinceTime.Format(time.RFC3339),
				e.Time.Format(time.RFC3339),
				e.Stale,
			)
			break
		}
	}
}

func (s *Status) judgeSinks() {
	for _, sink := range s.Sinks {
		if sink.Seconds > stepLimit.Seconds() {
			s.find(
				"forward behind",
				problem.Warning,
				"waltrail forward, which catches up or says why it cannot; for a sink that is given up: waltrail forward --remove --sink "+sink.Name,
				"sink %s has waited for %s",
				sink.Name,
				time.Duration(sink.Seconds)*time.Second,
			)
		}
		if sink.DeadLetters > 0 {
			s.find(
				"rejected events",
				problem.Warning,
				"waltrail dead-letters --sink "+sink.Name,
				"sink %s has dead letters",
				sink.Name,
			)
		}
	}
}

func some(names []string) string {
	if len(names) > 3 {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:3], ", "), len(names)-3)
	}
	return strings.Join(names, ", ")
}

func (s *Status) judgeErasures(ctx context.Context, archive store.Store, catalog *manifests.Catalog) error {
	ids, err := request.Erasures(ctx, archive)
	for _, id := range ids {
		if e := catalog.Erasure(id); e == nil || e.Finished == 0 || e.Finished > s.Sealed {
			s.find(
				"erasure",
				problem.Warning,
				"waltrail erase --resume, which finishes it or says what it waits for",
				"erasure %s is not finished",
				id,
			)
		}
	}
	return err
}

// nodeLimit is how far one of Cassandra's nodes may be behind the newest.
const nodeLimit = 15 * time.Minute

func (s *Status) judgeTopics(topics *vitals.Topics) {
	s.Topics = topics
	if topics == nil {
		return
	}
	if topics.Unreadable > 0 {
		s.find(
			"unreadable records",
			problem.Warning,
			"waltrail query 'SELECT topic, reason, count(*) FROM waltrail.unreadable GROUP BY ALL'",
			"%d records were archived raw",
			topics.Unreadable,
		)
	}
	var newest time.Time
	for _, node := range topics.Nodes {
		if node.Heard.After(newest) {
			newest = node.Heard
		}
	}
	for _, name := range slices.Sorted(maps.Keys(topics.Nodes)) {
		if node := topics.Nodes[name]; newest.Sub(node.Heard) > nodeLimit || node.LagSeconds > nodeLimit.Seconds() {
			s.find(
				"node behind",
				problem.Warning,
				"check its agent, and how full its cdc_raw is",
				"node %q was last heard at %s, and was then %.0f s behind",
				name,
				node.Heard.Format(time.RFC3339),
				node.LagSeconds,
			)
		}
	}
}
