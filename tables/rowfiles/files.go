package rowfiles

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"math/big"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/tables/history"
)

const (
	fileSize = 128 << 20
	// A file is rewritten once one in so many of its rows is deleted.
	rewriteShare = 5
	// mixed stands for the part of a file in which another engine has put several.
	mixed = -1
)

// file is a data file while a job works on it.
type file struct {
	File
	// deleted has a bit for each position, once it is loaded. It has count of them, and dirty means more than Deletes has.
	deleted *big.Int
	count   int64
	dirty   bool
}

func (f *file) isDeleted(position int64) bool { return f.deleted.Bit(int(position)) == 1 }

func (f *file) delete(position int64) {
	f.deleted.SetBit(f.deleted, int(position), 1)
	f.count++
	f.dirty = true
}

// part returns the id of the one part whose rows the file has, or mixed.
func (f *file) part() int64 {
	if b, known := f.Bounds[parquet.TableIDField]; known && bytes.Equal(b.Lower, b.Upper) {
		return parquet.BoundInteger(b.Lower)
	}
	return mixed
}

// fileSet is a table's files, and those being written, by part.
type fileSet struct {
	advance *advance
	footer  parquet.HistoryFooter
	files   []*file
	open    map[int64]*openFile
}

type openFile struct {
	body   store.Scratch
	writer parquet.RowWriter
	rows   int64
}

func newFileSet(a *advance, files []File) *fileSet {
	s := &fileSet{advance: a, open: map[int64]*openFile{}}
	for _, f := range files {
		s.files = append(s.files, &file{File: f})
		if f.Deletes != nil {
			s.files[len(s.files)-1].count = f.Deletes.Rows
		}
	}
	used := map[int32]bool{}
	for _, p := range a.parts {
		for i, id := range p.binding.FieldIDs {
			used[id] = used[id] || !p.Columns[i].Unsent
		}
	}
	s.footer = (&manifests.Manifest{Archive: a.View.Archive, Number: a.View.Number}).Footer(a.View.Tables[a.Table.ID])
	s.footer.Fields = slices.DeleteFunc(s.footer.Fields, func(f parquet.Field) bool { return !used[f.ID] })
	return s
}

func (s *fileSet) list() (files []File) {
	for _, f := range s.files {
		files = append(files, f.File)
	}
	return files
}

func (s *fileSet) append(
	ctx context.Context,
	part int64,
	table *change.Table,
	row change.Row,
	deletedAt int64,
) (err error) {
	o := s.open[part]
	if o == nil {
		o = &openFile{}
		if o.body, err = store.NewScratch(); err != nil {
			return err
		}
		s.open[part] = o
		if o.writer, err = parquet.NewRowWriter(
			o.body,
			s.footer,
			parquet.RowFields(s.advance.KeepDeleted),
			s.advance.View.Descriptions,
		); err != nil {
			return err
		}
	}
	if err := o.writer.Append(table, row, deletedAt); err != nil {
		return err
	}
	o.rows++
	if o.rows%256 == 0 && o.body.Size() >= fileSize {
		return s.close(ctx, part)
	}
	return nil
}

// close adds a part's open file, if it has one, to the set.
func (s *fileSet) close(ctx context.Context, part int64) error {
	o := s.open[part]
	if o == nil {
		return nil
	}
	delete(s.open, part)
	defer o.body.Close()
	if err := o.writer.Close(); err != nil {
		return err
	}
	written, err := s.write(ctx, o.body, o.rows)
	if err != nil {
		return err
	}
	typed, err := parquet.OpenTyped(written.Key, o.body)
	if err != nil {
		return err
	}
	written.Bounds = typed.Bounds(
		append(
			slices.Clip(s.footer.Fields),
			parquet.Field{ID: parquet.TableIDField, Type: change.Type{Kind: change.Int64}},
		),
	)
	s.files = append(s.files, &file{File: written})
	return nil
}

func (s *fileSet) write(ctx context.Context, body store.Body, rows int64) (File, error) {
	f := File{Size: body.Size(), Rows: rows}
	f.Key, f.Path = s.advance.NewFile()
	s.advance.written[f.Key] = true
	return f, store.Commit(ctx, s.advance.Output, f.Key, body, nil)
}

func (s *fileSet) abandon() {
	for _, o := range s.open {
		_ = o.body.Close()
	}
}

func (s *fileSet) loadDeletes(ctx context.Context, f *file) error {
	if f.deleted != nil {
		return nil
	}
	f.deleted = new(big.Int)
	if f.Deletes == nil {
		return nil
	}
	content, err := store.Read(ctx, s.advance.StoreOf(*f.Deletes), f.Deletes.Key)
	if err != nil {
		return err
	}
	positions, err := parquet.DecodeDeletes(f.Deletes.Key, content)
	// From the end, so that the bits are allocated once.
	for _, position := range slices.Backward(positions) {
		if position < 0 || position >= f.Rows {
			return store.Damaged(f.Deletes.Key, errors.New("it deletes a row that is not there"))
		}
		f.deleted.SetBit(f.deleted, int(position), 1)
	}
	return err
}

func (s *fileSet) openTyped(ctx context.Context, f *file) (*parquet.Typed, error) {
	return parquet.OpenTyped(f.Key, store.NewRanged(ctx, s.advance.StoreOf(f.File), f.Key, f.Size))
}

// eachGroup visits the row groups of the files that may have a part's rows, newest file first: recent rows change most.
func (s *fileSet) eachGroup(
	ctx context.Context,
	part int64,
	skip func(*file) bool,
	visit func(*file, *parquet.Typed, int) error,
) error {
	for _, f := range slices.Backward(slices.Clone(s.files)) {
		if f.part() != part && f.part() != mixed || skip(f) {
			continue
		}
		typed, err := s.openTyped(ctx, f)
		for group := 0; err == nil && group < typed.Groups(); group++ {
			err = visit(f, typed, group)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// clear removes every row of a part.
func (s *fileSet) clear(ctx context.Context, part int64) error {
	if err := s.close(ctx, part); err != nil {
		return err
	}
	s.files = slices.DeleteFunc(s.files, func(f *file) bool { return f.part() == part })
	return s.eachGroup(
		ctx,
		part,
		func(*file) bool { return false },
		func(f *file, typed *parquet.Typed, group int) error {
			if err := s.loadDeletes(ctx, f); err != nil {
				return err
			}
			return typed.Scan(
				group,
				s.advance.View.Descriptions,
				func(int32) bool { return false },
				func(row *parquet.StoredRow) error {
					if row.Table.ID == part && !f.isDeleted(row.Position) {
						f.delete(row.Position)
					}
					return nil
				},
			)
		},
	)
}

// finish closes what is open, and stores the new deletes.
func (s *fileSet) finish(ctx context.Context, tidy bool) error {
	for _, part := range slices.Sorted(maps.Keys(s.open)) {
		if err := s.close(ctx, part); err != nil {
			return err
		}
	}
	s.files = slices.DeleteFunc(s.files, func(f *file) bool { return f.count == f.Rows })
	if tidy {
		if err := s.tidy(ctx); err != nil {
			return err
		}
	}
	for _, f := range s.files {
		if !f.dirty {
			continue
		}
		var positions []int64
		for position := range int64(f.deleted.BitLen()) {
			if f.isDeleted(position) {
				positions = append(positions, position)
			}
		}
		content, err := parquet.EncodeDeletes(f.Path, positions)
		if err != nil {
			return err
		}
		deletes, err := s.write(ctx, bytes.NewReader(content), f.count)
		f.Deletes = &deletes
		if err != nil {
			return err
		}
	}
	return nil
}

// tidy rewrites, for each part, the files that are largely deleted together with a run of small ones.
func (s *fileSet) tidy(ctx context.Context) error {
	byPart := map[int64][]*file{}
	for _, f := range s.files {
		byPart[f.part()] = append(byPart[f.part()], f)
	}
	liveSize := func(f *file) int64 { return f.Size * (f.Rows - f.count) / f.Rows }
	for _, part := range slices.Sorted(maps.Keys(byPart)) {
		run := history.NextRun(byPart[part], liveSize, fileSize)
		for _, f := range byPart[part] {
			if rewriteShare*f.count < f.Rows && !slices.Contains(run, f) ||
				s.advance.Enough != nil && s.advance.Enough() {
				continue
			}
			if err := s.rewrite(ctx, part, f); err != nil {
				return err
			}
		}
		if err := s.close(ctx, part); err != nil {
			return err
		}
	}
	return nil
}

func (s *fileSet) rewrite(ctx context.Context, into int64, f *file) error {
	typed, err := s.openTyped(ctx, f)
	if err == nil {
		err = s.loadDeletes(ctx, f)
	}
	for group := 0; err == nil && group < typed.Groups(); group++ {
		err = typed.Scan(
			group,
			s.advance.View.Descriptions,
			func(int32) bool { return true },
			func(row *parquet.StoredRow) error {
				p := s.advance.parts[row.Table.ID]
				if p == nil || f.isDeleted(row.Position) {
					return nil
				}
				return s.append(ctx, into, p.Table, p.stored.Project(row.Table.SchemaID, row.Values), row.DeletedAt)
			},
		)
	}
	s.files = slices.DeleteFunc(s.files, func(other *file) bool { return other == f })
	return err
}
