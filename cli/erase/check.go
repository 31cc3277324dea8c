package erase

import (
	"context"
	"math"
	"slices"

	"github.com/waltrail/waltrail/functions/forward/checkpoint"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/tables/rowhistory"
	"github.com/waltrail/waltrail/tables/state"
)

// checkAllowed fails if the plan must not be carried out now.
func (s *search) checkAllowed(ctx context.Context, archive store.Store) error {
	if err := s.checkNoCopyPending(); err != nil {
		return err
	}
	if err := s.checkSinksCaughtUp(ctx, archive); err != nil {
		return err
	}
	return s.checkNoLegalHold()
}

// checkNoCopyPending refuses to erase from a table with an unfinished copy, which could bring the rows back from an
// older snapshot.
func (s *search) checkNoCopyPending() error {
	traced := map[int64]bool{}
	for table := range s.traced {
		for _, relative := range rowhistory.RelatedTables(s.view, table) {
			traced[relative] = true
		}
	}

	// The streamer cannot copy a table that comes through Debezium, so that wait might never end.
	copyPending := func(part *state.Part) bool { return part.CopyPending && s.view.Source.Kind != change.Topics }
	for _, table := range state.Plan(s.view.Catalog, state.Cut{Seq: s.view.Head.LastSeq}) {
		if traced[table.ID] && slices.ContainsFunc(table.Parts, copyPending) {
			return problem.Newf("erase once the streamer has finished it; `waltrail status` shows that",
				"a copy of %s is under way, and may hold these rows", table.Name)
		}
	}
	return nil
}

// checkSinksCaughtUp refuses to erase changes that a sink has not had yet. If it never gets a row's delete, it keeps
// the row for good. With Force that is only noted.
func (s *search) checkSinksCaughtUp(ctx context.Context, archive store.Store) error {
	sinks, err := checkpoint.MeasureAll(ctx, archive)
	if err != nil {
		return err
	}
	for _, sink := range sinks {
		hasStarted := sink.Seq > 0
		if !hasStarted || !s.erasesAfter(sink.Seq) {
			continue
		}
		if !s.Force {
			const fix = "let `waltrail forward` catch up, give the sink up with `waltrail forward --remove`, " +
				"or go on with --force"
			return problem.Newf(fix,
				"sink %s has not had the last changes of these rows, and would keep them", sink.Name)
		}
		s.plan.note("sink %s may keep these rows", sink.Name)
	}
	return nil
}

// erasesAfter reports whether the plan has a change with a later seq.
func (s *search) erasesAfter(seq int64) bool {
	for _, table := range s.plan.request.Tables {
		if table.Seqs.Overlaps(seq+1, math.MaxInt64) {
			return true
		}
	}
	return false
}

func (s *search) checkNoLegalHold() error {
	for _, table := range s.plan.Tables {
		if hold := s.holds.Covering(s.lines.Kin(table.ID)...); hold != "" {
			return problem.Newf("release it with `waltrail hold --release "+hold+"` once that is lawful",
				"legal hold %s covers %s", hold, table.Name)
		}
	}
	return nil
}
