package privacy

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
)

func sameNumber(columnID int32) int32 { return columnID }

func TestRecalledRulesFollowARenameAndAreNotLoosened(t *testing.T) {
	users := newTable(1, "users", "id", "email", "note")
	archived := started(t, "users: {columns: {email: drop}}", users).protect(users)
	users.column("email").Name = "contact"

	// The state is lost, and with it the knowledge that this line is an old one about another column.
	a := newArchive(t)
	require.NoError(t, a.open("users: {columns: {contact: keep}}"))
	a.book.Recall(1, archived, sameNumber)
	a.start("users: {columns: {contact: keep}}", users)
	require.Equal(t, []change.Omitted{{ID: 2, Name: "contact", Mask: change.Drop}}, a.protect(users).Omitted)
}

func TestRulesAreRecalledForATableThatIsKnownOnlyByName(t *testing.T) {
	users := newTable(1, "users", "id", "email")
	archived := started(t, "users: {columns: {email: drop}}", users).protect(users)

	a := newArchive(t)
	require.NoError(t, a.open(""))
	a.book.RecallByName(archived)
	require.Len(t, a.protect(newTable(9, "users", "id", "email")).Omitted, 1)
}

func TestAnOlderTableSchemaDoesNotWidenARowFilter(t *testing.T) {
	users := newUsers()
	a := started(t, "users: {rows: {id: [1, 2]}}", users)
	older := a.protect(users)
	a.start("users: {rows: {id: [2]}}", users)

	a.book.Recall(1, older, sameNumber)
	require.Equal(t, map[string][]string{"id": {"2"}}, a.protect(users).Filter)
}
