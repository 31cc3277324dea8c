package privacy

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
	"github.com/waltrail/waltrail/internal/problem"
)

func TestNewSettingsThatDoNotFitStopTheStreamer(t *testing.T) {
	users := newUsers()
	events := newTable(2, "events", "id", "kind")
	partition := newPartition(3, "events_2026", events)
	for settings, want := range map[string]string{
		"{user: {columns: {email: hash}}}":                         "`user: {columns: {email: hash}}` matches nothing",
		"{users: {columns: {mail: hash}}}":                         "matches nothing",
		"{user: {retention: 1d}}":                                  "matches nothing",
		"{user: {tier: eu}}":                                       "matches nothing",
		"{user: {rows: {email: secret}}}":                          "matches nothing",
		"{users: {rows: {tenant: secret}}}":                        "column tenant is missing, masked or not sent",
		"{users: {rows: {email: secret}, columns: {email: hash}}}": "column email is missing, masked or not sent",
		"{users: {rows: {id: secret}}}":                            "not a valid bigint",
		"{users: {rows: {country: secret}}}":                       "column country; set REPLICA IDENTITY FULL",
		"{events_2026: {rows: {id: 1}}}":                           "is a partition; give it to public.events",
	} {
		err := newArchive(t).tryStart(settings, users, events, partition)
		require.ErrorContains(t, err, want, settings)
		require.NotContains(t, err.Error(), "secret")
		require.True(t, problem.IsPermanent(err))
	}
}

func TestReviewOne(t *testing.T) {
	for settings, want := range map[string]string{
		"{users: {columns: {mail: hash}}}": "names a column that a record of public.users lacks",
		"{users: {columns: {id: drop}}}":   "hides its key column",
	} {
		a := newArchive(t)
		require.NoError(t, a.open(settings))
		require.ErrorContains(t, a.book.ReviewOne(newUsers().facts()), want)
	}

	a := newArchive(t)
	require.NoError(t, a.open("{users*: {columns: {phone: hash, email: drop}}, unseen: {columns: {a: drop}}}"))
	require.NoError(t, a.book.ReviewOne(newUsers().facts()))
	a.requireRules(newUsers(), "email:drop")
}

func TestARowFilterFollowsItsColumnUntilItIsLifted(t *testing.T) {
	users := newUsers()
	users.full = true
	a := started(t, "{users: {rows: {COUNTRY: [FR, DE]}}}", users)
	require.Equal(t, map[string][]string{"country": {"FR", "DE"}}, a.protect(users).Filter)

	users.column("country").Name = "nation"
	users.add("country")
	a.start("{}", users)
	require.Equal(t, map[string][]string{"nation": {"FR", "DE"}}, a.protect(users).Filter)

	a.start("{users: {rows: {nation: IT}}}", users)
	require.Equal(t, map[string][]string{"nation": {"IT"}}, a.protect(users).Filter)

	a.start("{users: {rows: all}}", users)
	require.Nil(t, a.protect(users).Filter)
	a.start("{}", users)
	require.Nil(t, a.protect(users).Filter)
}

func TestAFilterThatLosesItsColumnLetsNothingThrough(t *testing.T) {
	users := newUsers()
	users.full = true
	a := started(t, "{users: {rows: {country: FR}}}", users)

	users.drop("country")
	table := a.protect(users)
	require.Equal(t, change.HistoryOnly, table.Apply)
	require.Equal(t, map[string][]string{"country": {}}, table.Filter)
	row := change.Row{change.Text([]byte("1")), change.Text([]byte("FR"))}
	require.False(t, rowfilter.NewGuard(table, a.keys).FilterRow(row))

	users.add("country")
	table = a.protect(users)
	require.Equal(t, change.Keyed, table.Apply)
	require.Equal(t, map[string][]string{"country": {"FR"}}, table.Filter)
}

func TestRowFiltersAndPartitions(t *testing.T) {
	onlyFrance := map[string][]string{"country": {"FR"}}
	users := newUsers()
	users.full = true

	t.Run("a detached partition keeps its root's filter", func(t *testing.T) {
		partition := newPartition(2, "p1", users)
		a := started(t, "{users: {rows: {country: FR}}}", users, partition)
		require.Equal(t, onlyFrance, a.protect(partition).Filter)
		partition.root = nil
		require.Equal(t, onlyFrance, a.protect(partition).Filter)
	})

	t.Run("an attached table's filter does not spread", func(t *testing.T) {
		attached := newPartition(2, "p1", users)
		attached.root = nil
		a := started(t, "{p1: {rows: {country: FR}}}", users, attached)
		attached.root = users
		require.Equal(t, onlyFrance, a.protect(attached).Filter)
		require.Nil(t, a.protect(newPartition(3, "p2", users)).Filter)
	})
}

func TestATierIsRememberedAndRetentionIsNot(t *testing.T) {
	users := newUsers()
	a := started(t, "{users: {tier: personal, retention: 2h}}", users)
	require.Equal(t, (2 * time.Hour).Milliseconds(), a.protect(users).RetentionMillis)
	require.False(t, a.book.HidesValues())

	users.name = "people"
	require.Equal(t, "personal", a.protect(users).Tier)
	require.Zero(t, a.protect(users).RetentionMillis)

	a.start("{people: {tier: none}}", users)
	require.Empty(t, a.protect(users).Tier)
}

func TestLooksPersonal(t *testing.T) {
	for _, name := range []string{"email", "E-Mail", "billingAddress2", "first_name", "phones", "tax_id", "last_ip"} {
		require.True(t, looksPersonal(Column{Name: name}), name)
	}
	for _, name := range []string{"id", "name", "description", "shipping", "address_id", "password_changed_at"} {
		require.False(t, looksPersonal(Column{Name: name}), name)
	}
	require.False(t, looksPersonal(Column{Name: "email_verified", Type: change.Type{Kind: change.Bool}}))
	require.True(t, looksPersonal(Column{Name: "origin", Address: true}))
}

func TestUnclassifiedColumnsFailOnceThereIsARule(t *testing.T) {
	users := newTable(1, "users", "id", "email", "phone")
	partition := newPartition(2, "p1", users)
	findings := func(settings string) []problem.Finding {
		return started(t, settings, users, partition).book.Unclassified([]*Facts{users.facts(), partition.facts()})
	}

	for _, test := range []struct {
		settings string
		severity problem.Severity
		columns  string
	}{
		{"{}", problem.Warning, "email, phone"},
		{"{users: {new_columns: withhold}}", problem.Failure, "email, phone"},
		{hashEmail, problem.Failure, "phone"},
	} {
		found := findings(test.settings)
		require.Len(t, found, 1)
		require.Equal(t, test.severity, found[0].Severity)
		require.Contains(t, found[0].Detail, "look personal: "+test.columns)
	}
	require.Empty(t, findings("{users: {columns: {email: hash, phone: keep}}}"))
}

func TestAFilterKeepsTheValuesOfNoMaskedColumn(t *testing.T) {
	table := &change.Table{Columns: []change.Column{{Name: "a", Mask: change.Hash}, {Name: "b", Mask: change.Hash}}}
	table.Filter = map[string][]string{"a": {"secret"}, "b": {"secret"}}
	require.Contains(t, checkFilter(table, &Facts{}), "column a is missing, masked or not sent")
	require.Equal(t, map[string][]string{"a": {}, "b": {}}, table.Filter)
}
