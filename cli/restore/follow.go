package restore

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/connect/pgconnect"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/tables/history"
	"github.com/waltrail/waltrail/tables/state"
)

const (
	followInterval = 500 * time.Millisecond
	retryInterval  = 3 * time.Second
	sequencesEvery = time.Minute
)

// Follow restores the archive's end, and then applies each later commit until ctx ends, or with once until it has caught up.
// Its place is stored in the target, in the same transaction as the rows.
func Follow(ctx context.Context, archive store.Store, options Options, once bool) (Result, error) {
	f := &follower{Options: options, archive: archive, once: once, tables: map[int64]Table{}, removeView: func() {}}
	defer f.close()
	for ctx.Err() == nil {
		pause := followInterval
		err := f.round(ctx)
		switch {
		case ctx.Err() != nil:
		case err == nil && once:
			return f.result(ctx)
		case err != nil && (once || f.seq == 0 || problem.IsPermanent(err) && !errors.Is(err, store.ErrNotFound)):
			return Result{}, err
		case err != nil:
			f.Logger.Warn("following failed, and goes on shortly", "error", err)
			pause = retryInterval
			f.close()
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
	return f.result(context.WithoutCancel(ctx))
}

type follower struct {
	Options
	archive store.Store
	once    bool

	conn       *pgx.Conn
	view       *history.View
	removeView func()
	// seq is what this process last committed, and waiting why it does not go on.
	seq     int64
	waiting string
	tables  map[int64]Table
	// unsequenced has the tables that were written since their sequences were last set.
	unsequenced []uint32
	sequencedAt time.Time
}

func (f *follower) close() {
	if f.conn != nil {
		_ = f.conn.Close(context.Background())
	}
	f.removeView()
	f.conn = nil
	f.view = nil
	f.removeView = func() {}
}

func (f *follower) connect(ctx context.Context) (err error) {
	if f.conn != nil && !f.conn.IsClosed() {
		return nil
	}
	if f.conn, err = pgx.ConnectConfig(ctx, f.Target); err != nil {
		return pgconnect.Explain(err, "--to")
	}
	// The rows have been through the source's triggers and foreign keys.
	if _, err = f.conn.Exec(
		ctx,
		"SET session_replication_role = replica",
	); pgconnect.Code(
		err,
	) == pgerrcode.InsufficientPrivilege {
		return problem.Newf(
			"connect as a superuser, or GRANT SET ON PARAMETER session_replication_role",
			"--follow must keep the target's triggers from firing",
		)
	}
	return err
}

func (f *follower) refresh(ctx context.Context) error {
	if f.view != nil {
		if current, err := f.view.Advance(ctx); current || err != nil {
			return err
		}
	}
	view, remove, err := history.OpenComplete(ctx, f.archive)
	if err == nil {
		f.removeView()
		f.view = view
		f.removeView = remove
	}
	return err
}

func (f *follower) round(ctx context.Context) error {
	if err := f.connect(ctx); err != nil {
		return err
	}
	if err := f.refresh(ctx); err != nil {
		return err
	}
	if time.Since(f.sequencedAt) >= sequencesEvery {
		if err := f.setSequences(ctx); err != nil {
			return err
		}
	}
	if kind := f.view.Source.Kind; kind != string(change.Postgres) {
		return problem.Newf(
			"leave it out, or use `waltrail forward`",
			"--follow is for PostgreSQL, and the archive is of %s",
			kind,
		)
	}
	cut := state.Cut{Seq: f.view.Head.CompleteSeq}
	options := f.Options
	if f.seq != 0 {
		options.Logger = slog.New(slog.DiscardHandler)
	}
	if cut.Seq == f.seq && f.seq != 0 {
		return nil
	}
	tables, err := choose(f.view, cut, options)
	if errors.Is(err, errStale) && !f.once {
		if f.waiting != err.Error() {
			f.Logger.Warn("waiting for a table's copy", "reason", errors.Unwrap(err))
		}
		f.waiting = err.Error()
		return nil
	} else if err != nil {
		return err
	}
	var written map[int64]Table
	err = pgx.BeginFunc(ctx, f.conn, func(tx pgx.Tx) (err error) {
		written, err = f.catchUp(
			ctx,
			&restorer{Options: options, tx: tx, view: f.view, cut: cut, replaces: map[uint32]bool{}},
			tables,
		)
		return err
	})
	if err != nil {
		return explain("commit", err)
	}
	maps.Copy(f.tables, written)
	if f.seq == 0 {
		f.Logger.Info("following", "seq", cut.Seq, "last_commit", f.view.Head.CompleteTime)
	}
	f.seq = cut.Seq
	f.waiting = ""
	return nil
}

// catchUp applies the changes of each table, and fills afresh those for which that is not enough.
func (f *follower) catchUp(ctx context.Context, r *restorer, tables []state.Table) (map[int64]Table, error) {
	places, err := r.lockPlaces(ctx)
	if err != nil {
		return nil, explain("read the place in "+placeTable, err)
	}
	written := map[int64]Table{}
	moved := map[int64]place{}
	var afresh []state.Table
	for _, table := range tables {
		was, known := places[table.ID]
		if known && was.Seq > r.cut.Seq {
			// Another follower has seen more of the archive.
			return written, nil
		}
		now := r.placeOf(table, was.Target)
		if known && was.Filter != now.Filter {
			return nil, problem.Newf(
				"give the same flags, or another database",
				"table %s was filled with another --where, whose rows would be lost",
				table.Name,
			)
		}
		r.replaces[was.Target] = known
		if !known || !was.leadsTo(now, table) {
			afresh = append(afresh, table)
			continue
		}
		count, err := r.applyChanges(ctx, table, was)
		if errors.Is(err, errMisfit) {
			afresh = append(afresh, table)
			continue
		} else if err != nil {
			return nil, explain("apply the changes of "+table.Name.String(), err)
		}
		if count > 0 || len(now.Bases) != len(was.Bases) {
			moved[table.ID] = now
		}
		if !slices.Contains(f.unsequenced, was.Target) && (count > 0 || f.seq == 0) {
			f.unsequenced = append(f.unsequenced, was.Target)
		}
		written[table.ID] = Table{
			Name:       table.Name,
			Rows:       f.tables[table.ID].Rows + count,
			Created:    f.tables[table.ID].Created,
			InsertOnly: table.InsertOnly(),
			Stale:      table.Stale(),
		}
	}
	if len(afresh) > 0 {
		r.Logger = f.Logger
		// Statements that were prepared for a table's old types must go.
		if err := f.conn.DeallocateAll(ctx); err != nil {
			return nil, err
		}
		targets, restored, err := r.restore(ctx, afresh)
		if err != nil {
			return nil, err
		}
		for i, t := range targets {
			moved[t.ID], written[t.ID] = r.placeOf(afresh[i], t.oid), restored[i]
			if r.replaces[t.oid] {
				f.Logger.Info("a table is filled afresh", "table", t.Name.String())
			}
		}
	}
	return written, r.savePlaces(ctx, moved)
}

func (f *follower) setSequences(ctx context.Context) error {
	f.sequencedAt = time.Now()
	if len(f.unsequenced) == 0 {
		return nil
	}
	err := pgx.BeginFunc(ctx, f.conn, func(tx pgx.Tx) error {
		set, err := (&restorer{tx: tx}).planSequences(ctx, f.unsequenced)
		if err == nil {
			err = set()
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("set the sequences: %w", err)
	}
	f.unsequenced = nil
	return nil
}

func (f *follower) result(ctx context.Context) (Result, error) {
	result := Result{Seq: f.seq}
	for _, id := range slices.Sorted(maps.Keys(f.tables)) {
		result.Tables = append(result.Tables, f.tables[id])
	}
	if len(f.unsequenced) == 0 {
		return result, nil
	}
	if err := f.connect(ctx); err != nil {
		return result, err
	}
	return result, f.setSequences(ctx)
}
