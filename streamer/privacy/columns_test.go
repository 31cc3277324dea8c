package privacy

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mask"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
)

const hashEmail = "{users: {columns: {email: hash}}}"

func TestWithoutRulesNothingChangesOrIsStored(t *testing.T) {
	users := newUsers()
	a := newArchive(t)
	require.NoError(t, a.open("{}"))

	require.Equal(t, users.facts().Describe(), a.protect(users))
	require.False(t, a.book.InUse())
	require.False(t, a.book.HidesValues())
	require.Empty(t, a.state)
}

func TestEachRuleReachesTheRows(t *testing.T) {
	users := newTable(1, "users", "id", "email", "name", "phone", "country", "ssn")
	a := started(t, "{users: {columns: {EMAIL: hash, name: redact, phone: encrypt, country: keep, ssn: drop}}}", users)
	a.requireRules(users, "email:hash name:redact phone:encrypt ssn:drop")
	require.True(t, a.book.HidesValuesOf(1))
	require.True(t, a.book.HidesColumn(1, users.column("ssn").ID))
	require.False(t, a.book.HidesColumn(1, users.column("country").ID))

	table := a.protect(users)
	require.NoError(t, a.keys.UnlockTable(t.Context(), table, change.Hash, change.Encrypt))
	require.ErrorContains(t, new(mask.Keyring).UnlockTable(t.Context(), table, change.Hash), "no key")

	var row change.Row
	for _, text := range []string{"7", "secret@example.com", "secret name", "secret phone", "FR"} {
		row = append(row, change.Text([]byte(text)))
	}
	require.True(t, rowfilter.NewGuard(table, a.keys).FilterRow(row))
	for _, value := range row {
		require.NotContains(t, string(value.Text), "secret")
	}
	require.Equal(t, "FR", string(row[4].Text))
}

func TestRulesOutlastTheirLinesUntilKeepLiftsThem(t *testing.T) {
	users := newUsers()
	a := started(t, hashEmail, users)

	a.start("{}", users)
	a.requireRules(users, "email:hash")
	require.True(t, a.book.HidesValues())

	a.start("{users: {columns: {email: keep}}}", users)
	a.requireRules(users, "")
	a.start("{}", users)
	a.requireRules(users, "")
	require.False(t, a.book.HidesValues())
}

func TestRulesFollowRenames(t *testing.T) {
	users := newUsers()
	a := started(t, hashEmail, users)

	users.name = "people"
	users.column("email").Name = "contact"
	a.requireRules(users, "contact:hash")

	a.start(hashEmail, users)
	a.requireRules(users, "contact:hash")
	require.Contains(t, a.log.String(), "a rule matches nothing any more")
}

func TestAnOldKeepDoesNotUncoverAColumnThatTakesItsName(t *testing.T) {
	const settings = "{users: {columns: {email: hash, country: keep}}}"
	users := newUsers()
	a := started(t, settings, users)

	users.drop("country")
	users.column("email").Name = "country"
	a.requireRules(users, "country:hash")
	a.start(settings, users)
	a.requireRules(users, "country:hash")
}

func TestAColumnThatIsAddedAgainStaysHidden(t *testing.T) {
	users := newUsers()
	a := started(t, hashEmail, users)
	a.start("{}", users)

	users.drop("email")
	users.add("Email")
	a.requireRules(users, "Email:hash")
}

func TestALaterEntryOverridesAnEarlierOne(t *testing.T) {
	users := newUsers()
	staff := newTable(2, "staff", "id", "email")
	a := started(t, `{"*": {columns: {email: drop}}, staff: {columns: {email: keep}}}`, users, staff)
	a.requireRules(users, "email:drop")
	a.requireRules(staff, "")
	a.requireRules(newTable(3, "created_later", "id", "email"), "email:drop")
}

func TestAPartitionStaysCoveredOnceDetached(t *testing.T) {
	users := newUsers()
	partition := newPartition(2, "p2026", users)
	a := started(t, "{users: {columns: {email: hash}, tier: personal}}", users, partition)
	a.requireRules(partition, "email:hash")

	partition.root = nil
	partition.column("email").Name = "contact"
	a.start("{}", users, partition)
	a.requireRules(partition, "contact:hash")
	require.Equal(t, "personal", a.protect(partition).Tier)
}

func TestNewColumnsAreWithheldUntilTheyHaveARule(t *testing.T) {
	users := newUsers()
	a := started(t, "{users: {new_columns: withhold}}", users)
	a.requireRules(users, "")

	// Columns that are added while the streamer is down are new too.
	users.add("phone")
	users.add("plan")
	a.start("{users: {new_columns: withhold}}", users)
	a.requireRules(users, "phone:withhold plan:withhold")

	a.start("{users: {columns: {phone: hash, plan: keep}}}", users)
	users.add("note")
	a.requireRules(users, "phone:hash note:withhold")

	a.start("{users: {new_columns: keep}}", users)
	users.add("colour")
	a.requireRules(users, "phone:hash note:withhold")
}

func TestGeneratedColumns(t *testing.T) {
	for _, test := range []struct {
		name, expression, rule string
		unsent                 bool
		want                   string
		keepsExpression        bool
	}{
		{name: "reads a hidden column", expression: "lower(EMAIL)", want: "derived:drop"},
		{name: "reads a similar name", expression: "lower(email_kind)", keepsExpression: true},
		{name: "has its own mask", expression: "lower(email)", rule: ", derived: hash", want: "derived:hash"},
		{name: "is kept", expression: "lower(email)", rule: ", derived: keep"},
		{name: "is not sent", expression: "lower(email)", rule: ", derived: keep", unsent: true, want: "derived:drop"},
	} {
		t.Run(test.name, func(t *testing.T) {
			// It stands before the column that it reads.
			users := newTable(1, "users", "id", "derived", "email")
			users.column("derived").Generated = test.expression
			users.column("derived").Unsent = test.unsent
			a := started(t, "{users: {columns: {email: hash"+test.rule+"}}}", users)

			a.requireRules(users, "email:hash "+test.want)
			require.Equal(t, test.keepsExpression, a.protect(users).Columns[1].Generated != "")
		})
	}
}

func TestDefaultsAreMaskedExactlyOnce(t *testing.T) {
	users := newUsers()
	users.column("email").Fill = new("nobody@example.com")
	a := started(t, hashEmail, users)
	hashed := string(a.keys.Masker().Text(change.Hash, []byte("nobody@example.com")))
	first := a.protect(users)
	require.Equal(t, hashed, *first.Columns[1].Fill)

	// A source carries the default over from the previous schema.
	users.column("email").Fill = &hashed
	second := users.facts().Describe()
	a.book.Protect(second, users.facts(), first)
	require.Equal(t, hashed, *second.Columns[1].Fill)

	a.start("{users: {columns: {email: redact}}}", users)
	third := users.facts().Describe()
	a.book.Protect(third, users.facts(), second)
	require.Nil(t, third.Columns[1].Fill)
}

func TestAnUnsureColumnIsWithheldOnlyWhileThereIsDoubt(t *testing.T) {
	users := newUsers()
	a := started(t, hashEmail, users)

	users.unsure = "country"
	a.requireRules(users, "email:hash country:withhold")
	users.unsure = ""
	a.requireRules(users, "email:hash")
}

func TestMaskedKeys(t *testing.T) {
	for rule, usable := range map[string]bool{"hash": true, "encrypt": true, "redact": false, "drop": false} {
		users := newUsers()
		a := newArchive(t)
		err := a.tryStart("{users: {columns: {id: "+rule+"}}}", users)
		if !usable {
			require.ErrorContains(t, err, "hides its key column id; give that column the rule hash, encrypt or keep")
			continue
		}
		require.NoError(t, err)
		require.Equal(t, change.Keyed, a.protect(users).Apply)
		require.Equal(t, []int32{1}, a.protect(users).Key)
	}

	users := newUsers()
	users.full = true
	require.ErrorContains(t, newArchive(t).tryStart("{users: {columns: {id: drop}}}", users), "its primary key")
}

func TestAHiddenColumnThatBecomesTheKey(t *testing.T) {
	const settings = "{users: {columns: {email: redact}}}"
	users := newUsers()
	a := started(t, settings, users)
	users.drop("id")

	// The rule is not new, so the streamer starts, but the table has no state.
	a.start(settings, users)
	table := a.protect(users)
	require.Equal(t, change.HistoryOnly, table.Apply)
	require.Contains(t, table.Incomplete, "key column email")
	require.Nil(t, table.Key)
	require.Nil(t, table.PrimaryKey)

	// With whole old rows, no key is needed.
	users.full = true
	table = a.protect(users)
	require.Equal(t, change.Multiset, table.Apply)
	require.Empty(t, table.Incomplete)
}

func TestAnArchiveRefusesAnotherKey(t *testing.T) {
	a := started(t, hashEmail, newUsers())

	other, err := mask.NewKeyring("another key that is long enough", "")
	require.NoError(t, err)
	a.keys = other
	require.ErrorContains(t, a.open("{}"), "not the one that the archive was written with")

	a.keys = new(mask.Keyring)
	require.ErrorContains(t, a.open("{}"), "there is no key")

	fresh := newArchive(t)
	fresh.keys = new(mask.Keyring)
	require.ErrorContains(t, fresh.open(hashEmail), "needs a key")
}

func TestTheStoredState(t *testing.T) {
	users := newUsers()
	a := started(t, "{users: {tier: eu, retention: 30d, new_columns: withhold, columns: {email: drop}}}", users)

	require.Len(t, a.state, 2)
	require.JSONEq(t, `{"lines": [
		"users: {columns: {email: drop}}", "users: {new_columns: withhold}",
		"users: {retention: 30d}", "users: {tier: eu}"
	], "hidden": [{"name": "email", "rule": "drop"}]}`, string(a.state["rules"]))
	require.JSONEq(t, `{
		"columns": {"1": "existing", "2": "drop", "3": "existing"},
		"names": {"email": "drop"}, "new_columns": "withhold", "tier": "eu", "hidden_before": 0
	}`, string(a.state["rules/1"]))

	a.book.Forget(1)
	require.NotContains(t, a.state, "rules/1")

	for _, key := range []string{"rules", "rules/1", "rules/x"} {
		err := a.book.Load(map[string]json.RawMessage{key: []byte("[]")}, nil)
		require.ErrorContains(t, err, "read the stored "+key)
	}
}

// The model is that a column which has once been hidden stays so, and that one which never had a hidden column's name
// is never hidden.
func TestNoSchemaChangeOrRestartUncoversAColumn(t *testing.T) {
	const settings = "{t: {columns: {a: redact, b: drop, c: keep}}}"
	names := []string{"a", "b", "c", "d", "e", "f"}
	for seed := range uint64(10) {
		random := rand.New(rand.NewPCG(seed, 0))
		source := newTable(1, "t", "id", "a", "b", "c", "d")
		a := started(t, settings, source)
		wasHidden := map[int32]bool{2: true, 3: true}
		hiddenNames := map[string]bool{"a": true, "b": true}
		mayBeHidden := map[int32]bool{}

		for step := range 25 {
			name := names[random.IntN(len(names))]
			isFree := len(source.facts().Describe().FindColumns(name)) == 0
			switch action := random.IntN(6); {
			case action == 0:
				source.name = fmt.Sprint("t", step)
			case action == 1 && random.IntN(3) == 0:
				a.start("{}", source)
			case !isFree:
				source.drop(name)
			case action < 4 && len(source.columns) > 1:
				source.columns[1+random.IntN(len(source.columns)-1)].Name = name
			default:
				source.add(name)
			}

			rules := columnRules(a.protect(source))
			for _, c := range source.columns {
				mayBeHidden[c.ID] = mayBeHidden[c.ID] || wasHidden[c.ID] || hiddenNames[c.Name]
				isHidden := rules[c.ID].mask != ""
				require.True(t, isHidden || !wasHidden[c.ID], "seed %d, step %d: %s is uncovered", seed, step, c.Name)
				require.True(t, !isHidden || mayBeHidden[c.ID], "seed %d, step %d: %s is hidden", seed, step, c.Name)
				if isHidden {
					wasHidden[c.ID] = true
					hiddenNames[strings.ToLower(c.Name)] = true
				}
			}
		}
	}
}

func TestKeepingAColumnLeavesTheRuleOfOneThatDiffersInCase(t *testing.T) {
	table := newTable(1, "t", "id", "b", "B")
	a := started(t, "{t: {columns: {b: drop}}}", table)
	a.start("{t: {columns: {B: keep}}}", table)
	a.start("{}", table)
	table.drop("b")
	table.add("b")

	var archived []string
	for _, column := range a.protect(table).Columns {
		archived = append(archived, column.Name)
	}
	require.Equal(t, []string{"id", "B"}, archived)
}
