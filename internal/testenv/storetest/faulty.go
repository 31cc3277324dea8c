package storetest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync"

	"github.com/waltrail/waltrail/internal/store"
)

// Fault is a way in which one request to a store goes wrong.
type Fault string

// The faults.
const (
	// Refused requests have no effect.
	Refused Fault = "error"
	// TimedOut requests take effect late, after the next one.
	TimedOut Fault = "timeout"
	// ReplyLost requests take effect and report an error.
	ReplyLost Fault = "lost reply"
)

// Faults lists every Fault.
var Faults = []Fault{Refused, TimedOut, ReplyLost}

// ErrInjected is the error of a faulty request.
var ErrInjected = errors.New("injected fault")

// Faulty counts requests, and makes the one with number At go wrong.
type Faulty struct {
	store.Store
	At    int
	Fault Fault

	lock     sync.Mutex
	requests int
	late     func() error
}

// Requests returns how many requests there were.
func (f *Faulty) Requests() int {
	f.lock.Lock()
	defer f.lock.Unlock()
	return f.requests
}

func (f *Faulty) do(request, late func() error) error {
	f.lock.Lock()
	f.requests++
	faulty := f.requests == f.At
	overdue := f.late
	f.late = nil
	if faulty && f.Fault == TimedOut {
		f.late = late
	}
	f.lock.Unlock()
	if overdue != nil {
		defer func() { _ = overdue() }()
	}
	switch {
	case !faulty:
		return request()
	case f.Fault == TimedOut:
		return errors.Join(ErrInjected, context.DeadlineExceeded)
	case f.Fault == ReplyLost:
		_ = request()
	}
	return ErrInjected
}

// Create implements store.Store.
func (f *Faulty) Create(ctx context.Context, key string, body store.Body, metadata map[string]string) error {
	content, err := io.ReadAll(io.NewSectionReader(body, 0, body.Size()))
	if err != nil {
		return err
	}
	create := func() error {
		return f.Store.Create(context.WithoutCancel(ctx), key, bytes.NewReader(content), metadata)
	}
	return f.do(create, create)
}

// Delete implements store.Store.
func (f *Faulty) Delete(ctx context.Context, key string) error {
	remove := func() error { return f.Store.Delete(context.WithoutCancel(ctx), key) }
	return f.do(remove, remove)
}

// Get implements store.Store.
func (f *Faulty) Get(ctx context.Context, key string) (body io.ReadCloser, err error) {
	err = f.do(func() error {
		body, err = f.Store.Get(ctx, key)
		return err
	}, nil)
	if err != nil && body != nil {
		return nil, errors.Join(err, body.Close())
	}
	return body, err
}

// ReadAt implements store.Store.
func (f *Faulty) ReadAt(ctx context.Context, key string, into []byte, offset int64) error {
	return f.do(func() error { return f.Store.ReadAt(ctx, key, into, offset) }, nil)
}

// Exists implements store.Store.
func (f *Faulty) Exists(ctx context.Context, key string) (exists bool, err error) {
	err = f.do(func() error {
		exists, err = f.Store.Exists(ctx, key)
		return err
	}, nil)
	return exists && err == nil, err
}

// List implements store.Store.
func (f *Faulty) List(ctx context.Context, folder, after string) (page []store.Object, err error) {
	err = f.do(func() error {
		page, err = f.Store.List(ctx, folder, after)
		return err
	}, nil)
	if err != nil {
		return nil, err
	}
	return page, nil
}

// PurgeDeleted implements store.Store.
func (f *Faulty) PurgeDeleted(ctx context.Context, folder string, unwanted func(string) bool) error {
	return f.do(func() error { return f.Store.PurgeDeleted(ctx, folder, unwanted) }, nil)
}
