package privacy

// A backup or a hand-made shadow table has all of another table's rows, and the source does not say whose. Its name
// does: cards_new, cards_backup_20260303, tmp_cards. A later table with such a name is left out if the original is,
// and otherwise starts with its row filter.

import (
	"maps"
	"regexp"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
)

const copyWords = `new|old|next|orig|original|tmp|temp|bak|bk|bkp|backup|copy|clone|snapshot|archive|shadow|swap|` +
	`staging|rebuild|rebuilt|migrated|partitioned`

// copyAffixes each match one thing that a copy's name adds to its original's.
var copyAffixes = []*regexp.Regexp{
	regexp.MustCompile(`(?i)[_.-]+(?:(?:` + copyWords + `)\d*|v?\d+)$`),
	regexp.MustCompile(`(?i)^(?:(?:` + copyWords + `)(?:_of)?)?_`),
}

// originalsOf returns the names of the tables that a table with this name may be a copy of.
func originalsOf(name change.Name) []change.Name {
	names := []change.Name{name}
	for i := 0; i < len(names); i++ {
		for _, affix := range copyAffixes {
			shorter := change.Name{Schema: name.Schema, Name: affix.ReplaceAllString(names[i].Name, "")}
			if shorter.Name != "" && !slices.Contains(names, shorter) {
				names = append(names, shorter)
			}
		}
	}
	return names[1:]
}

// NoteNew leaves out a table that has appeared since the archive began, if it is named like an excluded table's copy.
func (s *Selection) NoteNew(name change.Name) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.noteNew(name)
}

func (s *Selection) noteNew(name change.Name) {
	if !s.hasExcludedOriginal(name) || s.vacated[name] || s.IsNamed(name) || !s.takes(name) {
		return
	}
	s.logger.Warn("a new table is left out, since it is named like a copy of an excluded one",
		"table", name.String(), "fix", liftFix)
	s.stored.Copies = append(s.stored.Copies, name)
	s.save()
}

// isExcludedCopy reports whether NoteNew has left a table out, and its original is still excluded.
func (s *Selection) isExcludedCopy(name change.Name) bool {
	return slices.Contains(s.stored.Copies, name) && s.hasExcludedOriginal(name)
}

func (s *Selection) hasExcludedOriginal(name change.Name) bool {
	return slices.ContainsFunc(originalsOf(name), func(original change.Name) bool {
		return s.given.Exclude.Match(original) || s.isRemembered(original) && !s.IsNamed(original)
	})
}

// filterOfOriginal returns the row filter, with no column numbers, that a table has for being named like a copy.
func (b *Rulebook) filterOfOriginal(facts *Facts) (conditions []rowCondition) {
	id := facts.rootOrOwnID()
	if facts.Preexisting || b.founders[id] || b.IsArchived(id) || b.IsArchived(facts.ID) {
		return nil
	}
	for _, name := range originalsOf(facts.rootOrOwnName()) {
		for _, other := range slices.Sorted(maps.Keys(b.tables)) {
			if other != id && slices.Contains(b.tables[other].FilteredAs, name) {
				return withoutNumbers(b.tables[other].Rows)
			}
		}
	}
	return nil
}

// inheritFilter gives a copy that has no row filter that of its original.
func (r resolver) inheritFilter(conditions []rowCondition) {
	if r.shared.Rows == nil && r.own.Rows == nil && r.configured.Rows == nil {
		r.shared.Rows = conditions
	}
}

// noteFiltered remembers the name of a table that has a row filter.
func (r resolver) noteFiltered() {
	name := r.facts.rootOrOwnName()
	if len(r.own.Rows) > 0 && !slices.Contains(r.shared.FilteredAs, name) {
		r.shared.FilteredAs = append(r.shared.FilteredAs, name)
	}
}

// noteFounders notes today's tables as no copies, if the archive begins with them.
func (b *Rulebook) noteFounders(tables []*Facts) {
	if slices.ContainsFunc(tables, func(f *Facts) bool { return b.IsArchived(f.ID) }) || len(b.tables) > 0 {
		return
	}
	for _, facts := range tables {
		b.founders[facts.rootOrOwnID()] = true
	}
}
