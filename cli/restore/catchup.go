package restore

import (
	"context"
	"errors"
	"slices"

	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/tables/state"
)

// catchUp is the work of one round of Follow, inside the target's transaction.
type catchUp struct {
	follower *follower
	restorer *restorer
	// results has each table's new result, by id. The follower takes them over once the transaction has committed.
	results map[int64]Table
	// advanced has the progress to store, by table id.
	advanced map[int64]progress
}

// run applies each table's changes, and refills the tables for which that is not enough.
func (c *catchUp) run(ctx context.Context, tables []state.Table) error {
	r := c.restorer
	stored, err := r.lockProgress(ctx)
	if err != nil {
		return explain("read the progress in "+progressTable, err)
	}

	var toRefill []state.Table
	for _, table := range tables {
		from, filledBefore := stored[table.ID]
		if !filledBefore {
			toRefill = append(toRefill, table)
			continue
		}
		if from.Seq > r.cut.Seq {
			// Another follower has seen more of the archive, so there is nothing to do.
			return nil
		}

		r.refillable[from.TargetOID] = !from.Untouched
		err := c.advance(ctx, table, from)
		if errors.Is(err, errNeedsRefill) {
			toRefill = append(toRefill, table)
		} else if err != nil {
			return err
		}
	}

	if len(toRefill) > 0 {
		if err := c.refill(ctx, toRefill); err != nil {
			return err
		}
	}
	return r.saveProgress(ctx, c.advanced)
}

// advance applies a table's changes since its stored progress, or returns errNeedsRefill.
func (c *catchUp) advance(ctx context.Context, table state.Table, from progress) error {
	next := c.restorer.progressAtCut(table, from.TargetOID)
	next.Untouched = from.Untouched
	if from.FilterHash != next.FilterHash {
		return problem.Newf(
			"give the same flags, or another database",
			"table %s was filled with another --where, whose rows would be lost", table.Name,
		)
	}
	if !from.canAdvanceTo(next, table) {
		return errNeedsRefill
	}
	count, err := c.restorer.applyChanges(ctx, table, from)
	if err != nil {
		return explain("apply the changes of "+table.Name.String(), err)
	}

	// An idle table's progress is not written again in every round.
	gainedPartitions := len(next.Bases) != len(from.Bases)
	if count > 0 || gainedPartitions {
		c.advanced[table.ID] = next
	}

	// An earlier follower may have been killed before it set the sequences, so at the start they are all due.
	f := c.follower
	due := count > 0 || !f.hasCommitted()
	if due && !from.Untouched && !slices.Contains(f.sequencesDue, from.TargetOID) {
		f.sequencesDue = append(f.sequencesDue, from.TargetOID)
	}

	earlier := f.tables[table.ID]
	c.results[table.ID] = Table{
		Name:       table.Name,
		Rows:       earlier.Rows + count,
		Created:    earlier.Created,
		InsertOnly: table.InsertOnly(),
		Stale:      table.Stale(),
	}
	return nil
}

// refill restores tables whole. Those that were filled before are emptied first.
func (c *catchUp) refill(ctx context.Context, tables []state.Table) error {
	r := c.restorer
	// Warnings about the target's columns are news again, even in a later round.
	r.Logger = c.follower.Logger
	// Statements that were prepared for a table's old types must go.
	if err := c.follower.conn.DeallocateAll(ctx); err != nil {
		return err
	}

	targets, restored, err := r.restore(ctx, tables)
	if err != nil {
		return err
	}
	for i, t := range targets {
		reached := r.progressAtCut(tables[i], t.oid)
		reached.Untouched = t.untouched
		c.advanced[t.ID] = reached
		c.results[t.ID] = restored[i]
		if r.refillable[t.oid] {
			r.Logger.Info("a table is filled afresh", "table", t.Name.String())
		}
	}
	return nil
}
