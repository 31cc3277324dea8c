package privacy

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestATableThatTakesAnothersNameHidesItsColumns(t *testing.T) {
	users := newUsers()
	a := started(t, hashEmail, users)
	a.book.PassToSuccessor(users.id, users.facts().Name)
	a.book.Forget(users.id)

	successor := newTable(2, "users", "id", "country", "email")
	a.start("{}", successor)
	a.requireRules(successor, "email:hash")
	require.Empty(t, a.protect(successor).Inherited)
}

func TestRulesMoveToAnotherServerByName(t *testing.T) {
	users := newUsers()
	users.full = true
	a := started(t, "{users: {columns: {email: hash}, rows: {country: FR}, new_columns: withhold}}", users)
	a.start("{}", users)

	// The column numbers of email and country are swapped.
	moved := newTable(9, "users", "id", "country", "email", "extra")
	moved.full = true
	exported := a.book.ExportRules(users.facts())
	a.book.ForgetAll()
	a.book.ImportRules(exported, moved.facts())

	require.NotContains(t, a.state, "rules/1")
	a.start("{}", moved)
	a.requireRules(moved, "email:hash extra:withhold")
	require.Equal(t, map[string][]string{"country": {"FR"}}, a.protect(moved).Filter)
}

func TestTheBacklogHidesAColumnThatMaySinceHaveBeenRenamed(t *testing.T) {
	then := newTable(1, "users", "id", "mail", "country")
	now := newTable(1, "users", "id", "mail", "country")
	now.drop("mail")
	now.add("email")
	a := started(t, hashEmail, now)
	a.requireRules(then, "")

	a.book.CoverRenames(then.facts(), now.facts())
	a.requireRules(then, "mail:hash")
}

func TestWithholdingOnSuspicionYieldsToTheConfiguration(t *testing.T) {
	users := newUsers()
	a := started(t, `{"*": {columns: {country: keep}}}`, users)

	facts := users.facts()
	a.book.Withhold(facts, facts.Columns[1])
	a.book.Withhold(facts, facts.Columns[2])
	a.requireRules(users, "email:withhold")

	unknown := newTable(2, "unknown", "id", "contact", "country")
	a.book.WithholdNew(unknown.id)
	a.requireRules(unknown, "id:withhold contact:withhold")
}

func TestAGuessedColumnNumberIsNotRemembered(t *testing.T) {
	users := newUsers()
	users.column("email").ID += GuessedIDOffset
	a := started(t, hashEmail, users)

	a.requireRules(users, "email:hash")
	require.False(t, a.book.HidesColumn(users.id, users.column("email").ID))
}
