package privacy

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
)

// withJSON adds a column that can hold whole rows.
func withJSON(table *sourceTable, name string) *sourceTable {
	table.add(name)
	table.column(name).SourceType = "json"
	return table
}

func TestOnlyLaterTablesInherit(t *testing.T) {
	users := newUsers()
	orders := withJSON(newTable(2, "orders", "id", "email"), "details")
	a := started(t, hashEmail, users, orders)
	withJSON(orders, "more")
	a.requireRules(orders, "")

	live := withJSON(newTable(3, "live", "id", "EMAIL", "country"), "old_row")
	a.requireRules(live, "EMAIL:hash old_row:withhold")
	require.Equal(t, []string{"EMAIL", "old_row"}, a.protect(live).Inherited)

	// This one is made while the streamer is away, and the configuration is lost too.
	stopped := newTable(4, "stopped", "id", "email")
	a.start("", orders, live, stopped)
	a.requireRules(stopped, "email:hash")
	a.requireRules(orders, "")
	live.column("EMAIL").Name = "contact"
	a.requireRules(live, "contact:hash old_row:withhold")
}

func TestTheTablesOfAnOlderArchiveAreNotLater(t *testing.T) {
	a := newArchive(t)
	a.state["rules/1"] = []byte(`{"columns": {"2": "drop"}, "names": {"email": "drop"}}`)
	require.NoError(t, a.open(""))
	a.book.IsArchived = func(id uint32) bool { return id <= 2 }
	a.requireRules(newTable(2, "orders", "id", "email"), "")
	require.NotContains(t, a.state, "rules/2")
	a.requireRules(newTable(3, "backup", "id", "email"), "email:drop")
}

func TestKeepLiftsAnInheritedRule(t *testing.T) {
	users := newUsers()
	a := started(t, hashEmail, users)
	backup := withJSON(newTable(2, "backup", "id", "email"), "doc")
	a.requireRules(backup, "email:hash doc:withhold")

	a.start("backup: {columns: {email: keep, doc: keep}}", users, backup)
	a.requireRules(backup, "")
	require.Empty(t, a.protect(backup).Inherited)
	a.requireRules(newTable(3, "third", "id", "email"), "email:hash")

	a.start("users: {columns: {email: keep}}", users, backup)
	a.requireRules(withJSON(newTable(4, "fourth", "id", "email"), "doc"), "")
}

func TestAWithheldColumnIsHiddenInLaterTables(t *testing.T) {
	users := newUsers()
	a := started(t, "users: {new_columns: withhold}", users)
	users.add("note")
	a.requireRules(users, "note:withhold")
	a.requireRules(newTable(2, "backup", "id", "email", "note"), "note:withhold")
}

func TestAnAttachedTableTakesTheRulesOfItsRoot(t *testing.T) {
	events := withJSON(newTable(2, "events", "id", "email"), "payload")
	a := started(t, hashEmail, newUsers(), events)
	march := withJSON(newTable(3, "events_march", "id", "email"), "payload")
	a.requireRules(march, "email:hash payload:withhold")

	march.root = events
	a.requireRules(march, "")
	a.requireRules(events, "")
}

func TestAnHeirKeepsThePlainColumnsOfItsParent(t *testing.T) {
	events := withJSON(newTable(2, "events", "id"), "payload")
	a := started(t, hashEmail, newUsers(), events)
	facts := withJSON(newTable(3, "chunk", "id", "email"), "payload").facts()
	facts.Ancestors = []Ancestor{{ID: 2, Name: public("events"), Columns: map[string]int32{"id": 1, "payload": 2}}}

	table := facts.Describe()
	a.book.Protect(table, facts, nil)
	require.Equal(t, []string{"email"}, table.Inherited)
}

func TestARebuiltTableKeepsItsPlainColumns(t *testing.T) {
	orders := withJSON(newTable(2, "orders", "id", "email"), "details")
	a := started(t, hashEmail, newUsers(), orders)
	shadow := withJSON(newTable(3, "orders_new", "id", "email"), "details")
	a.requireRules(shadow, "email:hash details:withhold")

	name := orders.facts().Name
	a.book.Vacate(name, orders.facts())
	shadow.name = "orders"
	a.requireRules(shadow, "")

	a.book.Created(9, name)
	a.requireRules(newTable(4, "orders", "id", "email"), "email:hash")
}

func TestTheValuesOfAFilterOnAHiddenColumnAreNotStored(t *testing.T) {
	const filter = `"*": {rows: {email: [ann@example.com]}}`
	users := newUsers()
	users.full = true
	a := started(t, filter, users)
	require.Contains(t, string(a.state["rules/1"]), "ann@")

	require.Error(t, a.tryStart(filter+"\nusers: {columns: {email: hash}}", users))
	require.Equal(t, map[string][]string{"email": {}}, a.protect(users).Filter)
	for _, entry := range a.state {
		require.NotContains(t, string(entry), "ann@")
	}

	// With no values the filter lets nothing in, until the configuration has them again.
	require.ErrorContains(t, a.tryStart("users: {columns: {email: keep}}", users), "were not kept")
	a.start(filter+"\nusers: {columns: {email: keep}}", users)
	require.Equal(t, change.Privacy{Filter: map[string][]string{"email": {"ann@example.com"}}}, a.protect(users).Privacy)
}
