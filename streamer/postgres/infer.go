package postgres

import (
	"cmp"
	"context"
	"slices"

	"github.com/jackc/pglogrepl"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/streamer/privacy"
)

// A Relation message has its columns' names and types, but not their numbers, so it cannot tell a renamed column from
// a new one. When one fits no known table schema, the table's facts at that point of the stream lie between two that
// are known: base, the last that the tracker has, and live, those in today's catalog. The columns are matched against
// both, and any doubt makes the table stale.

// infer works out and records the table schema for a relation that fits none.
func (t *tracker) infer(ctx context.Context, r *relation, xid int64) error {
	today, err := t.source.describe(ctx, t.source.pool, []uint32{r.RelationID})
	if err != nil {
		return err
	}
	live := &tableFacts{}
	if len(today.Tables) > 0 {
		live = today.Tables[0]
	}
	e := t.entries[r.RelationID]
	// Only a poll starts the capture of an extension's table.
	if len(today.LeftOut) > 0 || live.Extension != nil && !e.captured() {
		t.remove(r.RelationID, change.Left, t.noticedLate())
		return nil
	}
	if live.Compressed {
		t.observeUncaptured(live, observation{})
		return nil
	}
	// With the trigger on, a table that it has not announced is in the middle of CREATE TABLE AS.
	born := e == nil && t.Watch != "" && t.Watch == today.Watch
	base := &tableFacts{OID: r.RelationID, Name: r.name(), Ancestors: live.Ancestors}
	if e != nil && e.layout() != nil {
		base = e.layout()
	} else if !born {
		base.Root = live.Root
		base.InsertFeed = live.InsertFeed
		base.UpdateFeed = live.UpdateFeed
	}

	facts, stale := inferFacts(r, base, live, born)
	if !t.takes(facts) {
		t.remove(r.RelationID, change.Left, t.noticedLate())
		return nil
	}
	if err := t.source.nameTypes(ctx, facts.Columns); err != nil {
		return err
	}
	if err := t.source.borrowRootIDs(ctx, facts); err != nil {
		return err
	}
	// An unknown table that is gone may have been a partition of a table with rules, which nothing tells any more.
	if e == nil && !born && live.OID == 0 && t.rules.HidesValues() {
		t.rules.WithholdNew(r.RelationID)
	}

	marker := t.noticedLate()
	marker.What = "start capturing table"
	marker.Stale = stale
	switch {
	case born:
		marker.What = "create table"
		marker.Empty = true
		t.rules.Created(facts.OID, facts.Name)
	case !e.captured():
		marker.Stale = staleJoined
	}
	e = t.entryFor(r.RelationID)
	t.enterRelatives(facts)
	e.Inferred = facts
	e.XID = xid
	t.wantPoll.Raise()
	return t.record(e, facts, false, marker)
}

// inferFacts returns a table's facts at the time of a Relation message, and why it is stale, if it is.
// Live is blank if the table is gone. Born means that the table is being created.
func inferFacts(r *relation, base, live *tableFacts, born bool) (_ *tableFacts, stale string) {
	facts := *base
	facts.Name.Name = r.RelationName
	facts.Full = r.ReplicaIdentity == identityFull
	// The server may go on sending a schema's old name after it is renamed.
	if live.OID == 0 || live.Schema == r.Namespace {
		facts.Schema = r.Namespace
	}
	nums, certain := matchColumns(r, base, live, born)
	if !certain {
		stale = staleAmbiguous
	}

	// The message says nothing of unsent columns, so they stay, unless the numbers are in doubt.
	facts.Identity = nil
	facts.Columns = slices.DeleteFunc(slices.Clone(base.Columns), func(c columnFacts) bool {
		return !c.Unsent || !certain
	})
	streamed := base.streamed()
	for i, sent := range r.Columns {
		c := inferColumn(sent, nums[i], base, live)
		sameNameHere := i < len(streamed) && streamed[i].Name == sent.Name
		if !certain && !sameNameHere {
			c.Unsure = true
		}
		if before := base.column(c.Num); before != nil && stale == "" {
			stale = changedText(*before, c)
		}
		if sent.Flags&keyFlag != 0 && !facts.Full {
			facts.Identity = append(facts.Identity, c.Num)
		}
		// An unsent column may have been renamed or dropped, and its name taken.
		facts.Columns = slices.DeleteFunc(facts.Columns, func(other columnFacts) bool { return other.Name == c.Name })
		facts.Columns = append(facts.Columns, c)
		facts.LastNum = max(facts.LastNum, c.Num)
	}
	slices.SortFunc(facts.Columns, func(a, b columnFacts) int { return cmp.Compare(a.Num, b.Num) })
	// The message has the key's columns in the table's order, which need not be the index's.
	if slices.Equal(facts.Identity, slices.Sorted(slices.Values(base.Identity))) {
		facts.Identity = base.Identity
	}

	sameColumn := func(a, b columnFacts) bool { return a.Num == b.Num && a.Type == b.Type && a.Typmod == b.Typmod }
	fileReplaced := !born && live.OID != 0 && live.Filenode != base.Filenode
	if stale == "" && fileReplaced && !slices.EqualFunc(facts.Columns, base.Columns, sameColumn) {
		stale = staleRewritten
	}
	return &facts, stale
}

// inferColumn returns the facts of a column in the stream, filled in from base or live if either has it with that type.
func inferColumn(sent *pglogrepl.RelationMessageColumn, num int32, base, live *tableFacts) columnFacts {
	c := columnFacts{
		Num:        num,
		ID:         num,
		Type:       sent.DataType,
		Typmod:     sent.TypeModifier,
		Base:       sent.DataType,
		BaseTypmod: sent.TypeModifier,
	}
	before := base.column(num)
	now := live.column(num)
	for _, known := range []*columnFacts{now, before} {
		if known != nil && known.Type == sent.DataType && known.Typmod == sent.TypeModifier {
			c = *known
		}
	}
	switch {
	case before != nil:
		c.ID = before.ID
		c.NotNull = before.NotNull
	case now != nil && live.rootOID() == base.rootOID():
		c.ID = now.ID
		c.Missing = now.Missing
		c.NotNull = false
	case base.Root != nil:
		c.ID = privacy.GuessedIDOffset + num
	default:
		c.ID = num
	}
	c.Name = sent.Name
	c.Unsent = false
	return c
}

// matchColumns returns the attribute number of each column in the stream, in rising order,
// and whether they are beyond doubt.
func matchColumns(r *relation, base, live *tableFacts, born bool) (nums []int32, certain bool) {
	// Of the columns that base streams, old has all, and kept those that live still has.
	var old, kept []int32
	for _, c := range base.streamed() {
		old = append(old, c.Num)
		if live.column(c.Num) != nil {
			kept = append(kept, c.Num)
		}
	}

	// Numbers are never reused, so the columns added since base have those after its last.
	var added []int32
	addedAndDropped := false
	lastNum := live.LastNum
	if born {
		lastNum = max(lastNum, int32(len(r.Columns)))
	}
	for num := base.LastNum + 1; num <= lastNum; num++ {
		c := live.column(num)
		if born || c == nil || !c.Unsent {
			added = append(added, num)
		}
		if c == nil && !born {
			addedAndDropped = true
		}
	}

	extra := len(r.Columns) - len(old)
	exists := live.OID != 0
	onlyAdded := len(kept) == len(old) && !addedAndDropped && extra >= 0 && extra <= len(added)
	beforeAnyDrop := exists && extra == 0 && len(added) == 0
	switch {
	case onlyAdded, beforeAnyDrop:
		return append(old, added[:extra]...), true
	case exists && len(r.Columns) == len(kept):
		return kept, true
	}

	nums, certain = matchByName(r, base, live, slices.Concat(old, added))
	missesKept := slices.ContainsFunc(kept, func(num int32) bool { return !slices.Contains(nums, num) })
	return nums, certain && !missesKept
}

// matchByName is for a table whose columns came and went, so that only their names can tell.
// It is certain if each name fits exactly one of the candidates, and in order.
func matchByName(r *relation, base, live *tableFacts, candidates []int32) (nums []int32, certain bool) {
	certain = true
	var last int32
	for _, sent := range r.Columns {
		hasName := func(c *columnFacts) bool { return c != nil && c.Name == sent.Name }
		var matches []int32
		for _, num := range candidates {
			if hasName(base.column(num)) || hasName(live.column(num)) {
				matches = append(matches, num)
			}
		}

		certain = certain && len(matches) == 1 && matches[0] > last
		if i := slices.IndexFunc(matches, func(num int32) bool { return num > last }); i >= 0 {
			last = matches[i]
		} else {
			last++
		}
		nums = append(nums, last)
	}
	return nums, certain
}

// borrowRootIDs replaces the guessed column ids of a partition that is gone with those of its root's columns
// of the same name and type.
func (s *Source) borrowRootIDs(ctx context.Context, facts *tableFacts) error {
	isGuessed := func(c columnFacts) bool { return c.ID > privacy.GuessedIDOffset }
	if !slices.ContainsFunc(facts.Columns, isGuessed) {
		return nil
	}
	roots, err := s.describe(ctx, s.pool, []uint32{facts.rootOID()})
	if err != nil {
		return err
	}
	if len(roots.Tables) == 0 {
		return nil
	}

	for _, root := range roots.Tables[0].Columns {
		i := slices.IndexFunc(facts.Columns, func(c columnFacts) bool {
			return isGuessed(c) && c.Name == root.Name && c.Type == root.Type
		})
		idIsTaken := slices.ContainsFunc(facts.Columns, func(c columnFacts) bool { return c.ID == root.ID })
		if i >= 0 && !idIsTaken {
			facts.Columns[i].ID = root.ID
		}
	}
	return nil
}

// nameTypes fills in the type's name for each column that neither base nor live has with that type.
func (s *Source) nameTypes(ctx context.Context, columns []columnFacts) error {
	for i := range columns {
		c := &columns[i]
		if c.TypeName != "" {
			continue
		}
		if err := s.pool.QueryRow(ctx, "SELECT format_type($1, $2)", c.Type, c.Typmod).Scan(&c.TypeName); err != nil {
			return err
		}
		c.BaseName = c.TypeName
	}
	return nil
}
