package store

import (
	"context"
	"io"
)

// readWindow is the least that a request fetches. It spans a Parquet footer or a bloom filter.
const readWindow = 256 << 10

// Ranged is a stored object as a Body, of which only the parts that are read are fetched. One goroutine may use it.
type Ranged struct {
	ctx   context.Context
	store Store
	key   string
	size  int64

	window []byte
	start  int64
}

// NewRanged returns the object with this key and size.
func NewRanged(ctx context.Context, s Store, key string, size int64) *Ranged {
	return &Ranged{ctx: ctx, store: s, key: key, size: size}
}

// Size implements Body.
func (r *Ranged) Size() int64 { return r.size }

// ReadAt implements Body.
func (r *Ranged) ReadAt(into []byte, offset int64) (int, error) {
	end := min(offset+int64(len(into)), r.size)
	if offset < 0 || offset >= end {
		return 0, io.EOF
	}
	if offset < r.start || end > r.start+int64(len(r.window)) {
		// Near the end, the window reaches back: a footer is found from its last bytes.
		r.start = max(0, min(offset, r.size-readWindow))
		r.window = make([]byte, min(r.size, max(end, r.start+readWindow))-r.start)
		if err := r.store.ReadAt(r.ctx, r.key, r.window, r.start); err != nil {
			r.window = nil
			return 0, Required(r.key, err)
		}
	}
	if n := copy(into, r.window[offset-r.start:]); n < len(into) {
		return n, io.EOF
	}
	return len(into), nil
}
