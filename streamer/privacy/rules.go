package privacy

import (
	"slices"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/config/tableconfig"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
)

// preexisting is remembered for a column that was already there when `new_columns: withhold` was set. The column is
// archived as it is, but unlike one with the rule keep, nobody has classified it.
const preexisting change.Mask = "existing"

// byStrength orders the rules from the one that hides least to the one that hides most.
var byStrength = []change.Mask{
	"",
	preexisting,
	tableconfig.Keep,
	change.Encrypt,
	change.Hash,
	change.Redact,
	change.Withhold,
	change.Drop,
}

func strength(rule change.Mask) int {
	return slices.Index(byStrength, rule)
}

// strongest returns the rule that hides most.
func strongest(rules ...change.Mask) change.Mask {
	return slices.MaxFunc(rules, func(a, b change.Mask) int { return strength(a) - strength(b) })
}

// hides reports whether a rule keeps a column's plain values out of the archive.
func hides(rule change.Mask) bool {
	return strength(rule) > strength(tableconfig.Keep)
}

// isClassified reports whether a column with this rule is either hidden or explicitly kept.
func isClassified(rule change.Mask) bool {
	return strength(rule) > strength(preexisting)
}

// tableRules are the rules that the archive remembers for one table.
type tableRules struct {
	// Columns has the rules by column number.
	Columns map[int32]change.Mask `json:"columns,omitempty"`
	// Names has the rule of every name that a hidden column has had, in lowercase. It covers a column that is dropped
	// and added again, which has a new number.
	Names      map[string]change.Mask `json:"names,omitempty"`
	NewColumns change.Mask            `json:"new_columns,omitempty"`
	// Rows is the row filter. It is nil if there never was one, and empty if `rows: all` has lifted it.
	Rows []rowCondition `json:"rows,omitzero"`
	Tier string         `json:"tier,omitempty"`
	// FilteredAs has the names that the table has had with a row filter.
	FilteredAs []change.Name `json:"filtered_as,omitempty"`
	// VacanciesBefore is Rulebook.Vacancies when the table was made, if that was seen.
	VacanciesBefore int `json:"vacancies_before,omitempty"`
	// HiddenBefore is how many entries Rulebook.Hidden had when the table was made. It is nil until the table has been
	// seen, and again once the archive has the table, if there were none.
	HiddenBefore *int `json:"hidden_before,omitempty"`
	// Inherited has those of Names whose rules the table has only because it was made later.
	Inherited []string `json:"inherited,omitempty"`
}

// rowCondition is one column's part of a row filter: the column must have one of Values.
type rowCondition struct {
	// Num is the column's number, or 0 until a column called Name has been found.
	Num  int32  `json:"num"`
	Name string `json:"name"`
	// Values is empty while the column is hidden.
	Values []string `json:"values"`
}

// conditionsOf converts a configured filter. The result is never nil.
func conditionsOf(filter rowfilter.Filter) []rowCondition {
	conditions := []rowCondition{}
	for _, name := range filter.Columns() {
		conditions = append(conditions, rowCondition{Name: name, Values: filter[name]})
	}
	return conditions
}

// withoutNumbers returns conditions for another table, whose columns are then looked up by name.
func withoutNumbers(conditions []rowCondition) (byName []rowCondition) {
	for _, condition := range conditions {
		byName = append(byName, rowCondition{Name: condition.Name, Values: condition.Values})
	}
	return byName
}

// hidesValues reports whether the rules keep any column or row out of the archive. The receiver may be nil.
func (r *tableRules) hidesValues() bool {
	if r == nil {
		return false
	}
	return len(r.Names) > 0 || len(r.Rows) > 0 || r.NewColumns == change.Withhold
}

// setColumn remembers a column's rule by its number, unless that is a guess, and also by its name if the rule hides it.
func (r *tableRules) setColumn(num int32, name string, rule change.Mask) {
	if r.Columns == nil {
		r.Columns = map[int32]change.Mask{}
	}
	if r.Names == nil {
		r.Names = map[string]change.Mask{}
	}

	if num < GuessedIDOffset {
		r.Columns[num] = rule
	}
	if hides(rule) {
		name = strings.ToLower(name)
		r.Names[name] = strongest(r.Names[name], rule)
	}
}
