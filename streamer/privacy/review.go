package privacy

// A review compares the configuration with the source's tables. Each setting is written as a line of text, and the
// archive remembers the lines that it has applied. A new line replaces the remembered rule, even with a weaker one, and
// must match something, so that a typo cannot leave a column unmasked. An old line does neither: after a rename it may
// match nothing, or a different column, which it must not uncover.

import (
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/config"
	"github.com/waltrail/waltrail/internal/config/tableconfig"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
)

// entryLines has the line of each setting in an entry, or "" where the entry has no such setting. The lines are
// stored, so a change in their spelling would make every setting new again.
type entryLines struct {
	// columns is keyed by the column's name as it was typed.
	columns                           map[string]string
	newColumns, retention, rows, tier string
}

func linesOf(entry *tableconfig.Entry) entryLines {
	line := func(key, value string) string {
		return fmt.Sprintf("%s: {%s: %s}", entry.Name, key, value)
	}

	lines := entryLines{columns: map[string]string{}}
	for name, rule := range entry.Columns {
		lines.columns[name] = line("columns", fmt.Sprintf("{%s: %s}", name, rule))
	}
	if entry.NewColumns != "" {
		lines.newColumns = line("new_columns", string(entry.NewColumns))
	}
	if entry.Retention != nil {
		lines.retention = line("retention", (*config.Duration)(entry.Retention).String())
	}
	if entry.Rows != nil {
		// Errors quote lines, so a hash stands in for the filter's values.
		hash := store.Hash(fmt.Appendf(nil, "%q", entry.Rows))
		lines.rows = line("rows", fmt.Sprintf("%s #%.8s", entry.Rows.Columns(), hash))
	}
	if entry.Tier != "" {
		lines.tier = line("tier", entry.Tier)
	}
	return lines
}

func (l entryLines) columnLines() []string {
	return slices.Sorted(maps.Values(l.columns))
}

// all returns the lines in the order in which they are stored.
func (l entryLines) all() []string {
	lines := append(l.columnLines(), l.newColumns, l.retention, l.rows, l.tier)
	return slices.DeleteFunc(lines, func(line string) bool { return line == "" })
}

// review is the state of one call to Review or ReviewOne.
type review struct {
	book *Rulebook
	// applied has the lines of the previous review.
	applied map[string]bool
	// matched has the lines that have matched a table or a column in this one.
	matched map[string]bool
	// replaced has the names of the hidden columns that have got another rule.
	replaced map[string]bool
	// onlyTightens means that a line which seems new may be an old one, and so must not replace a rule.
	onlyTightens bool
}

func (b *Rulebook) newReview() review {
	r := review{book: b, applied: map[string]bool{}, matched: map[string]bool{}, replaced: map[string]bool{}}
	for _, line := range b.Lines {
		r.applied[line] = true
	}
	return r
}

// Review applies the settings that are new to the archive to all tables that are to be captured. It fails if a new
// setting matches nothing, or leaves a table without a usable key or row filter.
func (b *Rulebook) Review(tables []*Facts, logger *slog.Logger) error {
	r := b.newReview()
	r.onlyTightens = b.Recalled
	b.noteFounders(tables)
	changedRoots := map[uint32]bool{}
	for _, facts := range tables {
		if err := r.refuseFilterOnPartition(facts); err != nil {
			return err
		}
		// The rules that are new do not make any of today's tables a later one.
		b.hiddenBefore(facts)
		if r.applyNewSettings(facts) {
			changedRoots[facts.rootOrOwnID()] = true
		}
	}
	b.liftHidden(r.replaced)

	for _, facts := range tables {
		// Every table is checked, because that also records its rules. If old settings have stopped fitting, the table
		// is stale, but the streamer still starts.
		err := b.checkFit(facts)
		if err != nil && changedRoots[facts.rootOrOwnID()] {
			return err
		}
	}
	return r.recordLines(logger)
}

// ReviewOne is Review for a source that has no catalog, whose tables turn up one by one.
func (b *Rulebook) ReviewOne(facts *Facts) error {
	r := b.newReview()
	changed := r.applyNewSettings(facts)
	b.liftHidden(r.replaced)

	for _, entry := range b.settings.Matching(facts.Name) {
		// A column rule for several tables may be meant for another of them.
		if strings.ContainsAny(entry.Name, "*?,") {
			continue
		}
		for _, line := range linesOf(entry).columnLines() {
			if !r.matched[line] {
				const fix = "correct it; or, if the column came later, end the table's name with *"
				return problem.Newf(fix, "the rule `%s` names a column that a record of %s lacks", line, facts.Name)
			}
		}
	}

	err := b.checkFit(facts)
	if !changed {
		return nil
	}
	return err
}

// refuseFilterOnPartition fails if a new row filter names a partition and not its root.
func (r review) refuseFilterOnPartition(facts *Facts) error {
	if facts.Root == nil {
		return nil
	}
	for _, entry := range r.book.settings.Matching(facts.Name) {
		isNewFilter := entry.Rows != nil && !r.applied[linesOf(entry).rows]
		if isNewFilter && !entry.Patterns.Match(*facts.Root) {
			fix := "give it to " + facts.Root.String()
			return problem.Newf(fix, "a row filter is for a whole table, and %s is a partition", facts.Name)
		}
	}
	return nil
}

// applyNewSettings replaces a table's remembered rules wherever a new line matches, and reports whether any did.
// The value that it takes is that of all entries together, since a later entry may override the new line.
func (r review) applyNewSettings(facts *Facts) (changed bool) {
	// matchNew notes that a line has matched, and reports whether the line is new.
	matchNew := func(line string) bool {
		r.matched[line] = true
		if line == "" || r.applied[line] {
			return false
		}
		changed = true
		return !r.onlyTightens
	}

	entries := r.book.settings.Matching(facts.names()...)
	table := facts.Describe()
	configured := tableconfig.Merge(entries, table)
	for _, entry := range entries {
		_, shared := r.book.ownAndShared(facts)
		lines := linesOf(entry)
		for name, line := range lines.columns {
			for _, position := range table.FindColumns(name) {
				if matchNew(line) {
					c := facts.Columns[position]
					r.replaceRule(facts, c, configured.Columns[c.Name])
				}
			}
		}
		if matchNew(lines.newColumns) {
			shared.replaceNewColumns(configured.NewColumns, facts.Columns)
		}
		if matchNew(lines.rows) {
			shared.Rows = conditionsOf(configured.Rows)
		}
		if matchNew(lines.tier) {
			shared.Tier = configured.Tier
		}
		// Retention is not remembered, but its line must match something too.
		matchNew(lines.retention)
	}
	return changed
}

// replaceRule gives a column the rule of a new line.
func (r review) replaceRule(facts *Facts, c Column, rule change.Mask) {
	own, shared := r.book.ownAndShared(facts)
	if old := shared.Columns[c.ID]; hides(old) && old != rule && !shared.inherits(c.Name) {
		r.replaced[c.Name] = true
	}
	own.replaceColumn(c.Num, c.Name, rule)
	shared.replaceColumn(c.ID, c.Name, rule)
	rememberNamesakes(own, shared, c, facts.Columns)
}

// replaceColumn is setColumn, except that it may also weaken the rule remembered under the column's name.
func (r *tableRules) replaceColumn(num int32, name string, rule change.Mask) {
	delete(r.Names, strings.ToLower(name))
	r.setColumn(num, name, rule)
}

// rememberNamesakes restores the rules of the columns whose names differ from c's only in letter case.
// Rules are remembered under lower-case names, so replacing c's rule has erased theirs.
func rememberNamesakes(own, shared *tableRules, c Column, columns []Column) {
	for _, other := range columns {
		if other.Name == c.Name || !strings.EqualFold(other.Name, c.Name) {
			continue
		}
		if rule := own.Columns[other.Num]; hides(rule) {
			own.setColumn(other.Num, other.Name, rule)
		}
		if rule := shared.Columns[other.ID]; hides(rule) {
			shared.setColumn(other.ID, other.Name, rule)
		}
	}
}

// replaceNewColumns sets the rule for new columns. When withholding begins, the present columns are exempted from it.
func (r *tableRules) replaceNewColumns(rule change.Mask, present []Column) {
	if rule == change.Withhold && r.NewColumns != change.Withhold {
		for _, c := range present {
			if r.Columns[c.ID] == "" {
				r.setColumn(c.ID, c.Name, preexisting)
			}
		}
	}
	r.NewColumns = rule
}

// checkFit protects a table, and fails if that costs it its primary key, or makes it history-only.
func (b *Rulebook) checkFit(facts *Facts) error {
	table := facts.Describe()
	hadPrimaryKey := table.PrimaryKey != nil
	b.Protect(table, facts, nil)

	fault := table.Incomplete
	if fault == "" && hadPrimaryKey && table.PrimaryKey == nil {
		fault = "a rule hides a column of its primary key; " + keyRuleFix
	}
	cause, fix, _ := strings.Cut(fault, "; ")
	if cause == "" {
		return nil
	}
	return problem.Newf(fix, "the rules do not fit table %s: %s", facts.Name, cause)
}

// recordLines remembers the configured lines as applied. One that matched nothing is an error if it is new, and is
// logged otherwise.
func (r review) recordLines(logger *slog.Logger) error {
	b := r.book
	b.Lines = nil
	for i := range b.settings.Entries {
		for _, line := range linesOf(&b.settings.Entries[i]).all() {
			b.Lines = append(b.Lines, line)
			if r.matched[line] {
				continue
			}
			if !r.applied[line] {
				const fix = "correct the table's or the column's name, or create it first"
				return problem.Newf(fix, "the rule `%s` matches nothing that is captured", line)
			}
			const fix = "give it the new name; masks, filters and tiers have followed a rename, and retention has not"
			logger.Warn("a rule matches nothing any more", "rule", line, "fix", fix)
		}
	}
	b.Recalled = false
	b.saveArchiveWide()
	return nil
}
