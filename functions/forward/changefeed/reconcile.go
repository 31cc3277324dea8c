package changefeed

// A later copy or a repair replaces rows that the sink has already. This file passes on only the difference: it sorts
// the old rows and the new ones by key on disk, and compares those with the same key.

import (
	"bytes"
	"context"
	"slices"

	"github.com/waltrail/waltrail/functions/forward/routing"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/tables/rowstore"
	"github.com/waltrail/waltrail/tables/state"
)

// sendLaterCopy passes on how a part's rows differ after a new copy or a repair.
func (r *reader) sendLaterCopy(ctx context.Context, cause *change.Change, before, after *state.Part) error {
	routingColumns, err := r.router.RoutingColumns(ctx, after.Table)
	if err != nil {
		return err
	}
	hasKey := len(routing.RowKey(after.Table)) > 0

	// A routing column may have changed unseen, as in a gap. The row's later changes then went to its new destination,
	// and the old one still has the row as it was when the table became stale.
	if hasKey && len(routingColumns) > 0 {
		for _, marker := range slices.Concat(r.history.Gaps(), r.history.Markers(after.ID)) {
			betweenCopies := before.Base.WholeSeq <= marker.Seq && marker.Seq < cause.Seq
			if marker.Stale == "" || !betweenCopies {
				continue
			}
			moves := comparison{cause: cause, before: before, after: after, oldSeq: marker.Seq, movedIn: routingColumns}
			if err := r.sendDifference(ctx, moves); err != nil {
				return err
			}
		}
	}

	all := comparison{cause: cause, before: before, after: after, oldSeq: cause.Seq - 1}
	if err := r.sendDifference(ctx, all); err != nil {
		return err
	}

	// A sink that began while the table was out of the capture has none of its rows.
	leftSeq, _ := r.lastLeftCapture(after.ID, cause.Seq)
	if hasKey && leftSeq >= before.Base.FromSeq {
		return r.sendRows(ctx, cause, after, change.Copied)
	}
	return nil
}

// comparison says which rows to compare: those of before at oldSeq, with those of after just past the cause.
type comparison struct {
	cause         *change.Change
	before, after *state.Part
	oldSeq        int64
	// movedIn, if set, has the positions of the routing columns. Only rows that have left their values are then sent.
	movedIn []int
}

// The sets of rows that go into a comparison, numbered as the sides of its tally.
const (
	oldSide = iota
	newSide
	// latestSide has the rows just before the cause. Only a comparison with movedIn needs it.
	latestSide
)

// rowVersion is what one side has under a key: a number of rows, and one of them.
type rowVersion struct {
	count  int64
	stored state.Row
	// values is stored with the columns of the new table schema, or nil if there is no row.
	values change.Row
}

func versionOf(match rowstore.Match, side int, rowReader *state.Reader) rowVersion {
	version := rowVersion{count: match.Rows[side], stored: match.Digests[side]}
	if version.stored != nil {
		version.values = rowReader.Read(version.stored)
	}
	return version
}

// sendDifference passes on the updates, deletes and copied rows that turn the old rows into the new ones.
func (r *reader) sendDifference(ctx context.Context, compared comparison) error {
	tally, err := r.tallySides(ctx, compared)
	if err != nil {
		return err
	}

	table := compared.after.Table
	key := routing.RowKey(table)
	oldReader := r.rowReader(table)
	newReader := r.rowReader(table)
	c := derivedChange(compared.cause, change.Update, table)

	return tally.Drain(func(match rowstore.Match) error {
		old := versionOf(match, oldSide, oldReader)
		next := versionOf(match, newSide, newReader)
		if compared.movedIn != nil {
			// A row that no change has touched since is left to the comparison of all rows.
			untouched := bytes.Equal(old.stored, match.Digests[latestSide])
			if untouched || !hasMoved(old, next, compared.movedIn) {
				return nil
			}
		}
		return r.sendKeyDifference(ctx, c, key, old, next)
	})
}

// tallySides sorts the rows of each side by key.
func (r *reader) tallySides(ctx context.Context, compared comparison) (*rowstore.Tally, error) {
	rows, err := r.history.RowStore()
	if err != nil {
		return nil, err
	}
	tally := rows.NewTally()
	keyer := state.NewKeyer(withRowKey(compared.after.Table))
	rowReader := r.rowReader(compared.after.Table)

	addSide := func(side byte, part *state.Part, seq int64) error {
		return r.eachRow(ctx, part, seq, func(row state.Row) error {
			key, _ := keyer.Key(rowReader.Read(row))
			// The length goes first, since no key of a tally may be the start of another.
			return tally.Add(side, append([]byte{byte(len(key))}, key...), row)
		})
	}
	if err := addSide(oldSide, compared.before, compared.oldSeq); err != nil {
		return nil, err
	}
	if err := addSide(newSide, compared.after, compared.cause.Seq); err != nil {
		return nil, err
	}
	if compared.movedIn != nil {
		if err := addSide(latestSide, compared.before, compared.cause.Seq-1); err != nil {
			return nil, err
		}
	}
	return tally, nil
}

// withRowKey returns a copy of a table schema whose key is the one that sinks go by.
func withRowKey(table *change.Table) *change.Table {
	keyed := *table
	keyed.Apply = change.Multiset
	keyed.Key = nil
	for _, position := range routing.RowKey(table) {
		keyed.Apply = change.Keyed
		keyed.Key = append(keyed.Key, table.Columns[position].ID)
	}
	return &keyed
}

// hasMoved reports whether there was an old row, which is now gone or differs in one of the columns.
func hasMoved(old, next rowVersion, columns []int) bool {
	if old.count == 0 {
		return false
	}
	if next.count == 0 {
		return true
	}
	return slices.ContainsFunc(columns, func(i int) bool { return !old.values[i].Equal(next.values[i]) })
}

// sendKeyDifference passes on the difference under one key. It reuses c for each item.
func (r *reader) sendKeyDifference(ctx context.Context, c *change.Change, key []int, old, next rowVersion) error {
	send := func(count int64, op change.Op, before, after change.Row) error {
		c.Op = op
		c.Before = before
		c.After = after
		for range count {
			if err := r.sendJobItem(ctx, Item{Change: c}); err != nil {
				return err
			}
		}
		return nil
	}

	paired := min(old.count, next.count)
	if len(key) > 0 && paired > 0 && max(old.count, next.count) > 1 {
		// It is not known which of several rows with one key the sink has kept.
		return send(1, change.Copied, nil, next.values)
	}

	updated := paired
	if paired > 0 && r.sameEvent(c.Table, old, next) {
		updated = 0
	}
	if len(key) > 0 && old.count > 0 {
		r.hideNewlyMasked(c.Table, key, old)
	}

	if err := send(updated, change.Update, old.values, next.values); err != nil {
		return err
	}
	if err := send(old.count-paired, change.Delete, old.values, nil); err != nil {
		return err
	}
	return send(next.count-paired, change.Copied, nil, next.values)
}

// hideNewlyMasked blanks an old row's values in the columns whose mask has changed since it was written, so that a
// value which is masked by now is not sent in the clear again. The key stays, since the sink finds the row by it.
func (r *reader) hideNewlyMasked(table *change.Table, key []int, old rowVersion) {
	oldSchema := r.history.Current().TableSchemas.TableSchema(old.stored.SchemaID())
	for i, column := range table.Columns {
		oldPosition := oldSchema.ColumnIndex(column.ID)
		maskChanged := oldPosition >= 0 && oldSchema.Columns[oldPosition].Mask != column.Mask
		if maskChanged && !slices.Contains(key, i) {
			old.values[i] = change.Value{}
		}
	}
}

// sameEvent reports whether a sink has been sent the old row just as it would be sent the new one.
func (r *reader) sameEvent(table *change.Table, old, next rowVersion) bool {
	oldSchema := r.history.Current().TableSchemas.TableSchema(old.stored.SchemaID())
	for i, column := range table.Columns {
		if column.Unsent {
			continue
		}
		oldPosition := oldSchema.ColumnIndex(column.ID)
		retyped := oldPosition >= 0 && !sameEncoding(oldSchema.Columns[oldPosition], column)
		if retyped || !old.values[i].Equal(next.values[i]) {
			return false
		}
	}
	return true
}
