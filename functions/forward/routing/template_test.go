package routing

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
)

func FuzzTemplateSpellsBack(f *testing.F) {
	for _, seed := range []string{"user:{id}", "{{{key}}}", "{", "a}b", "{a{b}", "{}", `"a.b".c`, "t=k:{a}"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = ParseColumn(text)
		_, _ = ParseCacheKey(text)
		_, _ = ParseTopic(text)
		template, err := ParseTemplate(text)
		if err != nil {
			return
		}

		var spelt string
		for _, s := range template {
			if s.isPlaceholder {
				spelt += "{" + s.text + "}"
			} else {
				spelt += strings.NewReplacer("{", "{{", "}", "}}").Replace(s.text)
			}
		}
		again, err := ParseTemplate(spelt)
		require.NoError(t, err)
		require.Equal(t, template, again, "%q is spelt as %q", text, spelt)
	})
}

func TestTopics(t *testing.T) {
	partition := &change.Table{
		Name: change.Name{Schema: "public", Name: "p1"},
		Root: &change.Root{ID: 1, Name: change.Name{Schema: "public", Name: "a.b"}},
	}
	for _, test := range []struct{ template, table, schemas, messages string }{
		{template: DefaultTopic, table: "cdc.shop.public.a_u002eb", schemas: "cdc.shop", messages: "cdc.shop.message"},
		{template: "{ Partition }", table: "p1", schemas: "cdc", messages: "cdc.message"},
		{template: "all-{database}", table: "all-shop", schemas: "all-shop", messages: "all-shop"},
	} {
		template, err := ParseTopic(test.template)
		require.NoError(t, err)
		router := New(Settings{Topic: template}, "shop", nil, nil)
		require.Equal(t, test.table, template.topic("shop", partition))
		require.Equal(t, test.schemas, router.SchemaTopic())
		require.Equal(t, test.messages, router.MessageTopic())
	}

	for _, text := range []string{" ", "{", "a}", "{}", "{a{table}", "{id}", "a b", "{{"} {
		_, err := ParseTopic(text)
		require.Error(t, err, text)
	}
}
