package rowfiles

import (
	"context"
	"maps"
	"slices"

	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/tables/history"
)

// rewriteOneIn is the share of deleted rows, one in so many, from which a file is rewritten.
const rewriteOneIn = 5

// tidy rewrites, for each part, the files that are largely deleted, together with one run of small files.
func (s *fileSet) tidy(ctx context.Context) error {
	byPart := map[int64][]*dataFile{}
	for _, f := range s.files {
		byPart[f.partID()] = append(byPart[f.partID()], f)
	}
	liveBytes := func(f *dataFile) int64 { return f.Size * (f.Rows - f.deletedRows) / f.Rows }

	for _, part := range slices.Sorted(maps.Keys(byPart)) {
		smallFiles := history.NextRun(byPart[part], liveBytes, fullFileBytes)
		for _, f := range byPart[part] {
			largelyDeleted := rewriteOneIn*f.deletedRows >= f.Rows
			if !largelyDeleted && !slices.Contains(smallFiles, f) {
				continue
			}
			if s.attempt.Enough != nil && s.attempt.Enough() {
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

// rewrite moves a file's remaining rows to the open file of a part, or of mixedParts, and takes it out of the set.
func (s *fileSet) rewrite(ctx context.Context, into int64, f *dataFile) error {
	typed, err := s.openTyped(ctx, f)
	if err != nil {
		return err
	}
	if err := s.loadDeletes(ctx, f); err != nil {
		return err
	}

	moveRow := func(row *parquet.StoredRow) error {
		p := s.attempt.parts[row.Table.ID]
		if p == nil || f.isDeleted(row.Position) {
			return nil
		}
		return s.append(ctx, into, p.Table, p.rowReader.Project(row.Table.SchemaID, row.Values), row.DeletedAt)
	}
	for group := range typed.Groups() {
		if err := typed.Scan(group, s.attempt.bindings, allFields, moveRow); err != nil {
			return err
		}
	}

	s.files = slices.DeleteFunc(s.files, func(other *dataFile) bool { return other == f })
	return nil
}
