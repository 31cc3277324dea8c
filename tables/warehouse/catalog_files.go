package warehouse

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
)

// fileCatalog needs no server: a table's metadata is its vN.metadata.json with the highest N, which is created conditionally.
type fileCatalog struct{ files }

const versionFile = "v%d.metadata.json"

func versionNumber(key string) (number int) {
	_, _ = fmt.Sscanf(path.Base(key), versionFile, &number)
	return number
}

func versionKey(name Name, number int) string {
	return Folder(name) + "metadata/" + fmt.Sprintf(versionFile, number)
}

func (c fileCatalog) newest(ctx context.Context, name Name) (newest int, err error) {
	folder := Folder(name) + "metadata/"
	for object, err := range store.Walk(ctx, c.archive, folder, folder+"v") {
		if err != nil || !strings.HasPrefix(object.Key, folder+"v") {
			return newest, err
		}
		if number := versionNumber(object.Key); object.Key == versionKey(name, number) {
			newest = max(newest, number)
		}
	}
	return newest, nil
}

func (c fileCatalog) load(ctx context.Context, name Name) (*version, error) {
	newest, err := c.newest(ctx, name)
	if err != nil || newest == 0 {
		return nil, err
	}
	key := versionKey(name, newest)
	content, err := store.Read(ctx, c.archive, key)
	if err != nil {
		return nil, err
	}
	metadata, err := table.ParseMetadataBytes(content)
	if err != nil {
		return nil, problem.Newf(rebuildFix, "read %s: %w", key, err)
	}
	return &version{metadata, c.Path(key)}, nil
}

func (c fileCatalog) create(
	ctx context.Context,
	name Name,
	schema *iceberg.Schema,
	location string,
	properties iceberg.Properties,
) (*version, error) {
	metadata, err := table.NewMetadata(schema, iceberg.UnpartitionedSpec, table.UnsortedSortOrder, location, properties)
	if err != nil {
		return nil, err
	}
	return c.write(ctx, name, 1, metadata)
}

// commit needs no requirements, since nothing can have come between base and the next number.
func (c fileCatalog) commit(
	ctx context.Context,
	name Name,
	base *version,
	_ []table.Requirement,
	updates []table.Update,
) (*version, error) {
	metadata, err := table.UpdateTableMetadata(base.Metadata, updates, base.path)
	if err != nil {
		return nil, err
	}
	return c.write(ctx, name, versionNumber(base.path)+1, metadata)
}

func (c fileCatalog) write(ctx context.Context, name Name, number int, metadata table.Metadata) (*version, error) {
	content, err := json.Marshal(metadata)
	if err != nil {
		return nil, err
	}
	key := versionKey(name, number)
	if err := store.Commit(ctx, c.archive, key, bytes.NewReader(content), nil); err != nil {
		return nil, err
	}
	// Old versions are deleted oldest first. If the one before is gone, this number was spent while we slept, or the table was dropped.
	if exists, err := c.archive.Exists(ctx, versionKey(name, number-1)); err != nil {
		return nil, err
	} else if number > 1 && !exists {
		return nil, errors.Join(fmt.Errorf("%s: %w", key, store.ErrConflict), c.archive.Delete(ctx, key))
	}
	// Some readers start from this hint. It is no part of the commit.
	hint := Folder(name) + "metadata/version-hint.text"
	if c.archive.Delete(ctx, hint) == nil {
		_ = c.archive.Create(ctx, hint, strings.NewReader(strconv.Itoa(number)), nil)
	}
	return &version{metadata, c.Path(key)}, nil
}

// drop goes oldest first, so that an interrupted one leaves the table as it was.
func (c fileCatalog) drop(ctx context.Context, name Name) error {
	var numbers []int
	for object, err := range store.Walk(ctx, c.archive, Folder(name)+"metadata/", "") {
		if err != nil {
			return err
		}
		if number := versionNumber(object.Key); number > 0 {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	for _, number := range numbers {
		if err := c.archive.Delete(ctx, versionKey(name, number)); err != nil {
			return err
		}
	}
	return nil
}
