package postgres

import (
	"context"
	"slices"

	"github.com/jackc/pglogrepl"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
	"github.com/waltrail/waltrail/streamer/privacy"
)

// relation is a Relation message, bound to the description that its rows belong to.
type relation struct {
	*pglogrepl.RelationMessage
	// table is nil until the first row arrives, and stays nil if ignored.
	table   *change.Table
	entry   *entry
	ignored bool
	// positions has, for each column in the stream, its place in the description, or -1.
	positions []int
	source    []change.Pair
	guard     *rowfilter.Guard
	// enteredIn is the last transaction that made the table stale by way of its filter.
	enteredIn int64
}

const (
	identityFull = 'f'
	keyFlag      = 1
)

// bind finds the description for a relation's rows. Normally the tracker has it already.
// If not, the table changed unwatched, and today's catalog helps to work out what it was at this point of the stream.
func (t *tracker) bind(ctx context.Context, r *relation, xid int64) error {
	oid := r.RelationID
	if e := t.entries[oid]; !e.captured() || !r.fits(e.layout()) {
		if err := t.infer(ctx, r, xid); err != nil {
			return err
		}
	}
	e := t.entries[oid]
	if e.captured() && !t.source.filter.Takes(e.layout().names()...) {
		t.remove(oid, change.Left, t.late())
	}
	if r.ignored = !e.captured(); r.ignored {
		return nil
	}
	// The backlog comes before the first poll, and must already get today's rules.
	if watched := e.Inferred == nil && e.Watch != ""; t.rules.InUse() {
		if words, _ := privacy.Changes(e.Table, t.describeAs(e, e.layout(), watched)); len(words) > 0 {
			if err := t.record(e, e.layout(), watched, change.Marker{}); err != nil {
				return err
			}
		}
	}
	r.entry, r.table, r.positions, r.source = e, e.Table, placesOf(
		e.Table,
		e.layout().streamed(),
	), partitionSource(
		e.Table,
	)
	r.guard = rowfilter.NewGuard(e.Table, t.source.options.Keys)
	return nil
}

// outdated reports whether the relation must be bound before its next row.
func (r *relation) outdated(t *tracker) bool {
	if r.ignored {
		return t.entries[r.RelationID].captured()
	}
	return !r.entry.captured() || r.entry.Table != r.table
}

// partitionSource names the partition, since a row's table name is that of the root.
func partitionSource(table *change.Table) []change.Pair {
	if table.Root == nil {
		return nil
	}
	return []change.Pair{{Key: change.PartitionKey, Value: table.Name.String()}}
}

func (r *relation) name() change.Name { return change.Name{Schema: r.Namespace, Name: r.RelationName} }

func (r *relation) fits(facts *tableFacts) bool {
	full := r.ReplicaIdentity == identityFull
	return facts.Name == r.name() && facts.Full == full &&
		slices.EqualFunc(r.Columns, facts.streamed(), func(sent *pglogrepl.RelationMessageColumn, c columnFacts) bool {
			return sent.Name == c.Name && sent.DataType == c.Type && sent.TypeModifier == c.Typmod &&
				(full || (sent.Flags&keyFlag != 0) == slices.Contains(facts.Identity, c.Num))
		})
}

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
	// With the trigger on, a table that it has not announced is in the middle of CREATE TABLE AS.
	born := e == nil && t.Watch != "" && t.Watch == today.Watch
	base := &tableFacts{OID: r.RelationID, Name: r.name()}
	if e != nil && e.layout() != nil {
		base = e.layout()
	} else if !born {
		base.Root = live.Root
		base.InsertFeed = live.InsertFeed
		base.UpdateFeed = live.UpdateFeed
	}

	facts, stale := inferFacts(r, base, live, born)
	if !t.source.filter.Takes(facts.names()...) {
		t.remove(r.RelationID, change.Left, t.late())
		return nil
	}
	if facts.Columns, err = t.source.nameTypes(ctx, facts.Columns); err != nil {
		return err
	}
	if err := t.source.borrowRootIDs(ctx, facts); err != nil {
		return err
	}
	// It may have been a partition of a table with rules, which nothing tells any more.
	if e == nil && !born && live.OID == 0 && t.rules.HidesValues() {
		t.rules.WithholdNew(r.RelationID)
	}
	marker := t.late()
	marker.What = "start capturing table"
	marker.Stale = stale
	switch {
	case born:
		marker.What = "create table"
		marker.Empty = true
	case !e.captured():
		marker.Stale = staleJoined
	}
	e = t.entryFor(r.RelationID)
	e.Inferred = facts
	e.XID = xid
	t.wantPoll.Raise()
	return t.record(e, facts, false, marker)
}

// inferFacts works out a table's facts at the time of a Relation message, which lies between base and live.
// Live is blank if the table is gone.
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

	streamed := base.streamed()
	facts.Identity = nil
	facts.Columns = slices.DeleteFunc(
		slices.Clone(base.Columns),
		func(c columnFacts) bool { return !c.Unsent || !certain },
	)
	for i, sent := range r.Columns {
		c := inferColumn(sent, nums[i], base, live)
		c.Unsure = c.Unsure || !certain && (i >= len(streamed) || streamed[i].Name != sent.Name)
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
	slices.SortFunc(facts.Columns, func(a, b columnFacts) int { return int(a.Num - b.Num) })
	if slices.Equal(facts.Identity, slices.Sorted(slices.Values(base.Identity))) {
		facts.Identity = base.Identity
	}
	sameColumn := func(a, b columnFacts) bool { return a.Num == b.Num && a.Type == b.Type && a.Typmod == b.Typmod }
	if stale == "" && !born && live.OID != 0 && live.Filenode != base.Filenode &&
		!slices.EqualFunc(facts.Columns, base.Columns, sameColumn) {
		stale = staleRewritten
	}
	return &facts, stale
}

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
		c.ID = privacy.GuessedIDs + num
	default:
		c.ID = num
	}
	c.Name = sent.Name
	c.Unsent = false
	return c
}

// matchColumns returns the attribute number of each column in the stream, in rising order, and whether they are beyond doubt.
func matchColumns(r *relation, base, live *tableFacts, born bool) (nums []int32, certain bool) {
	var all, kept, added []int32
	for _, c := range base.streamed() {
		all = append(all, c.Num)
		if live.column(c.Num) != nil {
			kept = append(kept, c.Num)
		}
	}
	fleeting := false
	for num := base.LastNum + 1; num <= live.LastNum || born && int(num) <= len(r.Columns); num++ {
		if c := live.column(num); born || c == nil || !c.Unsent {
			added = append(added, num)
			fleeting = fleeting || c == nil && !born
		}
	}
	extra := len(r.Columns) - len(all)
	nothingDropped := len(kept) == len(all) && !fleeting
	switch {
	case extra >= 0 && extra <= len(added) && nothingDropped, extra == 0 && len(added) == 0 && live.OID != 0:
		return append(all, added[:extra]...), true
	case len(r.Columns) == len(kept) && live.OID != 0:
		return kept, true
	}

	// Columns came and went, so only their names can tell.
	certain = true
	var last int32
	for _, sent := range r.Columns {
		matches := slices.DeleteFunc(slices.Concat(all, added), func(num int32) bool {
			before := base.column(num)
			now := live.column(num)
			return (before == nil || before.Name != sent.Name) && (now == nil || now.Name != sent.Name)
		})
		certain = certain && len(matches) == 1 && matches[0] > last
		if i := slices.IndexFunc(matches, func(num int32) bool { return num > last }); i >= 0 {
			last = matches[i]
		} else {
			last++
		}
		nums = append(nums, last)
	}
	return nums, certain && !slices.ContainsFunc(kept, func(num int32) bool { return !slices.Contains(nums, num) })
}

// borrowRootIDs replaces the guessed ids of a partition that is gone with those of its root's columns of the same name and type.
func (s *Source) borrowRootIDs(ctx context.Context, facts *tableFacts) error {
	if !slices.ContainsFunc(facts.Columns, func(c columnFacts) bool { return c.ID > privacy.GuessedIDs }) {
		return nil
	}
	roots, err := s.describe(ctx, s.pool, []uint32{facts.rootOID()})
	if err != nil || len(roots.Tables) == 0 {
		return err
	}
	for _, root := range roots.Tables[0].Columns {
		i := slices.IndexFunc(facts.Columns, func(c columnFacts) bool {
			return c.ID > privacy.GuessedIDs && c.Name == root.Name && c.Type == root.Type
		})
		if i >= 0 && !slices.ContainsFunc(facts.Columns, func(c columnFacts) bool { return c.ID == root.ID }) {
			facts.Columns[i].ID = root.ID
		}
	}
	return nil
}

// nameTypes fills in the type of each column that neither the past nor the present catalog describes.
func (s *Source) nameTypes(ctx context.Context, columns []columnFacts) ([]columnFacts, error) {
	for i := range columns {
		if c := &columns[i]; c.TypeName == "" {
			if err := s.pool.QueryRow(ctx, "SELECT format_type($1, $2)", c.Type, c.Typmod).
				Scan(&c.TypeName); err != nil {
				return nil, err
			}
			c.BaseName = c.TypeName
		}
	}
	return columns, nil
}
