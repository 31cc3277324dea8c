package postgres

import (
	"context"
	"slices"

	"github.com/jackc/pglogrepl"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
	"github.com/waltrail/waltrail/streamer/privacy"
)

// relation is a Relation message, bound to the table schema that its rows belong to.
type relation struct {
	*pglogrepl.RelationMessage
	// table and entry are nil until the first row arrives.
	table *change.Table
	entry *entry
	// ignored means that the table is not captured.
	ignored bool
	// positions has, for each column in the stream, its index in the table schema, or -1.
	positions []int
	source    []change.Pair
	guard     *rowfilter.Guard
	// enteredIn is the last transaction for which noteFilterEntry made the table stale.
	enteredIn int64
	// skippedIn is the last transaction in which a change was too large.
	skippedIn int64
}

const (
	// identityFull is a Relation message's code for REPLICA IDENTITY FULL.
	identityFull = 'f'
	// keyFlag marks a column of the replica identity.
	keyFlag = 1
)

// bind finds the table schema for a relation's rows. Normally the tracker has it already.
// If not, the table changed without a report from the event trigger, and its schema is inferred.
func (t *tracker) bind(ctx context.Context, r *relation, xid int64) error {
	defer t.selection.SaveFollowed()
	oid := r.RelationID
	if e := t.entries[oid]; e.captured() && e.Facts.polled() || t.isWorkTable(oid, r.name()) {
		r.ignored = true
		return nil
	}
	if e := t.entries[oid]; !e.captured() || !r.fits(e.layout()) {
		if err := t.infer(ctx, r, xid); err != nil {
			return err
		}
	}
	e := t.entries[oid]
	if e.captured() && !t.takes(e.layout()) {
		t.remove(oid, change.Left, t.noticedLate())
	}
	r.ignored = !e.captured()
	if r.ignored {
		return nil
	}

	// The slot's backlog comes before the first poll, and must already get today's rules.
	if t.rules.InUse() {
		watched := e.Inferred == nil && e.Watch != ""
		ruleChanges, _ := privacy.RuleChanges(e.Table, t.describeAs(e, e.layout(), watched))
		if len(ruleChanges) > 0 {
			if err := t.record(e, e.layout(), watched, change.Marker{}); err != nil {
				return err
			}
		}
	}

	r.entry = e
	r.table = e.Table
	r.positions = positionsOf(e.Table, e.layout().streamed())
	r.source = partitionSource(e.Table)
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

func (r *relation) name() change.Name { return change.Name{Schema: r.Namespace, Name: r.RelationName} }

// fits reports whether the message has the name, columns and replica identity of these facts.
func (r *relation) fits(facts *tableFacts) bool {
	full := r.ReplicaIdentity == identityFull
	if facts.Name != r.name() || facts.Full != full {
		return false
	}
	sameColumn := func(sent *pglogrepl.RelationMessageColumn, c columnFacts) bool {
		sentAsKey := sent.Flags&keyFlag != 0
		sameRole := full || sentAsKey == slices.Contains(facts.Identity, c.Num)
		return sent.Name == c.Name && sent.DataType == c.Type && sent.TypeModifier == c.Typmod && sameRole
	}
	return slices.EqualFunc(r.Columns, facts.streamed(), sameColumn)
}
