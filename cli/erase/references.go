package erase

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/problem"
)

// checkNoReferences refuses while a table that is neither linked nor spared refers to the rows that go.
func (s *search) checkNoReferences(ctx context.Context) error {
	var referring []string
	var example *foreignKey
	for _, key := range s.foreignKeys {
		how, err := s.mayRefer(ctx, key)
		if err != nil {
			return err
		}
		text := fmt.Sprintf("%s (%s, %s)", key.child.name, strings.Join(key.child.names, ", "), how)
		if how != "" && !slices.Contains(referring, text) {
			referring = append(referring, text)
			example = cmp.Or(example, key)
		}
	}
	if example == nil {
		return nil
	}

	last := len(example.child.names) - 1
	fix := fmt.Sprintf("link each table to erase its rows too, as in --tables '%s: {links: {%s: %s.%s}}', "+
		"or keep them, as in --spare %[1]s",
		example.child.name, example.child.names[last], example.parent.name, example.parent.names[last])
	return problem.Newf(fix, "other rows refer to these: %s", strings.Join(referring, ", "))
}

// mayRefer says why rows that stay may refer to rows that go by a key, or returns "" if none does.
func (s *search) mayRefer(ctx context.Context, key *foreignKey) (how string, err error) {
	parentLosesRows := slices.ContainsFunc(key.parent.tables, func(table int64) bool {
		return len(s.plan.request.Tables[table].Seqs) > 0
	})
	if parentLosesRows && (key.child.hidden || key.parent.hidden) {
		const hidden = "by a key that a rule has hidden"
		leadsToChild := func(l *link) bool { return slices.Contains(key.child.tables, l.child) }
		if !slices.ContainsFunc(s.links, leadsToChild) && !s.Force {
			return hidden, nil
		}
		s.plan.note("rows of %s that refer to these only %s are not found", key.child.name, hidden)
	}
	if key.followed || len(key.values) == 0 {
		return "", nil
	}

	for _, table := range key.child.tables {
		erased := s.plan.request.Tables[table].Seqs
		err := s.view.Scan(ctx, table, 1, math.MaxInt64, func(c *change.Change) error {
			if (key.refers(c, c.Before) || key.refers(c, c.After)) && !erased.Has(c.Seq) {
				how = "by a key that does not cascade"
			}
			return nil
		})
		if err != nil {
			return "", err
		}
	}
	return how, nil
}
