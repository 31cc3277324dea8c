package privacy

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
)

func TestRememberedRulesCoverANewHeir(t *testing.T) {
	users := newUsers()
	users.full = true
	a := started(t, "users: {columns: {email: hash}, new_columns: withhold, rows: {country: [de]}}", users)
	users.name = "people"
	users.column("email").Name = "address"
	a.start("{}", users)

	staff := newTable(2, "staff", "id", "desk", "country", "address")
	staff.full = true
	facts := staff.facts()
	facts.Ancestors = []Ancestor{
		{ID: users.id, Name: users.facts().Name, Columns: map[string]int32{"id": 1, "address": 2, "country": 3}},
	}
	table := facts.Describe()
	a.book.Protect(table, facts, nil)

	masks := map[string]change.Mask{}
	for _, rule := range columnRules(table) {
		masks[rule.name] = rule.mask
	}
	require.Equal(t, map[string]change.Mask{"id": "", "desk": change.Withhold, "country": "", "address": change.Hash}, masks)
	require.EqualValues(t, map[string][]string{"country": {"de"}}, table.Filter)
}
