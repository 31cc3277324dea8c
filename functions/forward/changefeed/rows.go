package changefeed

import (
	"context"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/tables/history"
	"github.com/waltrail/waltrail/tables/state"
)

// derive returns a change that follows from another.
func derive(cause *change.Change, op change.Op, table *change.Table) *change.Change {
	c := &change.Change{
		Seq:        cause.Seq,
		Op:         op,
		Table:      table,
		LSN:        cause.LSN,
		TxID:       cause.TxID,
		CommitTime: cause.CommitTime,
		Context:    cause.Context,
	}
	if table.Root != nil {
		c.Source = []change.Pair{{Key: change.PartitionKey, Value: table.Name.String()}}
	}
	return c
}

// alone returns a table of one part, without what came before its last truncate up to a seq.
func (r *reading) alone(ctx context.Context, part *state.Part, seq int64) (state.Table, error) {
	own := *part
	shown := *part.Table
	shown.ID = part.Shown().ID
	err := r.view.Lookup(ctx, shown.ID, history.Sieve{
		File: func(f manifests.File) bool {
			return f.Truncates > 0 && f.FirstSeq <= seq && f.LastSeq >= part.Base.FromSeq
		},
		Group: func(_ manifests.File, l *parquet.Lookup, group int) (bool, error) {
			return l.HasOp(group, change.Truncate), nil
		},
		Headers: true,
	}, func(c *change.Change) error {
		if c.Op == change.Truncate && c.Table.ID == part.ID && c.Seq <= seq && c.Seq >= own.Base.FromSeq {
			own.Base.FromSeq = c.Seq + 1
		}
		return nil
	})
	own.Base.Pieces = slices.DeleteFunc(
		slices.Clone(own.Base.Pieces),
		func(p state.Piece) bool { return p.FromSeq < own.Base.FromSeq },
	)
	return state.Table{Table: &shown, Parts: []*state.Part{&own}, Alone: true}, err
}

// eachRow visits a part's rows after the change with a seq, in an order that repeats.
func (r *reading) eachRow(ctx context.Context, part *state.Part, seq int64, visit func(state.Row) error) error {
	table, err := r.alone(ctx, part, seq)
	if err != nil || len(r.view.Files[table.ID]) == 0 && len(part.Base.Pieces) == 0 ||
		table.Parts[0].Base.FromSeq > seq && len(part.Base.Pieces) == 0 {
		return err
	}
	rows, err := r.rowStore()
	if err != nil {
		return err
	}
	return rows.PartRows(
		ctx,
		table,
		state.Cut{Seq: seq},
		func(_ *state.Part, row state.Row) error { return visit(row) },
	)
}

func (r *reading) readerOf(table *change.Table) *state.Reader {
	return state.NewReader(r.view.Descriptions.Describe, table, table)
}

// rowsOf passes on a part's rows: as deletes those before a change, or as copies those after it.
func (r *reading) rowsOf(ctx context.Context, cause *change.Change, part *state.Part, op change.Op) error {
	c := derive(cause, op, part.Table)
	reader := r.readerOf(part.Table)
	image := &c.After
	seq := cause.Seq
	if op == change.Delete {
		image = &c.Before
		seq = cause.Seq - 1
	}
	return r.eachRow(ctx, part, seq, func(row state.Row) error {
		*image = reader.Read(row)
		return r.emit(ctx, Item{Change: c})
	})
}

// release passes on a first copy, and the changes that have waited for it, each in its right place.
func (r *reading) release(ctx context.Context, end *change.Change, part *state.Part) error {
	table, err := r.alone(ctx, part, end.Seq)
	if err != nil {
		return err
	}
	cursor := r.at.Job.Cursor
	reader := r.readerOf(part.Table)
	var before change.Row
	r.count = max(r.count, r.at.Job.Done)
	return state.Replay(
		ctx,
		r.view,
		table,
		state.Cut{Seq: end.Seq},
		map[int64]*state.Cursor{part.ID: &cursor},
		func(_ *state.Part, stored *change.Change) error {
			c := *stored
			r.at.Job.Cursor = cursor
			if c.CopyID == 0 {
				r.at.Job.Cursor.Seq = c.Seq - 1
			}
			if err := r.reachIfFull(ctx); err != nil {
				return err
			}
			// The table may have been altered or renamed meanwhile.
			c.Table = part.Table
			if len(c.Before) > 0 {
				before = append(before[:0], reader.Project(stored.Table.SchemaID, c.Before)...)
				c.Before = before
			}
			if len(c.After) > 0 {
				c.After = reader.Project(stored.Table.SchemaID, c.After)
			}
			r.count++
			r.at.Job.Done = r.count
			return r.pass(ctx, Item{Change: &c, Step: r.count})
		},
	)
}
