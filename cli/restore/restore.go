// Package restore fills a database's empty tables with an archive's state at a moment.
package restore

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mask"
	"github.com/waltrail/waltrail/internal/connect/pgconnect"
	"github.com/waltrail/waltrail/internal/filter/moment"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
	"github.com/waltrail/waltrail/internal/filter/tablefilter"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/tables/history"
	"github.com/waltrail/waltrail/tables/rowstore"
	"github.com/waltrail/waltrail/tables/state"
)

// Options say what to restore, and where.
type Options struct {
	// Target is for Run and Follow.
	Target *pgx.ConnConfig
	At     moment.Moment
	// Tables is empty for all of them.
	Tables tablefilter.Patterns
	// Where applies to every table but those in Whole.
	Where rowfilter.Filter
	Whole tablefilter.Patterns
	Keys  *mask.Keyring
	// Force restores tables that are stale at that moment, values that cannot be decrypted, and into columns of other types.
	Force  bool
	Logger *slog.Logger
}

// Result says what was restored.
type Result struct {
	// Seq is the last change that the rows reflect.
	Seq    int64   `json:"seq"`
	Tables []Table `json:"tables"`
}

// Table is one restored table.
type Table struct {
	change.Name
	Rows       int64  `json:"rows"`
	Created    bool   `json:"created"`
	InsertOnly bool   `json:"insert_only"`
	Stale      string `json:"stale,omitempty"`
}

// Run restores in one transaction: after an error the target is as it was.
func Run(ctx context.Context, archive store.Store, options Options) (Result, error) {
	conn, err := pgx.ConnectConfig(ctx, options.Target)
	if err != nil {
		return Result{}, pgconnect.Explain(err, "--to")
	}
	defer conn.Close(context.WithoutCancel(ctx))
	return planned(ctx, archive, options, func(r *restorer, tables []state.Table) (restored []Table, err error) {
		err = pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) (err error) {
			r.tx = tx
			_, restored, err = r.restore(ctx, tables)
			return err
		})
		return restored, explain("commit", err)
	})
}

// planned passes an action the tables to restore.
func planned(
	ctx context.Context,
	archive store.Store,
	options Options,
	action func(*restorer, []state.Table) ([]Table, error),
) (Result, error) {
	view, remove, err := history.OpenComplete(ctx, archive)
	if err != nil {
		return Result{}, err
	}
	defer remove()
	cut, err := state.FindCut(ctx, view, options.At)
	if err != nil {
		return Result{}, err
	}
	tables, err := choose(view, cut, options)
	if err != nil {
		return Result{}, err
	}
	restored, err := action(&restorer{Options: options, view: view, cut: cut}, tables)
	return Result{Seq: cut.Seq, Tables: restored}, err
}

var errStale = errors.New("stale")

func choose(view *history.View, cut state.Cut, options Options) ([]state.Table, error) {
	tables := state.Plan(view.Catalog, cut)
	if len(tables) == 0 {
		if len(view.Events) > 0 && view.Events[0].Seq > cut.Seq {
			return nil, problem.Newf(
				"give a later --at",
				"the archive has nothing at %s: it begins at %s",
				cut,
				view.Events[0].Time.Format(time.RFC3339Nano),
			)
		}
		return nil, problem.Newf("check --archive and --at", "the archive has no tables at %s", cut)
	}
	for _, pattern := range slices.Concat(options.Tables, options.Whole) {
		if !slices.ContainsFunc(tables, func(t state.Table) bool { return pattern.Matches(t.Name) }) {
			return nil, problem.Newf(
				"use the name that it had then; a partition is restored with its root",
				"no table matches %q at %s",
				pattern,
				cut,
			)
		}
	}
	tables = slices.DeleteFunc(
		tables,
		func(t state.Table) bool { return len(options.Tables) > 0 && !options.Tables.Match(t.Name) },
	)
	if !cut.IsZero() && cut.Compare(view.Head.CompleteTime, view.Head.EndLSN) > 0 {
		options.Logger.Warn(
			"the archive ends before that moment, so the rows are as of its last commit",
			"last_commit",
			view.Head.CompleteTime,
		)
	}
	names := map[change.Name]bool{}
	for _, table := range tables {
		name := table.String()
		if stale := table.Stale(); stale != "" && !options.Force {
			return nil, problem.Newf(
				"choose a moment after its next copy (`waltrail run --once` makes one), leave it out with --table, or accept that with --force",
				"table %s is %w at %s, so its rows may be wrong: %s",
				table.Name,
				errStale,
				cut,
				stale,
			)
		} else if stale != "" {
			options.Logger.Warn("a table is stale, so its rows may be wrong", "table", name, "reason", stale)
		}
		if table.InsertOnly() {
			options.Logger.Warn("a table is insert-only, so its updates and deletes are not reflected", "table", name)
		}
		if names[table.Name] {
			return nil, problem.Newf(
				"choose a slightly later --at",
				"two tables are called %s at %s, since their renaming was noticed late",
				table.Name,
				cut,
			)
		}
		names[table.Name] = true
	}
	return tables, nil
}

type restorer struct {
	Options
	tx   pgx.Tx
	view *history.View
	cut  state.Cut
	// replaces has the target's tables whose rows an earlier restore wrote, and this one may delete.
	replaces map[uint32]bool
}

func (r *restorer) restore(ctx context.Context, tables []state.Table) ([]*target, []Table, error) {
	targets, err := r.prepareAll(ctx, tables)
	if err != nil {
		return nil, nil, err
	}
	restored, err := r.fill(ctx, targets)
	if errors.Is(err, state.ErrInconsistent) {
		err = problem.New("run `waltrail verify`; if the archive is intact, report this as a bug", err)
	}
	return targets, restored, err
}

func (r *restorer) prepareAll(ctx context.Context, tables []state.Table) (targets []*target, err error) {
	for _, table := range tables {
		t, err := r.prepare(ctx, table)
		if err != nil {
			return nil, explain("prepare table "+table.Name.String(), err)
		}
		targets = append(targets, t)
	}
	return targets, nil
}

func (r *restorer) fill(ctx context.Context, targets []*target) ([]Table, error) {
	rows, err := rowstore.Open(r.view)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	// A table with a deferred check pending cannot be altered.
	if _, err := r.tx.Exec(ctx, "SET CONSTRAINTS ALL IMMEDIATE"); err != nil {
		return nil, err
	}
	var oids []uint32
	for _, t := range targets {
		oids = append(oids, t.oid)
	}
	resume, err := r.suspendRules(ctx, oids)
	if err != nil {
		return nil, err
	}
	for _, t := range targets {
		if err := r.checkEmpty(ctx, t); err != nil {
			return nil, explain("read table "+t.Name.String(), err)
		}
	}
	var restored []Table
	for _, t := range targets {
		count, err := r.copyRows(ctx, t, rows)
		if err != nil {
			return nil, explain("restore table "+t.Name.String(), err)
		}
		r.Logger.Debug("table restored", "table", t.Name.String(), "rows", count)
		restored = append(
			restored,
			Table{Name: t.Name, Rows: count, Created: t.created, InsertOnly: t.InsertOnly(), Stale: t.Stale()},
		)
	}
	// Row-level security would hide the highest values once it is back, and a sequence is set even if the transaction fails.
	setSequences, err := r.planSequences(ctx, oids)
	if err == nil {
		err = resume()
	}
	if err == nil {
		err = setSequences()
	}
	if err != nil {
		return nil, explain("set the sequences", err)
	}
	return restored, nil
}
