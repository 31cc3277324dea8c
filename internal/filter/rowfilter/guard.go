package rowfilter

import (
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mask"
)

// Guard applies a description's own filter and masks to the source's rows. One goroutine may use it.
type Guard struct {
	Matcher
	table  *change.Table
	masker *mask.Masker
}

// NewGuard returns nil for a description with neither. The description's keys must be unlocked.
func NewGuard(table *change.Table, keys *mask.Keyring) *Guard {
	if len(table.Filter) == 0 && !mask.Masks(table) {
		return nil
	}
	matcher, err := Filter(table.Filter).Bind(table)
	if err != nil {
		// A filter that cannot be applied lets nothing through. The description says so.
		matcher = Matcher{0: {}}
	}
	return &Guard{Matcher: matcher, table: table, masker: keys.Masker()}
}

// Pass masks a row in place if the filter takes it. A nil guard passes every row as it is.
func (g *Guard) Pass(row change.Row) bool {
	if g == nil {
		return true
	}
	taken := g.Takes(row)
	if taken {
		g.masker.Row(g.table, row)
	}
	return taken
}

// Screen applies the filter and masks to a change, and reports whether anything of it is archived.
func (g *Guard) Screen(c *change.Change) bool {
	if g == nil || c.Op == change.Truncate {
		return true
	}
	was := g.Takes(c.Before)
	is := g.Takes(c.After)
	switch crossed := c.Op == change.Update && g.Decides(c.Before) && was != is; {
	case c.Op == change.Delete && !was, c.Op != change.Delete && !is && !crossed:
		return false
	case crossed && was:
		c.Op, c.After, c.Source = change.Delete, c.After[:0], append(
			slices.Clip(c.Source),
			change.Pair{Key: change.FilterKey, Value: "left"},
		)
	case crossed:
		c.Op, c.Before, c.Source = change.Insert, c.Before[:0], append(
			slices.Clip(c.Source),
			change.Pair{Key: change.FilterKey, Value: "entered"},
		)
	}
	g.masker.Row(g.table, c.Before)
	g.masker.Row(g.table, c.After)
	return true
}
