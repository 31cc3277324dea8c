package tableconfig

import (
	"testing"
	"time"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
)

var users = change.Name{Schema: "public", Name: "users"}

func parse(t *testing.T, text string) *Settings {
	var settings Settings
	require.NoError(t, settings.Set(text))
	return &settings
}

func TestPrivacySettings(t *testing.T) {
	for text, want := range map[string]Privacy{
		"":                                  {},
		"columns: {Email: HASH, ssn: drop}": {Columns: map[string]change.Mask{"Email": change.Hash, "ssn": change.Drop}},
		"New-Columns: Withhold":             {NewColumns: change.Withhold},
		"rows: {a: [007, 8], b: ' x'}":      {Rows: rowfilter.Filter{"a": {"007", "8"}, "b": {" x"}}},
		"rows: all":                         {Rows: rowfilter.Filter{}},
		"tier: Personal":                    {Tier: "personal"},
		"retention: 400d":                   {Retention: new(400 * 24 * time.Hour)},
		"retention: forever":                {Retention: new(time.Duration)},
	} {
		require.Equal(t, want, parse(t, "users: {"+text+"}").Entries[0].Privacy, text)
	}
}

func TestLinks(t *testing.T) {
	for target, want := range map[string]string{`users.id`: "id", `public.users."a.""b"""`: `a."b"`} {
		links := parse(t, "orders: {links: {user_id: '"+target+"'}}").Entries[0].Links
		require.Len(t, links, 1)
		require.Equal(t, "user_id", links[0].Column)
		require.True(t, links[0].Parent.Match(users))
		require.Equal(t, want, links[0].ParentColumn)
	}
}

// A mistake that was ignored could leave a column unmasked.
func TestMistakesAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		"[users]":                                "not settings by table",
		"a.b.c: {}":                              "more than one dot",
		"users: hash":                            "not a list of settings",
		"users: {colums: {email: hash}}":         `did you mean "columns"?`,
		"users:\n  columns:\n  email: hash":      "names no columns",
		"users: {columns: {}}":                   "names no columns",
		"users: {columns: [email]}":              "names no columns",
		"users: {columns: {email: hide}}":        "email: \"hide\" is none of the rules",
		"users: {columns: {email: withhold}}":    "none of the rules",
		"users: {columns: {email: }}":            "none of the rules",
		"users: {columns: {a: hash, a: keep}}":   "named twice",
		"users: {new_columns: drop}":             "write withhold or keep",
		"users: {rows: none}":                    "names no columns",
		"users: {rows: {a: []}}":                 "not a value or a list",
		"users: {rows: {a: [1, null]}}":          "not a value or a list",
		"users: {tier: ../x}":                    "cannot name a tier",
		"users: {retention: 0}":                  "too short",
		"users: {retention: 90}":                 "not a duration",
		"users: {links: {user_id: users}}":       "not a table and its column",
		"users: {links: {user_id: a.b.users.c}}": "more than one dot",
		"users: {current: yes}":                  "write table, view or off",
	} {
		require.ErrorContains(t, new(Settings).Set(text), want, text)
	}
}

func TestLaterEntriesOverrideOnlyWhatTheyName(t *testing.T) {
	settings := parse(t, `
"*": {columns: {email: drop, ssn: drop, missing: drop}, rows: {id: 1}, tier: eu, retention: 1d, new_columns: withhold}
orders: {tier: other}
users: {columns: {EMAIL: hash}, rows: all, retention: forever}`)
	table := &change.Table{Columns: []change.Column{{Name: "id"}, {Name: "email"}, {Name: "ssn"}}}

	require.Equal(t, Privacy{
		Columns:    map[string]change.Mask{"email": change.Hash, "ssn": change.Drop},
		NewColumns: change.Withhold,
		Rows:       rowfilter.Filter{},
		Tier:       "eu",
		Retention:  new(time.Duration),
	}, Merge(settings.Matching(users), table))
}

func TestAnExactSpellingWinsOverOneInAnotherCase(t *testing.T) {
	settings := parse(t, "users: {columns: {Note: keep, note: drop}}")
	table := &change.Table{Columns: []change.Column{{Name: "Note"}, {Name: "NOTE"}}}

	want := map[string]change.Mask{"Note": Keep, "NOTE": change.Drop}
	require.Equal(t, want, Merge(settings.Matching(users), table).Columns)
}

func TestWarehouseSettingsOverrideTheDefaults(t *testing.T) {
	settings := parse(t, `{"*": {current: view, load_interval: 1h}, users: {current: off, keep_deleted: no, tier: eu}}`)
	defaults := Warehouse{Current: "table", KeepDeleted: true, SoftDelete: "gone"}

	want := Warehouse{Current: "off", Interval: time.Hour, SoftDelete: "gone"}
	require.Equal(t, want, settings.Warehouse(users, defaults))
	want = Warehouse{Current: "view", Interval: time.Hour, KeepDeleted: true, SoftDelete: "gone"}
	require.Equal(t, want, settings.Warehouse(change.Name{Schema: "public", Name: "orders"}, defaults))
}

func TestStepsOfOneCommandShareTheFlag(t *testing.T) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	first := Flag(flags)
	second := Flag(flags)
	require.NoError(t, flags.Parse([]string{"--tables={a: {}}", "--tables={b: {}}"}))
	require.Same(t, first, second)
	require.Len(t, first.Entries, 2)
}
