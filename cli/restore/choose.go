package restore

import (
	"errors"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/tables/history"
	"github.com/waltrail/waltrail/tables/state"
)

// errStale is in the error about a table that is stale. Follow waits for the table's copy when it sees it.
var errStale = errors.New("stale")

// chooseTables returns the tables to restore, as they were at the cut. It fails if they cannot be restored correctly.
func chooseTables(view *history.View, cut state.Cut, options Options) ([]state.Table, error) {
	if err := cut.CheckBegun(view.Catalog); err != nil {
		return nil, err
	}
	tables := state.Plan(view.Catalog, cut)
	if err := checkUncaptured(view, cut, tables, options); err != nil {
		return nil, err
	}
	if len(tables) == 0 {
		return nil, problem.Newf("check --archive and --at", "the archive has no tables at %s", cut)
	}

	for _, pattern := range slices.Concat(options.Tables, options.Whole) {
		matches := func(table state.Table) bool { return pattern.Matches(table.Name) }
		if !slices.ContainsFunc(tables, matches) {
			return nil, problem.Newf(
				"use the name that it had then; a partition is restored with its root",
				"no table matches %q at %s", pattern, cut,
			)
		}
	}
	tables = matchingWithHeirs(tables, options.Tables)
	tables = withoutUnmarked(tables, options)

	pastTheEnd := !cut.IsZero() && cut.Compare(view.Head.CompleteTime, view.Head.EndLSN) > 0
	if pastTheEnd {
		options.Logger.Warn("the archive ends before that moment, so the rows are as of its last commit",
			"last_commit", view.Head.CompleteTime)
	}
	if err := checkTables(view.Source, tables, cut, options); err != nil {
		return nil, err
	}
	if err := checkMasks(tables, options); err != nil {
		return nil, err
	}
	return tables, nil
}

// uncapturedAt returns the chosen tables that the archive lacks at the cut, because they could not be captured.
func uncapturedAt(view *history.View, cut state.Cut, tables []state.Table, options Options) []change.Uncaptured {
	return slices.DeleteFunc(view.Catalog.Uncaptured.At(cut.Seq), func(missing change.Uncaptured) bool {
		isChosen := len(options.Tables) == 0 || options.Tables.Match(missing.Name)
		isArchived := slices.ContainsFunc(tables, func(table state.Table) bool { return table.Name == missing.Name })
		return !isChosen || isArchived
	})
}

// checkUncaptured warns of those tables. It fails if no other table is chosen.
func checkUncaptured(view *history.View, cut state.Cut, tables []state.Table, options Options) error {
	missing := uncapturedAt(view, cut, tables, options)
	for _, table := range missing {
		options.Logger.Warn("a table is not restored, because it could not be captured",
			"table", table.Name.String(), "reason", "it "+table.Reason)
	}
	if len(missing) > 0 && len(matchingWithHeirs(slices.Clone(tables), options.Tables)) == 0 {
		return problem.Newf("restore it from a backup of the source",
			"the archive lacks what could not be captured: %s", change.ListUncaptured(missing))
	}
	return nil
}

// checkTables refuses, or warns about, tables whose rows may not be the source's.
func checkTables(source change.Identity, tables []state.Table, cut state.Cut, options Options) error {
	names := map[change.Name]bool{}
	for _, table := range tables {
		name := table.String()
		if stale := table.Stale(); stale != "" {
			if !options.Force {
				fix := source.Remedy("choose a moment after its next copy (`waltrail run --once` makes one)") +
					", leave it out with --table, or accept that with --force"
				const cause = "table %s is %w at %s, so its rows may be wrong: %s"
				return problem.Newf(fix, cause, table.Name, errStale, cut, stale)
			}
			options.Logger.Warn("a table is stale, so its rows may be wrong", "table", name, "reason", stale)
		}
		if table.InsertOnly() {
			options.Logger.Warn("a table is insert-only, so its updates and deletes are not reflected", "table", name)
		}

		if names[table.Name] {
			return problem.Newf(
				"choose a slightly later --at",
				"two tables are called %s at %s, since their renaming was noticed late", table.Name, cut,
			)
		}
		names[table.Name] = true
	}
	return nil
}
