package erase

// A value that identifies the subject, such as an e-mail address, is looked for in the whole archive. A message that
// has it goes, and a context or a marker loses it. Another row cannot lose it without being falsified, so the user is
// told where it remains.

import (
	"context"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/waltrail/waltrail/cli/find"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/tables/rowhistory"
	"github.com/waltrail/waltrail/tables/state"
)

// MinTextLength is the fewest bytes that can identify someone. Shorter texts turn up everywhere by chance.
const MinTextLength = 3

const (
	// minNumberLength is the same for a text of only digits.
	minNumberLength = 7
	// minCodeLength is the length from which a text with digits is taken for a code, such as a UUID.
	minCodeLength = 8
	// sampleSize is how many rows tell whether a column's values repeat.
	sampleSize = 10_000

	digits = "0123456789"
)

// identifyingValues returns Texts, and those values in Where that stand for the subject wherever they are.
func (s *search) identifyingValues(ctx context.Context) ([]string, error) {
	values := slices.Clone(s.Texts)
	for _, name := range s.Where.Columns() {
		column, isText := s.textColumn(name)
		if !isText {
			continue
		}
		use, err := s.surveyColumn(ctx, name)
		if err != nil {
			return nil, err
		}
		for _, typed := range s.Where[name] {
			if spelt, err := rowfilter.Spell(column, typed); err == nil {
				typed = strings.TrimSpace(spelt)
			}
			if use.identifies(typed) {
				values = append(values, typed)
			} else {
				s.plan.note("a value of %q is too short or too common to look for elsewhere; --text does that", name)
			}
		}
	}
	return values, nil
}

// textColumn returns a form of the named tables' column that holds text, if there is one.
func (s *search) textColumn(name string) (change.Column, bool) {
	for _, table := range s.namedTables {
		positions, _ := rowhistory.Positions(s.view, table, name) // findNamedTables has checked it
		for _, schema := range slices.Backward(s.view.BindingsOf(table)) {
			position := positions[schema.SchemaID]
			if position >= 0 && schema.Columns[position].Type == (change.Type{Kind: change.String}) {
				return schema.Columns[position], true
			}
		}
	}
	return change.Column{}, false
}

// columnUse is what the rows that stay have in a column of Where.
type columnUse struct {
	// shared means that one of them has a given value, as when the condition only narrows down another.
	shared bool
	// rows and values are the different ones in a sample.
	rows   map[state.Key]bool
	values map[string]bool
}

// surveyColumn reads the named tables.
func (s *search) surveyColumn(ctx context.Context, name string) (*columnUse, error) {
	use := &columnUse{rows: map[state.Key]bool{}, values: map[string]bool{}}
	for _, table := range s.namedTables {
		condition := rowhistory.Condition{Column: name, Typed: s.Where[name]}
		selector, err := rowhistory.NewSelector(ctx, s.view, table, []rowhistory.Condition{condition}, s.Keys)
		if err != nil {
			return nil, err
		}
		positions, _ := rowhistory.Positions(s.view, table, name) // NewSelector has checked it
		erased := s.plan.request.Tables[table].Seqs
		err = s.view.Scan(ctx, table, 1, math.MaxInt64, func(c *change.Change) error {
			if !erased.Has(c.Seq) {
				use.shared = use.shared || selector.Matches(c, c.After)
				use.sample(c, positions[c.Table.SchemaID])
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return use, nil
}

func (u *columnUse) sample(c *change.Change, position int) {
	hasValue := position >= 0 && len(c.After) > 0 && c.After[position].Presence == change.Present
	if !hasValue || len(u.rows) >= sampleSize {
		return
	}
	key, _ := state.NewKeyer(c.Table).Key(c.After)
	if !u.rows[key] {
		u.rows[key] = true
		u.values[store.Hash(c.After[position].Text)] = true
	}
}

// identifies reports whether a value of the column stands for the subject. A word in a column whose values repeat,
// such as a status, does not, and the messages that have it are about others too.
func (u *columnUse) identifies(value string) bool {
	length := utf8.RuneCountInString(value)
	isNumber := strings.Trim(value, digits) == ""
	if u.shared || len(value) < MinTextLength || isNumber && length < minNumberLength {
		return false
	}
	isDistinctive := strings.Contains(value, "@") || length >= minCodeLength && strings.ContainsAny(value, digits)
	valuesRepeat := len(u.rows) > 0 && 2*len(u.values) <= len(u.rows)
	return isDistinctive || !valuesRepeat
}

// findTexts adds the messages, contexts and markers that hold an identifying value to the request, and the other
// places to the plan.
func (s *search) findTexts(ctx context.Context, archive store.Store) error {
	values, err := s.identifyingValues(ctx)
	if err != nil {
		return err
	}
	s.plan.values = find.NewValues(values)
	if s.plan.values.IsEmpty() && len(s.Where) > 0 {
		s.plan.note("no identifying text was given, so messages, contexts and other tables were not searched; " +
			"--text takes one, such as an e-mail address")
	}

	query := find.Query{Values: s.plan.values, Keys: s.Keys, Reports: s.staysAfter}
	report, err := find.Scan(ctx, archive, s.view, query)
	if err != nil {
		return err
	}
	s.plan.Notes = append(s.plan.Notes, report.Notes()...)
	s.plan.setRemains(report)
	for _, place := range s.plan.Remains {
		s.plan.request.Remains = append(s.plan.request.Remains, place.Location.String())
	}
	return nil
}

// staysAfter has the request remove a hit if it may, and reports whether the hit outlasts the erasure.
func (s *search) staysAfter(hit find.Hit) bool {
	c := hit.Change
	id := manifests.TableOf(c)
	table := s.plan.request.Tables[id]
	switch {
	case table.Seqs.Has(c.Seq):
		return false
	case hit.Match != find.Whole, hit.Part == request.Column, s.holds.Covering(s.lines.Kin(id)...) != "":
		return true
	case c.Op == change.Message && hit.Part == request.Detail:
		table.Seqs.Add(c.Seq, c.Seq)
	default:
		s.addBlank(&table, request.Blank{Part: hit.Part, Index: hit.Index}, c.Seq, c.Seq)
	}
	s.plan.request.Tables[id] = table
	return false
}

// addBlank has a table's changes from first to last lose a value, and counts the last of them.
func (s *search) addBlank(table *request.ErasedTable, blank request.Blank, first, last int64) {
	i := slices.IndexFunc(table.Blanks, func(other request.Blank) bool {
		return other.Part == blank.Part && other.Index == blank.Index && other.Field == blank.Field
	})
	if i < 0 {
		i = len(table.Blanks)
		table.Blanks = append(table.Blanks, blank)
	}
	table.Blanks[i].Seqs.Add(first, last)
	if s.lastBlanked != last {
		s.lastBlanked = last
		table.Blanked++
	}
}

// setRemains sorts the places that still hold a value into those that fail the erasure and those that need not.
func (p *Plan) setRemains(report find.Report) {
	p.Remains = []find.Place{}
	p.Tolerated = []find.Place{}
	for _, place := range report.Places {
		// Sparing the subjects' own table keeps the rows that refer to them, but excuses no value in those.
		isNamed := slices.Contains(p.named, place.Table) && !place.Permanent
		isSpared := slices.Contains(p.Spared, place.Table.String()) && !isNamed
		if place.Partial || isSpared {
			p.Tolerated = append(p.Tolerated, place)
		} else {
			p.Remains = append(p.Remains, place)
		}
	}
}

// SearchAgain looks for the identifying values once the plan has been carried out, and updates Remains and Tolerated.
func (p *Plan) SearchAgain(ctx context.Context, archive store.Store) error {
	if p.values.IsEmpty() {
		return nil
	}
	report, err := find.Search(ctx, archive, p.values, p.keys)
	p.setRemains(report)
	return err
}

// CheckNothingRemains fails, and names the places, if the archive still holds one of the identifying values.
func (p *Plan) CheckNothingRemains() error {
	if len(p.Remains) == 0 {
		return nil
	}
	var places []string
	for _, place := range p.Remains {
		places = append(places, place.Location.String())
	}
	const fix = "erase those rows (`waltrail query` shows one by its _seq) or that --column, " +
		"or accept them with --spare TABLE"
	return problem.Newf(fix, "the erasure is not complete: a value remains in %s", strings.Join(places, ", "))
}
