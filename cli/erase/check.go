package erase

import (
	"context"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/request/legalhold"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/tables/rowhistory"
	"github.com/waltrail/waltrail/tables/state"
)

// check refuses an erasure that is forbidden, or that a copy from an older snapshot would undo.
func (s *search) check(ctx context.Context, archive store.Store) error {
	traced := map[int64]bool{}
	for table := range s.found {
		for _, relative := range rowhistory.Family(s.view, table) {
			traced[relative] = true
		}
	}
	for _, table := range state.Plan(s.view.Catalog, state.Cut{Seq: s.view.Head.LastSeq}) {
		if traced[table.ID] &&
			slices.ContainsFunc(
				table.Parts,
				func(p *state.Part) bool { return p.Owed && p.Dialect != change.Debezium },
			) {
			return problem.Newf(
				"erase once the streamer has finished it; `waltrail status` shows that",
				"a copy of %s is under way, and may hold these rows",
				table.Name,
			)
		}
	}
	if err := s.checkSinks(ctx, archive); err != nil {
		return err
	}
	holds, err := legalhold.List(ctx, archive)
	for _, table := range s.plan.Tables {
		if hold := holds.On(table.ID); hold != "" {
			return problem.Newf(
				"release it with `waltrail hold --release "+hold+"` once that is lawful",
				"legal hold %s covers %s",
				hold,
				table.Name,
			)
		}
	}
	return err
}
