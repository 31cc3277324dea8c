package store

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/waltrail/waltrail/internal/problem"
)

const (
	// stagingFolder holds files until they are whole. It is on the archive's file system so that they can be linked.
	stagingFolder = ".staging"
	abandonedAge  = time.Hour
)

type directory struct {
	root     string
	tidyOnce sync.Once
	// durable holds the folders whose own entry is known to be on disk.
	durable sync.Map
}

func openDirectory(path string) (Store, error) {
	root, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	return &directory{root: root}, nil
}

func (d *directory) Location(key string) string {
	return filepath.Join(d.root, filepath.FromSlash(key))
}

func (d *directory) Bucket() (Bucket, bool) { return nil, false }

func (d *directory) Create(ctx context.Context, key string, body Body, _ map[string]string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	// Failing to tidy up is no reason to stop.
	d.tidyOnce.Do(func() { _ = d.removeStaged(abandonedAge) })
	err := d.create(d.Location(key), body)
	// Forget may have taken the staged file.
	for attempt := 0; attempt < 10 && errors.Is(err, fs.ErrNotExist); attempt++ {
		err = d.create(d.Location(key), body)
	}
	return d.explain("write", key, err)
}

func (d *directory) create(path string, body Body) error {
	if err := d.makeFolder(d.Location(stagingFolder)); err != nil {
		return err
	}
	if err := d.makeFolder(filepath.Dir(path)); err != nil {
		return err
	}
	staged, err := os.OpenFile(d.Location(stagingFolder+"/"+rand.Text()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	defer os.Remove(staged.Name())
	_, err = io.Copy(staged, io.NewSectionReader(body, 0, body.Size()))
	if err == nil {
		err = staged.Sync()
	}
	if closeErr := staged.Close(); err == nil {
		err = closeErr
	}
	if err != nil {
		return err
	}
	linkErr := os.Link(staged.Name(), path)
	// An existing link may be that of a writer that died before it synced, and callers go on to trust it.
	if err := syncFolder(filepath.Dir(path)); err != nil {
		return err
	}
	if errors.Is(linkErr, fs.ErrExist) {
		return ErrExists
	}
	return linkErr
}

func (d *directory) makeFolder(path string) error {
	if _, known := d.durable.Load(path); known {
		return nil
	}
	if err := os.MkdirAll(path, 0o777); err != nil {
		return err
	}
	for child := path; child != d.root; child = filepath.Dir(child) {
		if err := syncFolder(filepath.Dir(child)); err != nil {
			return err
		}
	}
	if err := syncFolder(filepath.Dir(d.root)); err != nil && !errors.Is(err, fs.ErrPermission) {
		return err
	}
	d.durable.Store(path, true)
	return nil
}

func syncFolder(path string) error {
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	defer folder.Close()
	return folder.Sync()
}

// removeStaged deletes what killed writers left behind.
func (d *directory) removeStaged(age time.Duration) error {
	entries, err := os.ReadDir(d.Location(stagingFolder))
	for _, entry := range entries {
		if info, infoErr := entry.Info(); infoErr == nil && (age == 0 || time.Since(info.ModTime()) > age) {
			err = errors.Join(err, os.RemoveAll(d.Location(stagingFolder+"/"+entry.Name())))
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (d *directory) Forget(context.Context, string, func(string) bool) error {
	return d.explain("empty", stagingFolder, d.removeStaged(0))
}

func (d *directory) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	file, err := os.Open(d.Location(key))
	if errors.Is(err, fs.ErrNotExist) {
		err = ErrNotFound
	}
	if err != nil {
		return nil, d.explain("read", key, err)
	}
	return file, nil
}

func (d *directory) ReadAt(ctx context.Context, key string, into []byte, offset int64) error {
	file, err := d.Get(ctx, key)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = file.(io.ReaderAt).ReadAt(into, offset)
	return err
}

func (d *directory) Exists(_ context.Context, key string) (bool, error) {
	_, err := os.Stat(d.Location(key))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, d.explain("read", key, err)
}

func (d *directory) List(_ context.Context, folder, after string) ([]Object, error) {
	page, err := d.collect(nil, folder, after)
	return page, d.explain("list", folder, err)
}

func (d *directory) collect(page []Object, folder, after string) ([]Object, error) {
	entries, err := os.ReadDir(d.Location(folder))
	if errors.Is(err, fs.ErrNotExist) {
		return page, nil
	}
	if err != nil {
		return nil, err
	}
	keys := make([]string, len(entries))
	for i, entry := range entries {
		keys[i] = folder + entry.Name()
		if entry.IsDir() {
			keys[i] += "/"
		}
	}
	slices.Sort(keys)
	for _, key := range keys {
		isFolder := strings.HasSuffix(key, "/")
		switch {
		case len(page) == PageSize:
			return page, nil
		case key == stagingFolder+"/":
		case isFolder && (key > after || strings.HasPrefix(after, key)):
			page, err = d.collect(page, key, after)
		case !isFolder && key > after:
			var info fs.FileInfo
			if info, err = os.Lstat(d.Location(key)); err == nil {
				page = append(page, Object{Key: key, Size: info.Size()})
			}
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return page, nil
}

func (d *directory) Delete(_ context.Context, key string) error {
	if err := os.Remove(d.Location(key)); !errors.Is(err, fs.ErrNotExist) {
		return d.explain("delete", key, err)
	}
	return nil
}

func (d *directory) explain(action, key string, err error) error {
	if err == nil {
		return nil
	}
	err = fmt.Errorf("%s %s: %w", action, key, err)
	switch {
	case errors.Is(err, ErrExists), errors.Is(err, ErrNotFound):
		return err
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT), errors.Is(err, syscall.EFBIG):
		return problem.New("the disk is full: free space for "+d.root+" and run again, nothing is lost", err)
	}
	return problem.New(
		"check that "+d.root+" is a directory that this user may write, on a file system with hard links",
		err,
	)
}
