package privacy

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/config"
	"github.com/waltrail/waltrail/internal/config/tableconfig"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
)

// masksOf returns the rule of every column of the source, by id.
func masksOf(table *change.Table) map[int32]change.Omitted {
	masks := map[int32]change.Omitted{}
	for _, c := range table.Columns {
		masks[c.ID] = change.Omitted{ID: c.ID, Name: c.Name, Mask: c.Mask}
	}
	for _, omitted := range table.Omitted {
		masks[omitted.ID] = omitted
	}
	return masks
}

func filterByID(table *change.Table) string {
	byID := map[int32][]string{}
	for name, values := range table.Filter {
		for _, position := range table.Find(name) {
			byID[table.Columns[position].ID] = values
		}
	}
	return fmt.Sprintf("%d %q", len(table.Filter), byID)
}

// Changes says in words how the rules changed, and whether the rows archived so far no longer fit them. Old is nil for a new table.
func Changes(old, table *change.Table) (words []string, needsCopy bool) {
	old = cmp.Or(old, &change.Table{})
	before := masksOf(old)
	after := masksOf(table)
	for _, id := range slices.Sorted(maps.Keys(after)) {
		if was, known := before[id]; was.Mask != after[id].Mask {
			words = append(
				words,
				fmt.Sprintf("rule for column %s: %s", after[id].Name, cmp.Or(after[id].Mask, tableconfig.Keep)),
			)
			needsCopy = needsCopy || known && (!was.Mask.LeavesOut() || !after[id].Mask.LeavesOut())
		}
	}
	if filterByID(old) != filterByID(table) {
		words = append(
			words,
			"rule for rows: "+cmp.Or(strings.Join(rowfilter.Filter(table.Filter).Columns(), ", "), "all"),
		)
		needsCopy = true
	}
	if (old.Incomplete == "") != (table.Incomplete == "") {
		words = append(words, cmp.Or(table.Incomplete, "the rules fit again"))
		needsCopy = true
	}
	if old.Tier != table.Tier {
		words = append(words, "tier: "+cmp.Or(table.Tier, tableconfig.NoTier))
	}
	if retention := config.Duration(
		table.RetentionMillis,
	) * config.Duration(
		time.Millisecond,
	); old.RetentionMillis != table.RetentionMillis &&
		retention == 0 {
		words = append(words, "retention: forever")
	} else if old.RetentionMillis != table.RetentionMillis {
		words = append(words, "retention: "+retention.String())
	}
	return words, needsCopy
}

// Differences says in words how a description changed.
func Differences(old, table *change.Table) []string {
	var words []string
	say := func(changed bool, format string, args ...any) {
		if changed {
			words = append(words, fmt.Sprintf(format, args...))
		}
	}
	say(old.Name.Name != table.Name.Name, "rename table %s to %s", old.Name.Name, table.Name.Name)
	say(old.Schema != table.Schema, "move table from schema %s to %s", old.Schema, table.Schema)
	was := old.Shown()
	is := table.Shown()
	say(was.ID != is.ID && old.Root != nil, "detach partition %s from %s", table.Name, was.Name)
	say(was.ID != is.ID && table.Root != nil, "attach partition %s to %s", table.Name, is.Name)
	say(
		was.ID == is.ID && table.Root != nil && was.Name != is.Name,
		"rename partitioned table %s to %s",
		was.Name,
		is.Name,
	)
	if was.ID != is.ID {
		return words
	}
	oldMasks := masksOf(old)
	masks := masksOf(table)
	for _, c := range old.Columns {
		_, stays := masks[c.ID]
		say(!stays, "drop column %s", c.Name)
	}
	for _, c := range table.Columns {
		i := old.Position(c.ID)
		say(i < 0 && oldMasks[c.ID].Mask == "", "add column %s %s", c.Name, c.SourceType)
		if i < 0 {
			continue
		}
		before := old.Columns[i]
		say(before.Name != c.Name, "rename column %s to %s", before.Name, c.Name)
		say(
			before.SourceType != c.SourceType,
			"retype column %s from %s to %s",
			c.Name,
			before.SourceType,
			c.SourceType,
		)
		say(before.NotNull != c.NotNull || before.Generated != c.Generated, "alter column %s", c.Name)
	}
	say(!slices.Equal(old.PrimaryKey, table.PrimaryKey) || old.Deferrable != table.Deferrable, "change primary key")
	say(
		!slices.Equal(old.Key, table.Key) || old.InsertOnly != table.InsertOnly || old.FullBefore != table.FullBefore,
		"change replica identity",
	)
	return words
}
