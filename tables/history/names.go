package history

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// SafeName spells a name in the lowercase letters, digits and underscores that every engine takes.
func SafeName(name string) string {
	var safe strings.Builder
	for i, letter := range strings.ToLower(name) {
		switch {
		case letter >= '0' && letter <= '9' && i == 0:
			safe.WriteString("_" + string(letter))
		case letter >= 'a' && letter <= 'z', letter >= '0' && letter <= '9':
			safe.WriteRune(letter)
		case letter > unicode.MaxASCII:
			fmt.Fprintf(&safe, "_u%04x", letter)
		default:
			safe.WriteByte('_')
		}
	}
	if safe.Len() == 0 {
		return "_"
	}
	return safe.String()[:min(safe.Len(), 200)]
}

// claim is one table's or field's wish for a name.
type claim struct {
	id     int64
	wanted string
	// exact means that the source spells it just so.
	exact bool
	live  bool
	// name is what it has, if anything, and then what it gets.
	name string
}

var numbered = regexp.MustCompile(`^_\d+$`)

// settle gives each claim a name of its own. Whatever is live keeps its name where it can, and goes before what is not.
// Take reserves a name, or reports false.
func settle(claims []*claim, take func(name string) bool) {
	grant := func(c *claim, name string) bool {
		if !take(name) {
			return false
		}
		c.name = name
		return true
	}
	grantAny := func(c *claim, stem string) bool {
		for n, name := 2, stem; !grant(c, name); n++ {
			name = fmt.Sprintf("%s_%d", stem, n)
		}
		return true
	}
	open := slices.Clone(claims)
	for _, round := range []func(c *claim) bool{
		func(c *claim) bool { return c.live && c.name == c.wanted && take(c.name) },
		func(c *claim) bool { return c.live && c.exact && grant(c, c.wanted) },
		func(c *claim) bool {
			suffix, found := strings.CutPrefix(c.name, c.wanted)
			return c.live && found && numbered.MatchString(suffix) && take(c.name)
		},
		func(c *claim) bool { return c.live && grantAny(c, c.wanted) },
		func(c *claim) bool { return strings.HasPrefix(c.name, c.wanted) && take(c.name) },
		func(c *claim) bool { return grant(c, c.wanted) || grantAny(c, fmt.Sprintf("%s__%d", c.wanted, c.id)) },
	} {
		var left []*claim
		for _, c := range open {
			if !round(c) {
				left = append(left, c)
			}
		}
		open = left
	}
}
