package events

import (
	"slices"
	"strings"
	"testing"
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
		for i, part := range template {
			if i%2 == 1 {
				spelt += "{" + part + "}"
			} else {
				spelt += strings.NewReplacer("{", "{{", "}", "}}").Replace(part)
			}
		}
		if again, err := ParseTemplate(spelt); err != nil || !slices.Equal(again, template) {
			t.Fatalf("%q is %q, but %q is %q: %v", text, template, spelt, again, err)
		}
	})
}
