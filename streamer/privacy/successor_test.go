package privacy

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestASuccessorKeepsTheRulesThatAreOnlyRemembered(t *testing.T) {
	old := newTable(1, "users", "id", "country")
	old.full = true
	a := started(t, "users: {new_columns: withhold, tier: pii, rows: {country: [de]}}", old)
	a.protect(old)
	a.start("", old)
	a.book.Vacate(old.facts().Name, old.facts())
	a.book.Forget(1)

	require.NoError(t, a.open(""))
	rebuilt := newTable(2, "users", "added", "country", "id")
	rebuilt.full = true
	a.requireRules(rebuilt, "added:withhold")
	require.Equal(t, map[string][]string{"country": {"de"}}, a.protect(rebuilt).Filter)
	require.Equal(t, "pii", a.protect(rebuilt).Tier)
	require.Empty(t, a.book.Bequests)
}

func TestAColumnThatAMigrationRenamesStaysHidden(t *testing.T) {
	users := newUsers()
	a := started(t, hashEmail, users)
	a.protect(users)
	a.book.ExpectRenames(1, map[string]string{"email": "Mail"})
	a.book.PassToSuccessor(1, users.facts().Name)
	a.requireRules(newTable(2, "users", "id", "Mail"), "Mail:hash")
}

func TestAWorkColumnHasItsOriginalsRule(t *testing.T) {
	users := newTable(1, "users", "id", "email", "state")
	a := started(t, "users: {new_columns: withhold, columns: {email: hash}}", users)
	users.add("_pgroll_new_email")
	users.add("_pgroll_new_state")
	a.requireRules(users, "email:hash _pgroll_new_email:hash")
}
