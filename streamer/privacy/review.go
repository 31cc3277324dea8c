package privacy

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/config"
	"github.com/waltrail/waltrail/internal/config/tableconfig"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
)

// review is one look at the settings beside today's catalog. Only a setting that is new to the archive may loosen a rule, and it must match something.
type review struct {
	*Book
	known, matched map[string]bool
}

// linesOf names each of an entry's settings for personal data, by column name or by key.
func linesOf(entry *tableconfig.Entry) (columns, others map[string]string) {
	columns = map[string]string{}
	others = map[string]string{}
	for name, rule := range entry.Columns {
		columns[name] = fmt.Sprintf("%s: {columns: {%s: %s}}", entry.Name, name, rule)
	}
	say := func(key string, given bool, value string) {
		if given {
			others[key] = fmt.Sprintf("%s: {%s: %s}", entry.Name, key, value)
		}
	}
	// The values are left out, since errors quote a line.
	say(
		"rows",
		entry.Rows != nil,
		fmt.Sprintf("%s #%.8s", entry.Rows.Columns(), store.Hash(fmt.Appendf(nil, "%q", entry.Rows))),
	)
	say("new_columns", entry.NewColumns != "", string(entry.NewColumns))
	say("tier", entry.Tier != "", entry.Tier)
	say("retention", entry.Retention != nil, (*config.Duration)(cmp.Or(entry.Retention, new(time.Duration))).String())
	return columns, others
}

func (b *Book) newReview() review {
	r := review{b, map[string]bool{}, map[string]bool{}}
	for _, line := range b.Lines {
		r.known[line] = true
	}
	return r
}

// Review applies the settings to the tables that are to be captured.
func (b *Book) Review(tables []*Facts, logger *slog.Logger) error {
	r := b.newReview()
	touched := map[uint32]bool{}
	for _, facts := range tables {
		for _, entry := range b.settings.Matching(facts.Name) {
			if _, others := linesOf(
				entry,
			); entry.Rows != nil && facts.Root != nil && !entry.Patterns.Match(*facts.Root) &&
				!r.known[others["rows"]] {
				return problem.Newf(
					"give it to "+facts.Root.String(),
					"a row filter is for a whole table, and %s is a partition",
					facts.Name,
				)
			}
		}
		if r.applyNew(facts) {
			touched[cmp.Or(facts.RootID, facts.ID)] = true
		}
	}
	for _, facts := range tables {
		if err := b.checkFit(facts); err != nil && touched[cmp.Or(facts.RootID, facts.ID)] {
			return err
		}
	}
	b.Lines = nil
	for i := range b.settings.Entries {
		columns, others := linesOf(&b.settings.Entries[i])
		for _, line := range slices.Concat(slices.Sorted(maps.Values(columns)), slices.Sorted(maps.Values(others))) {
			b.Lines = append(b.Lines, line)
			if !r.matched[line] && !r.known[line] {
				return unmatched(line)
			} else if !r.matched[line] {
				logger.Warn(
					"a rule matches nothing any more",
					"rule",
					line,
					"fix",
					"give it the new name; masks, filters and tiers have followed a rename, and retention has not",
				)
			}
		}
	}
	b.saveOwn()
	return nil
}

func unmatched(line string) error {
	return problem.Newf(
		"correct the table's or the column's name, or create it first",
		"the rule `%s` matches nothing that is captured",
		line,
	)
}

func (b *Book) checkFit(facts *Facts) error {
	table := facts.Describe()
	keyed := table.PrimaryKey != nil
	b.Protect(table, facts, nil)
	if keyed && table.PrimaryKey == nil {
		table.Incomplete = cmp.Or(table.Incomplete, "a rule hides a column of its primary key; "+keyRuleFix)
	}
	if cause, fix, _ := strings.Cut(table.Incomplete, "; "); cause != "" {
		return problem.Newf(fix, "the rules do not fit table %s: %s", facts.Name, cause)
	}
	return nil
}

// ReviewOne is Review for a source that has no catalog, and shows its tables one by one.
func (b *Book) ReviewOne(facts *Facts) error {
	r := b.newReview()
	touched := r.applyNew(facts)
	for _, entry := range b.settings.Matching(facts.Name) {
		columns, _ := linesOf(entry)
		for _, line := range slices.Sorted(maps.Values(columns)) {
			if !r.matched[line] && !strings.ContainsAny(entry.Name, "*?,") {
				return problem.Newf(
					"correct it; or, if the column came later, end the table's name with *",
					"the rule `%s` names a column that a record of %s lacks",
					line,
					facts.Name,
				)
			}
		}
	}
	if err := b.checkFit(facts); touched {
		return err
	}
	return nil
}

// applyNew reports whether a new setting matches the table.
func (r review) applyNew(facts *Facts) (touched bool) {
	isNew := func(line string) bool {
		r.matched[line] = true
		touched = touched || line != "" && !r.known[line]
		return line != "" && !r.known[line]
	}
	entries := r.settings.Matching(facts.names()...)
	table := facts.Describe()
	wanted := tableconfig.Sum(entries, table)
	for _, entry := range entries {
		own, shared := r.ofBoth(facts)
		columns, others := linesOf(entry)
		for name, line := range columns {
			for _, position := range table.Find(name) {
				if c := facts.Columns[position]; isNew(line) {
					delete(own.Names, strings.ToLower(c.Name))
					delete(shared.Names, strings.ToLower(c.Name))
					own.set(c.Num, c.Name, wanted.Columns[c.Name])
					shared.set(c.ID, c.Name, wanted.Columns[c.Name])
				}
			}
		}
		if isNew(others["new_columns"]) {
			for _, c := range facts.Columns {
				if shared.Columns[c.ID] == "" && shared.NewColumns != change.Withhold &&
					wanted.NewColumns == change.Withhold {
					shared.set(c.ID, c.Name, existing)
				}
			}
			shared.NewColumns = wanted.NewColumns
		}
		if isNew(others["rows"]) {
			shared.Rows = conditionsOf(wanted.Rows)
		}
		if isNew(others["tier"]) {
			shared.Tier = wanted.Tier
		}
		isNew(others["retention"])
	}
	return touched
}
