// Package vitals holds what a running streamer knows about itself.
package vitals

import (
	"maps"
	"sync"
	"time"

	"github.com/waltrail/waltrail/internal/change"
)

// RowKind is what rows are counted by.
type RowKind struct {
	Table change.Name
	Op    change.Op
}

// Reading is a streamer's state at one moment.
type Reading struct {
	// Streamed means that it has been connected at some time, and Streaming that it is now.
	Streamed, Streaming bool
	// Problem is the last failure, until something succeeds.
	Problem string
	// Lag is the age of the oldest change that is not durable, or how long no change could be received.
	Lag time.Duration
	// Stalled is how long the streamer has been disconnected, or has tried to upload one batch.
	Stalled time.Duration
	// Rows counts what this process has committed.
	Rows                map[RowKind]int64
	CopyDone, CopyTotal int64
	Stale, InsertOnly   []change.Name
}

// Slot is what the source says about the log that it keeps for the streamer.
type Slot struct {
	// State is "active", "inactive", "lost" or "missing".
	State string `json:"state"`
	// LagBytes of log are not confirmed yet, and HeldBytes cannot be deleted.
	LagBytes  int64 `json:"lag_bytes"`
	HeldBytes int64 `json:"held_bytes"`
	// SafeBytes more may be written before the slot is lost. It is nil if there is no limit.
	SafeBytes *int64 `json:"safe_bytes"`
	// XminAge counts the transactions since the oldest whose catalog rows the slot keeps.
	XminAge int64 `json:"catalog_xmin_age"`
	// End is where the log ends.
	End int64 `json:"wal_end"`
}

// Stream is written by the streamer and read by anyone.
type Stream struct {
	lock    sync.Mutex
	reading Reading
	// waiting has the time of the first change of each batch that is not durable, by number.
	waiting                 map[int64]time.Time
	disconnected, uploading time.Time
}

// New returns the vitals of a streamer that is about to connect.
func New() *Stream {
	return &Stream{reading: Reading{Rows: map[RowKind]int64{}}, waiting: map[int64]time.Time{}, disconnected: time.Now()}
}

func (s *Stream) update(action func()) {
	s.lock.Lock()
	defer s.lock.Unlock()
	action()
}

// Connected notes that changes are being received.
func (s *Stream) Connected() {
	s.update(func() {
		s.reading.Streamed, s.reading.Streaming, s.reading.Problem, s.disconnected = true, true, "", time.Time{}
		clear(s.waiting)
	})
}

// Disconnected notes why they are not.
func (s *Stream) Disconnected(cause error) {
	s.update(func() {
		if s.reading.Streaming {
			s.disconnected = time.Now()
		}
		s.reading.Streaming, s.reading.Problem, s.uploading = false, cause.Error(), time.Time{}
	})
}

// Received notes the commit time of a batch's first change.
func (s *Stream) Received(batch int64, at time.Time) { s.update(func() { s.waiting[batch] = at }) }

// Uploading notes the start of an upload.
func (s *Stream) Uploading() { s.update(func() { s.uploading = time.Now() }) }

// UploadFailed notes an attempt that will be repeated.
func (s *Stream) UploadFailed(cause error) { s.update(func() { s.reading.Problem = cause.Error() }) }

// Committed notes that a batch is durable.
func (s *Stream) Committed(batch int64, rows map[RowKind]int64) {
	s.update(func() {
		delete(s.waiting, batch)
		s.uploading, s.reading.Problem = time.Time{}, ""
		for kind, count := range rows {
			s.reading.Rows[kind] += count
		}
	})
}

// Copying notes how many bytes of the running copies are done.
func (s *Stream) Copying(done, total int64) {
	s.update(func() { s.reading.CopyDone, s.reading.CopyTotal = done, total })
}

// Tables notes which are stale and which are insert-only.
func (s *Stream) Tables(stale, insertOnly []change.Name) {
	s.update(func() { s.reading.Stale, s.reading.InsertOnly = stale, insertOnly })
}

// Read returns the state now.
func (s *Stream) Read() (r Reading) {
	age := func(at time.Time) time.Duration {
		if at.IsZero() {
			return 0
		}
		return max(0, time.Since(at))
	}
	s.update(func() {
		r = s.reading
		r.Rows, r.Lag, r.Stalled = maps.Clone(r.Rows), age(s.disconnected), max(age(s.disconnected), age(s.uploading))
		for _, at := range s.waiting {
			r.Lag = max(r.Lag, age(at))
		}
	})
	return r
}
