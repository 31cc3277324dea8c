package warehouse

// Glue stores only the path of a table's metadata file, and the library's Glue client reads and writes the file itself.
// It finds a file system by the path's scheme, in a global registry. So this file registers one for s3:// that goes
// through the archive's store, and each call to the library carries that store in its context.

import (
	"bytes"
	"context"
	"errors"
	"net/url"

	icebergio "github.com/apache/iceberg-go/io"

	"github.com/waltrail/waltrail/internal/store"
)

func init() {
	icebergio.Register("s3", func(ctx context.Context, _ *url.URL, _ map[string]string) (icebergio.IO, error) {
		files, attached := ctx.Value(filesContextKey{}).(archiveFiles)
		if !attached {
			return nil, errors.ErrUnsupported
		}
		return metadataIO{ctx: ctx, files: files}, nil
	})
}

type filesContextKey struct{}

// attach returns a context under which the library reaches the archive's files.
func (f archiveFiles) attach(ctx context.Context) context.Context {
	return context.WithValue(ctx, filesContextKey{}, f)
}

// metadataIO implements the library's file system, for whole files only. Its methods are given no context.
type metadataIO struct {
	ctx   context.Context
	files archiveFiles
}

// Open is not needed, because the library prefers ReadFile for metadata.
func (metadataIO) Open(string) (icebergio.File, error) { return nil, errors.ErrUnsupported }

func (m metadataIO) ReadFile(path string) ([]byte, error) { return m.files.read(m.ctx, path) }

func (m metadataIO) Remove(path string) error { return m.files.remove(m.ctx, path) }

func (m metadataIO) WriteFile(path string, content []byte) error {
	key, err := m.files.key(path)
	if err != nil {
		return err
	}
	return store.Commit(m.ctx, m.files.archive, key, bytes.NewReader(content), nil)
}

func (m metadataIO) Create(path string) (icebergio.FileWriter, error) {
	return &bufferedFile{io: m, path: path}, nil
}

// bufferedFile collects what is written, and stores it on Close.
type bufferedFile struct {
	bytes.Buffer
	io   metadataIO
	path string
}

func (f *bufferedFile) Close() error { return f.io.WriteFile(f.path, f.Bytes()) }
