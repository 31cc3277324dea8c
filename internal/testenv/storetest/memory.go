// Package storetest has the stores that tests use in place of a directory or S3.
// Memory keeps an archive in memory, and Faulty makes one request to any store go wrong.
package storetest

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/waltrail/waltrail/internal/store"
)

// Memory implements store.Store in memory. It is safe for concurrent use.
type Memory struct {
	lock    sync.Mutex
	objects map[string][]byte
	// keys holds the keys of objects in order, for List.
	keys []string
}

var _ store.Store = (*Memory)(nil)

// NewMemory returns an empty store.
func NewMemory() *Memory {
	return &Memory{objects: map[string][]byte{}}
}

// Put stores an object even if the key is taken, so that a test can damage an archive.
func (s *Memory) Put(key string, content []byte) {
	s.lock.Lock()
	defer s.lock.Unlock()
	s.put(key, bytes.Clone(content))
}

// Keys returns the keys that start with prefix, in order.
func (s *Memory) Keys(prefix string) []string {
	s.lock.Lock()
	defer s.lock.Unlock()
	return slices.DeleteFunc(slices.Clone(s.keys), func(key string) bool {
		return !strings.HasPrefix(key, prefix)
	})
}

// Clone returns an independent store with the same objects.
func (s *Memory) Clone() *Memory {
	s.lock.Lock()
	defer s.lock.Unlock()
	return &Memory{objects: maps.Clone(s.objects), keys: slices.Clone(s.keys)}
}

// Create implements store.Store.
func (s *Memory) Create(ctx context.Context, key string, body store.Body, _ map[string]string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	content, err := io.ReadAll(io.NewSectionReader(body, 0, body.Size()))
	if err != nil {
		return err
	}
	if !s.putIfAbsent(key, content) {
		return fmt.Errorf("%s: %w", key, store.ErrExists)
	}
	return nil
}

// Get implements store.Store.
func (s *Memory) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	content, err := s.read(ctx, key)
	if err != nil {
		return nil, err
	}
	return io.NopCloser(bytes.NewReader(content)), nil
}

// ReadAt implements store.Store.
func (s *Memory) ReadAt(ctx context.Context, key string, into []byte, offset int64) error {
	content, err := s.read(ctx, key)
	if err != nil {
		return err
	}
	part := io.NewSectionReader(bytes.NewReader(content), offset, int64(len(into)))
	_, err = io.ReadFull(part, into)
	return err
}

// Exists implements store.Store.
func (s *Memory) Exists(ctx context.Context, key string) (bool, error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	s.lock.Lock()
	defer s.lock.Unlock()
	_, found := s.objects[key]
	return found, nil
}

// List implements store.Store.
func (s *Memory) List(ctx context.Context, folder, after string) ([]store.Object, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	s.lock.Lock()
	defer s.lock.Unlock()
	start, _ := slices.BinarySearch(s.keys, max(folder, after))
	var page []store.Object
	for _, key := range s.keys[start:] {
		if !strings.HasPrefix(key, folder) || len(page) == store.PageSize {
			break
		}
		if key > after {
			page = append(page, store.Object{Key: key, Size: int64(len(s.objects[key]))})
		}
	}
	return page, nil
}

// Delete implements store.Store.
func (s *Memory) Delete(ctx context.Context, key string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	s.lock.Lock()
	defer s.lock.Unlock()
	if index, found := slices.BinarySearch(s.keys, key); found {
		s.keys = slices.Delete(s.keys, index, index+1)
		delete(s.objects, key)
	}
	return nil
}

// PurgeDeleted implements store.Store. There is nothing to destroy, since this store keeps no old versions.
func (s *Memory) PurgeDeleted(ctx context.Context, _ string, _ func(key string) bool) error {
	return ctx.Err()
}

// Location implements store.Store. No other program can reach the address.
func (s *Memory) Location(key string) string {
	return "memory://archive/" + key
}

// Bucket implements store.Store.
func (s *Memory) Bucket() (store.Bucket, bool) { return nil, false }

func (s *Memory) read(ctx context.Context, key string) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	s.lock.Lock()
	defer s.lock.Unlock()
	content, found := s.objects[key]
	if !found {
		return nil, fmt.Errorf("%s: %w", key, store.ErrNotFound)
	}
	return content, nil
}

func (s *Memory) putIfAbsent(key string, content []byte) bool {
	s.lock.Lock()
	defer s.lock.Unlock()
	if _, taken := s.objects[key]; taken {
		return false
	}
	s.put(key, content)
	return true
}

// put needs the lock held.
func (s *Memory) put(key string, content []byte) {
	if index, found := slices.BinarySearch(s.keys, key); !found {
		s.keys = slices.Insert(s.keys, index, key)
	}
	s.objects[key] = content
}
