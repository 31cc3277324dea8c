package privacy

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
)

func TestACopyOfAnExcludedTableIsLeftOut(t *testing.T) {
	copies := []string{"cards_new", "Cards_Backup_2026_03_03", "tmp_cards", "_cards_old2", "copy_of_cards", "cards_v2"}
	others := []string{"cards_holders", "gift_cards", "orders_new", "new"}
	state := selectionState{}
	s := state.start(t, "", "cards")
	for _, name := range append(copies, others...) {
		s.NoteNew(public(name))
	}

	s = state.start(t, "", "")
	require.Empty(t, taken(s, copies...))
	require.Equal(t, others, taken(s, others...))
	require.True(t, s.Takes(public("cards_old")), "it was there from the start")

	state.start(t, "*, cards_v2", "")
	require.Equal(t, []string{"cards_v2"}, taken(state.start(t, "", ""), copies...))
	require.Equal(t, copies, taken(state.start(t, "*, cards", ""), copies...))
}

func TestACopyHasItsOriginalsRowFilter(t *testing.T) {
	table := func(id uint32, name string) *sourceTable {
		made := newTable(id, name, "id", "country")
		made.full = true
		return made
	}
	users, founder := table(1, "users"), table(2, "users_archive")
	a := started(t, "users: {rows: {country: [de]}}", users, founder)
	require.Empty(t, a.protect(founder).Filter)

	// The catalog is ahead of the stream, and shows the tables after their swap.
	a.start("", table(1, "users_old"), table(3, "users"))
	require.Equal(t, map[string][]string{"country": {"de"}}, a.protect(table(3, "users_new")).Filter)
	require.Empty(t, a.protect(table(4, "users_roles")).Filter)

	a.start("users_new: {rows: all}", table(3, "users_new"))
	require.Empty(t, a.protect(table(3, "users_new")).Filter)
}

func TestAnExclusionOutlastsARenameDuringAGap(t *testing.T) {
	after := []change.Name{public("vault"), public("cards_backup")}
	for remains, want := range map[string][]string{"cards": {"vault"}, "tmp_a": nil} {
		state := selectionState{}
		state.start(t, "", "cards, tmp_*").NotePresent([]change.Name{public("cards"), public("tmp_a")})
		state.start(t, "", "").CrossGap(append(after, public(remains)), after)
		require.Equal(t, want, taken(state.start(t, "", ""), "vault", "cards_backup"), remains)
	}
}

func TestANewLiteralIncludeMustMatch(t *testing.T) {
	state := selectionState{}
	tables := []change.Name{public("orders")}
	require.ErrorContains(t, state.load(t, "orders, item", "").CheckPatterns(tables), "--include item matches no table")
	require.NoError(t, state.load(t, "orders, later*", "").CheckPatterns(tables))

	state.start(t, "orders", "cards")
	require.NoError(t, state.load(t, "orders, cards", "").CheckPatterns(nil), "their tables may be dropped")
}

func TestALaterTableDoesNotShedItsRulesByTakingAnOldName(t *testing.T) {
	users, contacts := newUsers(), newTable(2, "contacts", "id", "email")
	for madeAs, want := range map[string]string{"export": "email:hash", "contacts_new": ""} {
		a := started(t, hashEmail, users, contacts)
		a.book.Vacate(public("contacts"), contacts.facts())
		a.book.Created(3, public(madeAs))
		a.requireRules(newTable(3, madeAs, "id", "email"), "email:hash")
		a.requireRules(newTable(3, "contacts", "id", "email"), want)
	}
}
