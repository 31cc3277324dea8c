package history

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/filter/tablefilter"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
)

// Sieve chooses the parts of a table's history that are read.
type Sieve struct {
	// File may be nil for every file. Group is called from several goroutines.
	File  func(manifests.File) bool
	Group func(file manifests.File, lookup *parquet.Lookup, group int) (bool, error)
	// Headers leaves the rows' values unread.
	Headers bool
}

// sievesAtOnce files, and so many groups of each, hide a store's latency.
const sievesAtOnce = 8

// Lookup visits, in order, the changes in the row groups that a sieve passes. Unlike Scan, it does not check the files' hashes.
func (v *View) Lookup(ctx context.Context, table int64, sieve Sieve, visit func(*change.Change) error) error {
	type sieved struct {
		*parquet.Lookup
		passed []bool
	}
	files := slices.DeleteFunc(
		slices.Clone(v.Files[table]),
		func(f manifests.File) bool { return sieve.File != nil && !sieve.File(f) },
	)
	for file, err := range store.Ahead(ctx, 0, int64(len(files)-1), sievesAtOnce, func(ctx context.Context, i int64) (s sieved, err error) {
		if s.Lookup, err = parquet.OpenLookup(files[i].Key, store.NewRanged(ctx, v.StoreOf(files[i]), files[i].Key, files[i].Size)); err != nil {
			return s, err
		}
		for passed, err := range store.Ahead(ctx, 0, int64(s.Groups()-1), sievesAtOnce, func(_ context.Context, group int64) (bool, error) {
			return sieve.Group(files[i], s.Lookup, int(group))
		}) {
			s.passed = append(s.passed, passed)
			if err != nil {
				return s, err
			}
		}
		return s, nil
	}) {
		for group := 0; err == nil && group < len(file.passed); group++ {
			if file.passed[group] {
				err = file.ScanGroup(group, v.Descriptions, sieve.Headers, visit)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Scanner is the form of View.Scan.
type Scanner func(ctx context.Context, table, first, last int64, visit func(*change.Change) error) error

// ScanOf is Scan by Lookup, for one table or partition, or with 0 for any.
func (v *View) ScanOf(part int64) Scanner {
	return func(ctx context.Context, table, first, last int64, visit func(*change.Change) error) error {
		return v.Lookup(ctx, table, Sieve{
			File: func(f manifests.File) bool { return f.FirstSeq <= last && f.LastSeq >= first },
			Group: func(_ manifests.File, l *parquet.Lookup, group int) (bool, error) {
				return l.HasSeqs(group, first, last) && (part == 0 || l.HasTable(group, part)), nil
			},
		}, func(c *change.Change) error {
			if c.Seq < first || c.Seq > last || part != 0 && c.Table.ID != part {
				return nil
			}
			return visit(c)
		})
	}
}

// TablesMatching returns, by id, the tables whose latest name matches, also those that are gone. Each pattern must match one.
func (v *View) TablesMatching(patterns tablefilter.Patterns) (tables []*manifests.Table, err error) {
	for _, id := range slices.Sorted(maps.Keys(v.Tables)) {
		if len(patterns) == 0 || patterns.Match(v.Tables[id].Source) {
			tables = append(tables, v.Tables[id])
		}
	}
	for _, pattern := range patterns {
		if !slices.ContainsFunc(tables, func(t *manifests.Table) bool { return pattern.Matches(t.Source) }) {
			return nil, problem.Newf(
				"`waltrail status` lists the tables; a partition goes by its root",
				"no table of the archive matches %q",
				pattern,
			)
		}
	}
	return tables, nil
}

// TableNamed returns the one table that a typed name means. A captured table goes before dropped ones of its name.
func (v *View) TableNamed(name string) (*manifests.Table, error) {
	patterns, err := tablefilter.Parse([]string{name})
	if err != nil || len(patterns) != 1 {
		return nil, problem.Newf("name one such as public.orders", "%.80q does not name one table", name)
	}
	tables, err := v.TablesMatching(patterns)
	if err != nil {
		return nil, err
	}
	if captured := slices.DeleteFunc(
		slices.Clone(tables),
		func(t *manifests.Table) bool { return t.Gone != "" },
	); len(
		captured,
	) > 0 {
		tables = captured
	}
	last := tables[len(tables)-1]
	if i := slices.IndexFunc(tables, func(t *manifests.Table) bool { return t.Source != last.Source }); i >= 0 {
		return nil, problem.Newf(
			"give its schema too, and double quotes for its letter case",
			"%q is ambiguous: it could be %s or %s",
			name,
			tables[i].Source,
			last.Source,
		)
	}
	return last, nil
}

// BindingsOf returns the descriptions of the rows in a table's history, oldest first.
func (v *View) BindingsOf(table int64) (bindings []*parquet.Binding) {
	for _, binding := range v.Descriptions {
		if binding.Shown().ID == table {
			bindings = append(bindings, binding)
		}
	}
	slices.SortFunc(bindings, func(a, b *parquet.Binding) int { return cmp.Compare(a.SchemaID, b.SchemaID) })
	return bindings
}
