package rowfiles

import (
	"context"
	"maps"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/health/memory"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
)

const (
	// fullFileBytes is the size at which a data file is closed. It is checked after every rowsPerSizeCheck rows.
	fullFileBytes    = 128 << 20
	rowsPerSizeCheck = 256
)

// These choose the fields that a scan reads.
func allFields(int32) bool { return true }
func noFields(int32) bool  { return false }

// fileSet is a table's data files during an attempt. Each file that it writes has the rows of one part.
type fileSet struct {
	attempt *attempt
	// footer is that of every new file.
	footer parquet.HistoryFooter
	// files has the finished ones, oldest first.
	files []*dataFile
	// open has the files that are being written, by part.
	open map[int64]*openFile
}

type openFile struct {
	body   store.Scratch
	writer parquet.RowWriter
	rows   int64
}

func newFileSet(a *attempt, files []File) *fileSet {
	s := &fileSet{attempt: a, open: map[int64]*openFile{}}
	for _, f := range files {
		s.files = append(s.files, newDataFile(f))
	}

	// New files have only the fields whose columns the source sends for some part.
	sent := map[int32]bool{}
	for _, p := range a.parts {
		for i, id := range p.binding.FieldIDs {
			if !p.Columns[i].Unsent {
				sent[id] = true
			}
		}
	}
	manifest := &manifests.Manifest{Archive: a.View.Archive, Number: a.View.Number}
	s.footer = a.Moves.Footer(manifest.Footer(a.View.Tables[a.Table.ID]))
	s.footer.Fields = slices.DeleteFunc(s.footer.Fields, func(f parquet.Field) bool { return !sent[f.ID] })
	return s
}

func (s *fileSet) list() []File {
	var files []File
	for _, f := range s.files {
		files = append(files, f.File)
	}
	return files
}

// append adds a row to a part's open file. It opens one if there is none, and closes it when it is full.
func (s *fileSet) append(ctx context.Context, part int64, schema *change.Table, row change.Row, deletedAt int64) error {
	file, err := s.openFor(part)
	if err != nil {
		return err
	}
	if err := file.writer.Append(schema, row, deletedAt); err != nil {
		return err
	}

	file.rows++
	if file.rows%rowsPerSizeCheck == 0 && file.body.Size() >= fullFileBytes {
		return s.close(ctx, part)
	}
	return nil
}

func (s *fileSet) openFor(part int64) (*openFile, error) {
	if file := s.open[part]; file != nil {
		return file, nil
	}
	body, err := store.NewScratch()
	if err != nil {
		return nil, err
	}

	// From here on discardOpen cleans up after an error.
	file := &openFile{body: body}
	s.open[part] = file
	systemFields := parquet.RowSystemFields(s.attempt.KeepDeleted)
	file.writer, err = parquet.NewRowWriter(body, s.footer, systemFields, s.attempt.bindings)
	return file, err
}

// close stores a part's open file, if it has one, and adds it to the set.
func (s *fileSet) close(ctx context.Context, part int64) error {
	file := s.open[part]
	if file == nil {
		return nil
	}
	delete(s.open, part)
	defer file.body.Close()

	if err := file.writer.Close(); err != nil {
		return err
	}
	written, err := s.upload(ctx, file.body, file.rows)
	if err != nil {
		return err
	}

	typed, err := parquet.OpenRowFile(written.Key, file.body)
	if err != nil {
		return err
	}
	// The bounds of _table_id tell which part the file belongs to.
	tableID := parquet.Field{ID: parquet.TableIDField, Type: change.Type{Kind: change.Int64}}
	written.Bounds = typed.Bounds(append(slices.Clip(s.footer.Fields), tableID))
	s.files = append(s.files, newDataFile(written))
	return nil
}

// upload stores a new file in the job's output.
func (s *fileSet) upload(ctx context.Context, body store.Body, rows int64) (File, error) {
	f := File{Size: body.Size(), Rows: rows}
	f.Key, f.Path = s.attempt.NewFile()
	s.attempt.written[f.Key] = true
	return f, store.Commit(ctx, s.attempt.Output, f.Key, body, nil)
}

// discardOpen drops the files that a failed attempt has left open.
func (s *fileSet) discardOpen() {
	for _, file := range s.open {
		_ = file.body.Close()
	}
}

func (s *fileSet) openTyped(ctx context.Context, f *dataFile) (*parquet.RowFile, error) {
	file, err := parquet.OpenRowFile(f.Key, store.NewRangeReader(ctx, s.attempt.StoreOf(f.File), f.Key, f.Size))
	if err != nil {
		return nil, err
	}
	return file, memory.AwaitTurn(ctx, file)
}

// eachGroup visits the row groups of the files that may have a part's rows. It goes from the newest file to the
// oldest, since recent rows change most. Visit may add files, which are not visited.
func (s *fileSet) eachGroup(
	ctx context.Context,
	part int64,
	skip func(*dataFile) bool,
	visit func(f *dataFile, typed *parquet.RowFile, group int) error,
) error {
	for _, f := range slices.Backward(slices.Clone(s.files)) {
		mayHavePart := f.partID() == part || f.partID() == mixedParts
		if !mayHavePart || skip(f) {
			continue
		}
		typed, err := s.openTyped(ctx, f)
		if err != nil {
			return err
		}
		for group := range typed.Groups() {
			if err := visit(f, typed, group); err != nil {
				return err
			}
		}
	}
	return nil
}

// clear removes every row of a part: its own files whole, and its rows in mixed files one by one.
func (s *fileSet) clear(ctx context.Context, part int64) error {
	if err := s.close(ctx, part); err != nil {
		return err
	}
	s.files = slices.DeleteFunc(s.files, func(f *dataFile) bool { return f.partID() == part })

	skipNone := func(*dataFile) bool { return false }
	return s.eachGroup(ctx, part, skipNone, func(f *dataFile, typed *parquet.RowFile, group int) error {
		if err := s.loadDeletes(ctx, f); err != nil {
			return err
		}
		return typed.Scan(group, s.attempt.bindings, noFields, func(row *parquet.StoredRow) error {
			if row.Table.ID == part && !f.isDeleted(row.Position) {
				f.markDeleted(row.Position)
			}
			return nil
		})
	})
}

// finish closes the open files, drops those with no rows left, tidies if asked to, and stores the new deletes.
func (s *fileSet) finish(ctx context.Context, tidy bool) error {
	for _, part := range slices.Sorted(maps.Keys(s.open)) {
		if err := s.close(ctx, part); err != nil {
			return err
		}
	}
	s.files = slices.DeleteFunc(s.files, func(f *dataFile) bool { return f.deletedRows == f.Rows })

	if tidy {
		if err := s.tidy(ctx); err != nil {
			return err
		}
	}

	for _, f := range s.files {
		if f.dirty {
			if err := s.saveDeletes(ctx, f); err != nil {
				return err
			}
		}
	}
	return nil
}
