package privacy

import (
	"encoding/json"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/filter/tablefilter"
)

func public(name string) change.Name { return change.Name{Schema: "public", Name: name} }

// selectionState is what outlasts a session.
type selectionState map[string]json.RawMessage

func (state selectionState) load(t *testing.T, include, exclude string) *Selection {
	given, err := tablefilter.New([]string{include}, []string{exclude})
	require.NoError(t, err)
	s := NewSelection(given, slog.New(slog.DiscardHandler))
	require.NoError(t, s.Load(state, func(key string, value json.RawMessage) { state[key] = value }))
	return s
}

func (state selectionState) start(t *testing.T, include, exclude string) *Selection {
	s := state.load(t, include, exclude)
	s.Remember()
	return s
}

func taken(s *Selection, names ...string) (list []string) {
	for _, name := range names {
		if s.Takes(public(name)) {
			list = append(list, name)
		}
	}
	return list
}

func TestOnlyAnExplicitIncludeLiftsAnExclusion(t *testing.T) {
	state := selectionState{}
	steps := []struct {
		include, exclude string
		want             []string
	}{
		{"", "cards, tmp_*", []string{"orders"}},
		{"", "", []string{"orders"}},
		{"public.CARDS", "", []string{"cards"}},
		{"public.CARDS", "", []string{"cards"}},
		{"", "", []string{"orders", "cards"}},
		{"public.*", "cards", []string{"orders"}},
		{"public.*", "", []string{"orders"}},
		{"*, cards", "cards", []string{"orders"}},
		{"*, tmp_a", "", []string{"orders", "tmp_a"}},
		{"*, tmp_*", "", []string{"orders", "tmp_a", "tmp_b"}},
		{"orders", "", []string{"orders"}},
		{"", "", []string{"orders"}},
	}
	for i, step := range steps {
		s := state.start(t, step.include, step.exclude)
		require.Equal(t, step.want, taken(s, "orders", "cards", "tmp_a", "tmp_b"), "step %d", i)
		for _, name := range step.want {
			require.True(t, s.Filter().Takes(public(name)), "the server must send %s in step %d", name, i)
		}
	}
}

func TestAnExclusionFollowsItsTable(t *testing.T) {
	state := selectionState{}
	s := state.start(t, "", "cards, tmp_*")
	s.Follow(7, public("cards"))
	s.SaveFollowed()

	s = state.start(t, "", "")
	s.Follow(7, public("cards_old"))
	s.Rename(public("tmp_a"), public("a"))
	s.Vacate(public("orders"))
	s.Rename(public("tmp_orders"), public("orders"))
	s.Vacate(public("items"))
	s.Rename(public("cards"), public("items"))
	names := []string{"cards_old", "a", "orders", "items"}
	require.Equal(t, []string{"orders"}, taken(state.start(t, "", ""), names...))

	state.start(t, "*, cards_old", "")
	require.Equal(t, []string{"cards_old", "orders"}, taken(state.start(t, "", ""), names...))
}

func TestANewLiteralPatternMustMatch(t *testing.T) {
	state := selectionState{}
	tables := []change.Name{public("tokens"), public("a*b")}
	for _, typo := range []string{"token", "other.tokens", `"Tokens"`, `"a*"`} {
		require.ErrorContains(t, state.load(t, "", typo).CheckPatterns(tables), "matches no table", typo)
	}
	require.NoError(t, state.load(t, "", `TOKENS, later*, "a*b"`).CheckPatterns(tables))

	state.start(t, "", "tokens")
	require.NoError(t, state.load(t, "", "Tokens").CheckPatterns(nil), "its table may be dropped")
}
