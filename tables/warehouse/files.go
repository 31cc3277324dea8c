package warehouse

import (
	"bytes"
	"context"
	"errors"
	"net/url"
	"strings"

	icebergio "github.com/apache/iceberg-go/io"

	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
)

// files maps between an archive's keys and the paths in Iceberg's metadata.
type files struct{ archive store.Store }

// Path returns what Iceberg calls a key.
func (f files) Path(key string) string {
	location := f.archive.Location(key)
	if strings.HasPrefix(location, "/") {
		return "file://" + location
	}
	return location
}

func (f files) key(path string) (string, error) {
	key, inside := strings.CutPrefix(path, strings.TrimSuffix(f.Path(""), "/")+"/")
	if !inside {
		return "", problem.Newf(
			"give this archive a --namespace of its own, or drop that table from the catalog",
			"the catalog has a table of this name at %s, outside the archive",
			path,
		)
	}
	return key, nil
}

func (f files) read(ctx context.Context, path string) ([]byte, error) {
	key, err := f.key(path)
	if err != nil {
		return nil, err
	}
	return store.Read(ctx, f.archive, key)
}

// remove deletes a file of the warehouse, and leaves any other alone: only compact deletes history.
func (f files) remove(ctx context.Context, path string) error {
	if key, err := f.key(path); err == nil && strings.HasPrefix(key, manifests.WarehouseFolder) {
		return f.archive.Delete(ctx, key)
	}
	return nil
}

// metadataIO lets the library's Glue catalog read and write metadata through the archive's store.
// The library finds it by URL scheme, and so the store travels in the context.
type metadataIO struct {
	ctx context.Context
	files
}

type filesKey struct{}

func (f files) attach(ctx context.Context) context.Context {
	return context.WithValue(ctx, filesKey{}, f)
}

func init() {
	icebergio.Register("s3", func(ctx context.Context, _ *url.URL, _ map[string]string) (icebergio.IO, error) {
		f, attached := ctx.Value(filesKey{}).(files)
		if !attached {
			return nil, errors.ErrUnsupported
		}
		return metadataIO{ctx, f}, nil
	})
}

func (metadataIO) Open(string) (icebergio.File, error)    { return nil, errors.ErrUnsupported }
func (m metadataIO) Remove(path string) error             { return m.remove(m.ctx, path) }
func (m metadataIO) ReadFile(path string) ([]byte, error) { return m.read(m.ctx, path) }

func (m metadataIO) WriteFile(path string, content []byte) error {
	key, err := m.key(path)
	if err != nil {
		return err
	}
	return store.Commit(m.ctx, m.archive, key, bytes.NewReader(content), nil)
}

func (m metadataIO) Create(path string) (icebergio.FileWriter, error) {
	return &pendingFile{io: m, path: path}, nil
}

type pendingFile struct {
	bytes.Buffer
	io   metadataIO
	path string
}

func (p *pendingFile) Close() error { return p.io.WriteFile(p.path, p.Bytes()) }
