package query

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
)

var levelLabels = map[string]bool{"low": true, "it's": true, "high": true}

// In these queries, «a|b» is a label a that must get the type of b.
var comparingQueries = []string{
	`level >«'low'|level» AND«'it''s'|t."Level"»<= t."Level"`,
	`level NOT BETWEEN«'low'|level» AND«'high'|level» HAVING max(level) >=«'low'|max(level)»`,
	`alias >«'low'|alias» AND coalesce(max(level), 'low') <«'high'|coalesce(max(level), 'low')»`,
	`level > 'other' OR lower(level) > 'low' OR level = 'low' OR level <> 'low' OR level ->> 'low'`,
	`'level > ''low''' -- level > 'low'`,
	`$$ level > 'low' $$, e'\' level > ', "level > 'low'"`,
	`x::level > 'low' OR level > 'low'::text OR 'low' < level(1)`,
}

func TestLabelsAreCastToTheirColumnsTypes(t *testing.T) {
	marked := regexp.MustCompile(`«(.*?)\|(.*?)»`)
	for _, query := range comparingQueries {
		got := castLabels(marked.ReplaceAllString(query, "$1"), levelLabels)
		require.Equal(t, marked.ReplaceAllString(query, " cast_to_type($1, $2)"), got)
	}
}

func FuzzCastLabels(f *testing.F) {
	for _, query := range comparingQueries {
		f.Add(query)
	}
	f.Fuzz(func(t *testing.T, query string) {
		require.Equal(t, query, castLabels(query, nil))
		require.GreaterOrEqual(t, len(castLabels(query, levelLabels)), len(query))
	})
}

func TestMergedLabelsKeepTheirPlaces(t *testing.T) {
	got := mergeLabels([]string{"low", "middle", "high"}, []string{"none", "low", "mid", "high", "top"})
	require.Equal(t, []string{"none", "low", "mid", "middle", "high", "top"}, got)
}
