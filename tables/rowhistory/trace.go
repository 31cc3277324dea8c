// Package rowhistory follows rows through a table's history, across changes of their keys and of the table.
package rowhistory

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/tables/history"
)

const (
	// maxPasses bounds how many changes of its key a row is followed back through.
	maxPasses = 200
	maxBytes  = 1 << 30
)

// ErrTooMuch means that the rows have more history than a trace takes.
var ErrTooMuch = errors.New("too much history")

// Query says which rows are followed.
type Query struct {
	// Tables are a table's Family.
	Tables []int64
	// Wants is asked about each old and new image of a row.
	Wants func(c *change.Change, image change.Row) bool
	// Keys, if set, has inserts with the keys of all that is wanted. Otherwise First, if set, says where that may be.
	Keys  []*change.Change
	First *history.Sieve
	// Whole reads every file, and checks its hash.
	Whole bool
	// Onward allows leaving out what came before the wanted changes, where each change has its old row.
	Onward bool
}

// Family returns a table, and those in whose history its partitions or it have been at other times.
func Family(view *history.View, table int64) []int64 {
	parts := map[int64]bool{}
	family := map[int64]bool{table: true}
	for _, d := range view.BindingsOf(table) {
		parts[d.ID] = true
	}
	for _, d := range view.Descriptions {
		if parts[d.ID] {
			family[d.Shown().ID] = true
		}
	}
	return slices.Sorted(maps.Keys(family))
}

// Trace collects the wanted changes, and all that share a key with those, until no new key turns up.
func Trace(ctx context.Context, view *history.View, query Query) (*Lives, error) {
	t := &tracer{Query: query, view: view, keys: newKeySet(view, query.Tables)}
	for _, c := range query.Keys {
		t.keys.add(c)
	}
	sieve := query.First
	if len(query.Keys) > 0 {
		sieve = t.keys.sieve()
	}
	for pass := range maxPasses {
		known := t.keys.size
		if err := t.pass(ctx, sieve); err != nil {
			return nil, err
		}
		if t.keys.size == known || query.Onward && pass > 0 && t.keys.fullBefore {
			return newLives(view, t.found, query.Wants), nil
		}
		sieve = t.keys.sieve()
	}
	return nil, problem.Newf(
		"choose the rows by a column that does not change",
		"%w: a row has had more than %d keys, or as many versions in a table with no key",
		ErrTooMuch,
		maxPasses,
	)
}

type tracer struct {
	Query
	view *history.View
	keys *keySet
	// found has changes in their binary form.
	found [][]byte
	size  int
}

func (t *tracer) pass(ctx context.Context, sieve *history.Sieve) (err error) {
	t.found = nil
	t.size = 0
	if sieve == nil {
		sieve = &history.Sieve{Group: func(manifests.File, *parquet.Lookup, int) (bool, error) { return true, nil }}
	}
	for i := 0; err == nil && i < len(t.Tables); i++ {
		if t.Whole {
			err = t.view.Scan(ctx, t.Tables[i], 1, math.MaxInt64, t.collect)
		} else {
			err = t.view.Lookup(ctx, t.Tables[i], *sieve, t.collect)
		}
	}
	return err
}

func (t *tracer) collect(c *change.Change) error {
	if c.Op != change.Truncate && !t.Wants(c, c.After) && !t.Wants(c, c.Before) && !t.keys.has(c) {
		return nil
	}
	t.keys.add(c)
	encoded := slices.Clone(change.AppendChange(nil, c))
	t.found = append(t.found, encoded)
	t.size += len(encoded)
	if t.size+t.keys.size > maxBytes {
		return problem.Newf(
			"take fewer rows at a time, or use `waltrail restore --at` or `waltrail query`",
			"%w: these rows of %s have more than 1 GiB of changes",
			ErrTooMuch,
			c.Table.Shown().Name,
		)
	}
	return nil
}
