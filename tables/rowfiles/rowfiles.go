// Package rowfiles keeps a table's rows as Parquet files and position deletes, and brings them up to a cut.
package rowfiles

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/tables/history"
	"github.com/waltrail/waltrail/tables/rowstore"
	"github.com/waltrail/waltrail/tables/state"
)

// File is a data file, or the position deletes of one.
type File struct {
	// Key is where the store has it, and Path what Iceberg calls it.
	Key, Path  string
	Size, Rows int64
	Bounds     map[int32]parquet.Bounds
	Deletes    *File
}

// Rows is a table's rows, and how far they have got.
type Rows struct {
	Files    []File
	Progress Progress
}

// Progress is stored with the rows.
type Progress struct {
	KeepDeleted bool  `json:"keep_deleted,omitempty"`
	SoftColumn  int32 `json:"soft_column,omitempty"`
	// ErasedAt is the manifest of the last erasure that the rows reflect.
	ErasedAt int64                  `json:"erased_at,omitempty"`
	Parts    map[int64]PartProgress `json:"parts"`
}

// PartProgress says what a part's rows were made from.
type PartProgress struct {
	FromSeq  int64 `json:"from_seq"`
	CopyID   int64 `json:"copy_id,omitempty"`
	SchemaID int64 `json:"schema_id"`
	state.Cursor
}

// Options choose which rows a table has.
type Options struct {
	// KeepDeleted keeps each deleted row, with the time in _deleted_at.
	KeepDeleted bool
	// SoftDelete names a column. A row counts as deleted while that is neither NULL nor false.
	SoftDelete string
	// KeepDroppedPartitions keeps the rows of partitions that were dropped or detached.
	KeepDroppedPartitions bool
}

// Job brings one table up to a cut.
type Job struct {
	View  *history.View
	Table state.Table
	Cut   state.Cut
	Options
	// The job reads the files that it starts from in Input, and writes new ones to Output, where NewFile names them.
	Input, Output store.Store
	NewFile       func() (key, path string)
	// Enough, if set, is asked now and then whether to stop short of the cut.
	Enough func() bool
	// Tidy rewrites files that are small or largely deleted.
	Tidy bool

	written    map[string]bool
	softColumn int32
}

// StoreOf returns the store that has one of the job's files.
func (j *Job) StoreOf(file File) store.Store {
	if j.written[file.Key] {
		return j.Output
	}
	return j.Input
}

// A job that starts with over bulkInserts inserts writes the rest of that run straight to a file, since there is nothing to fold.
const bulkInserts = 4096

var errEnough = errors.New("enough for now")

// unfit means that a part's changes cannot be applied to its files, so that its rows must be worked out in full.
type unfit struct{ part *state.Part }

func (unfit) Error() string { return "the changes do not fit the files" }

// Advance returns the rows at the cut. If it reports false they are on the way there, and may split a transaction.
func (j *Job) Advance(ctx context.Context, from Rows) (to Rows, done bool, err error) {
	if j.softColumn, err = j.findSoftColumn(); err != nil {
		return from, false, err
	}
	if j.KeepDroppedPartitions {
		j.Table.Parts = slices.Concat(j.Table.Parts, j.Table.Departed)
		j.Table.Departed = nil
	}
	j.written = map[string]bool{}
	var afresh []*state.Part
	for {
		a := newAdvance(j, from)
		to, done, err = a.run(ctx, afresh)
		a.files.abandon()
		var u unfit
		if !errors.As(err, &u) || slices.Contains(afresh, u.part) {
			return to, done, err
		}
		afresh = append(afresh, u.part)
	}
}

// findSoftColumn returns the id of the column that SoftDelete names today, or 0. It prefers the name as it is typed.
func (j *Job) findSoftColumn() (int32, error) {
	if j.SoftDelete == "" {
		return 0, nil
	}
	fields := j.View.Tables[j.Table.ID].Fields
	i := slices.IndexFunc(fields, func(f manifests.Field) bool { return !f.Retired && f.Source == j.SoftDelete })
	if i < 0 {
		i = slices.IndexFunc(
			fields,
			func(f manifests.Field) bool { return !f.Retired && strings.EqualFold(f.Source, j.SoftDelete) },
		)
	}
	switch {
	case i < 0:
		return 0, problem.Newf("correct soft_delete", "table %s has no column %q", j.Table.Name, j.SoftDelete)
	case j.KeepDeleted:
		return 0, problem.Newf(
			"choose one: with keep_deleted alone, the soft-delete column is there to filter on",
			"table %s has both keep_deleted and soft_delete",
			j.Table.Name,
		)
	}
	if at := j.Table.Position(fields[i].Column); at >= 0 && j.Table.Columns[at].Unsent {
		return 0, problem.Newf(
			"give soft_delete the column that it is computed from",
			"the source does not send column %q of %s",
			j.SoftDelete,
			j.Table.Name,
		)
	}
	if at := j.Table.Position(
		fields[i].Column,
	); at >= 0 && j.Table.Columns[at].Mask != "" &&
		j.Table.Columns[at].Type.Kind == change.Bool {
		return 0, problem.Newf(
			"give it the rule keep",
			"column %q of %s is masked, so true cannot be told from false",
			j.SoftDelete,
			j.Table.Name,
		)
	}
	return fields[i].Column, nil
}

// advance is one attempt of a job.
type advance struct {
	*Job
	from    Progress
	files   *fileSet
	parts   map[int64]*part
	cursors map[int64]*state.Cursor
}

func newAdvance(j *Job, from Rows) *advance {
	if from.Progress.KeepDeleted != j.KeepDeleted || from.Progress.SoftColumn != j.softColumn ||
		from.Progress.ErasedAt != j.View.ErasedAt(j.Table.ID) {
		from = Rows{}
	}
	a := &advance{Job: j, from: from.Progress, parts: map[int64]*part{}, cursors: map[int64]*state.Cursor{}}
	for _, p := range j.Table.Parts {
		a.parts[p.ID] = newPart(a, p)
	}
	a.files = newFileSet(a, from.Files)
	return a
}

func (a *advance) run(ctx context.Context, afresh []*state.Part) (Rows, bool, error) {
	for _, id := range slices.Sorted(maps.Keys(a.from.Parts)) {
		if p, was := a.parts[id], a.from.Parts[id]; p != nil && p.continues(was) && !slices.Contains(afresh, p.Part) {
			a.cursors[id] = &was.Cursor
		} else if err := a.files.clear(ctx, id); err != nil {
			return Rows{}, false, err
		}
	}
	for _, p := range afresh {
		if err := a.workOut(ctx, a.parts[p.ID]); err != nil {
			return Rows{}, false, err
		}
	}
	done, err := a.replay(ctx)
	if err == nil {
		err = a.files.finish(ctx, done && a.Tidy)
	}
	rows := Rows{
		Files: a.files.list(),
		Progress: Progress{
			KeepDeleted: a.KeepDeleted,
			SoftColumn:  a.softColumn,
			ErasedAt:    a.View.ErasedAt(a.Table.ID),
			Parts:       map[int64]PartProgress{},
		},
	}
	for id, cursor := range a.cursors {
		p := a.parts[id]
		rows.Progress.Parts[id] = PartProgress{
			FromSeq:  p.Base.FromSeq,
			CopyID:   p.Base.CopyID,
			SchemaID: p.SchemaID,
			Cursor:   *cursor,
		}
	}
	return rows, done, err
}

func (a *advance) replay(ctx context.Context) (done bool, err error) {
	folder := state.Folder{
		Open:  func(p *state.Part) *state.Window { return a.parts[p.ID].open() },
		Close: func(p *state.Part, w *state.Window) error { return a.parts[p.ID].apply(ctx, w) },
	}
	visited := 0
	onlyInserts := len(a.parts) == 1
	err = state.Replay(ctx, a.View, a.Table, a.Cut, a.cursors, func(visitedPart *state.Part, c *change.Change) error {
		visited++
		if visited%4096 == 0 && a.Enough != nil && a.Enough() {
			return errEnough
		}
		p := a.parts[visitedPart.ID]
		// The files do not say when each value was written.
		if p.Apply == change.Cells {
			return unfit{p.Part}
		}
		onlyInserts = onlyInserts && c.Op == change.Insert && p.Base.ModeOf(c) == state.Exact &&
			(c.Table.Apply != change.Keyed || !p.InsertOnly)
		if onlyInserts && visited > bulkInserts {
			return errors.Join(folder.Flush(), p.add(ctx, p.after.Project(c.Table.SchemaID, c.After), 0))
		}
		if c.CopyID == 0 || c.CopyID != p.Base.CopyID {
			projected, err := p.project(c)
			if err != nil {
				return err
			}
			return folder.Fold(visitedPart, projected)
		}
		err := p.add(ctx, p.after.Project(c.Table.SchemaID, c.After), 0)
		// An open file holds memory, and a table may have thousands of partitions.
		if err == nil && a.cursors[p.ID].CopiedRows+1 == p.Base.Pieces[0].Rows {
			err = a.files.close(ctx, p.ID)
		}
		return err
	})
	if err != nil && !errors.Is(err, errEnough) {
		return false, err
	}
	return err == nil, folder.Flush()
}

// workOut writes a part's rows at the cut in one go, by way of the disk.
func (a *advance) workOut(ctx context.Context, p *part) error {
	rows, err := rowstore.Open(a.View)
	if err != nil {
		return err
	}
	defer rows.Close()
	if a.KeepDeleted {
		rows.OnDelete = func(last state.Row, at int64) error { return p.add(ctx, p.stored.Read(last), at) }
		rows.OnTruncate = func() error { return a.files.clear(ctx, p.ID) }
	}
	shown := *p.Table
	shown.ID = a.Table.ID
	a.cursors[p.ID] = &state.Cursor{Pieces: len(p.Base.Pieces), Seq: a.Cut.Seq}
	return rows.Rows(
		ctx,
		state.Table{Table: &shown, Parts: []*state.Part{p.Part}},
		a.Cut,
		func(row change.Row) error { return p.add(ctx, row, 0) },
	)
}
