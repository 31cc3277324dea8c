package privacy

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
)

func TestRuleChanges(t *testing.T) {
	for _, test := range []struct {
		before, after string
		want          string
		needsCopy     bool
	}{
		{"columns: {email: hash}", "columns: {email: hash}", "", false},
		{"", "columns: {email: hash}", "rule for column email: hash", true},
		{"columns: {email: drop}", "columns: {email: keep}", "rule for column email: keep", true},
		{"", "rows: {id: 1}", "rule for rows: id", true},
		{"rows: {id: 1}", "rows: {id: 2}", "rule for rows: id", true},
		{"rows: {id: 1}", "rows: all", "rule for rows: all", true},
		{"", "tier: eu, retention: 30d", "tier: eu; retention: 30d", false},
		{"tier: eu, retention: 30d", "tier: none", "tier: none; retention: forever", false},
	} {
		users := newUsers()
		a := started(t, "{users: {"+test.before+"}}", users)
		old := a.protect(users)
		a.start("{users: {"+test.after+"}}", users)

		changes, needsCopy := RuleChanges(old, a.protect(users))
		require.Equal(t, test.want, strings.Join(changes, "; "))
		require.Equal(t, test.needsCopy, needsCopy, "%+v", test)
	}
}

func TestAColumnThatWasNeverArchivedNeedsNoCopy(t *testing.T) {
	users := newUsers()
	a := started(t, "{users: {new_columns: withhold, rows: {id: 1}}}", users)
	first := a.protect(users)

	// Nor does renaming a filter's column.
	users.add("note")
	users.column("id").Name = "user_id"
	second := a.protect(users)
	changes, needsCopy := RuleChanges(first, second)
	require.Equal(t, []string{"rule for column note: withhold"}, changes)
	require.False(t, needsCopy)

	a.start("{users: {columns: {note: drop}}}", users)
	changes, needsCopy = RuleChanges(second, a.protect(users))
	require.Equal(t, []string{"rule for column note: drop"}, changes)
	require.False(t, needsCopy)
}

func TestSchemaChanges(t *testing.T) {
	root := &change.Root{ID: 9, Name: change.Name{Schema: "public", Name: "people"}}
	for want, alter := range map[string]func(*change.Table){
		"rename table users to people":                   func(t *change.Table) { t.Name.Name = "people" },
		"move table from schema public to old":           func(t *change.Table) { t.Schema = "old" },
		"attach partition public.users to public.people": func(t *change.Table) { t.Root = root },
		"rename column email to mail":                    func(t *change.Table) { t.Columns[1].Name = "mail" },
		"retype column email from text to citext":        func(t *change.Table) { t.Columns[1].SourceType = "citext" },
		"alter column email":                             func(t *change.Table) { t.Columns[1].NotNull = true },
		"drop column email; add column email text":       func(t *change.Table) { t.Columns[1].ID = 4 },
		"change primary key":                             func(t *change.Table) { t.PrimaryKey = nil },
		"change replica identity":                        func(t *change.Table) { t.FullBefore = true },
	} {
		table := newUsers().facts().Describe()
		alter(table)
		require.Equal(t, want, strings.Join(SchemaChanges(newUsers().facts().Describe(), table), "; "))
	}
}

func TestARuleIsNoSchemaChange(t *testing.T) {
	users := newUsers()
	plain := users.facts().Describe()
	protected := started(t, "{users: {columns: {email: drop}}}", users).protect(users)

	require.Empty(t, SchemaChanges(plain, protected))
	require.Empty(t, SchemaChanges(protected, plain))
}
