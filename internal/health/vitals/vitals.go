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
	Stalled             time.Duration
	CopyDone, CopyTotal int64
	Stale, InsertOnly   []change.Name
	// Uncaptured says which tables should be captured and cannot be.
	Uncaptured string
	// Slot is nil while the source does not answer.
	Slot *Slot
	// Topics is nil for any other source.
	Topics *Topics
}

// Topics counts the records that an archive has consumed.
type Topics struct {
	Records    int64 `json:"records"`
	Duplicates int64 `json:"duplicates"`
	Unreadable int64 `json:"unreadable"`
	// Nodes has Cassandra's agents by name.
	Nodes map[string]Node `json:"nodes,omitempty"`
}

// Node says when an agent last sent a mutation, and how old that was by then.
type Node struct {
	Heard      time.Time `json:"heard"`
	LagSeconds float64   `json:"lag_seconds"`
}

// Summary is what a batch records of a reading.
type Summary struct {
	// NextBy is when the next batch is due at the latest.
	NextBy     time.Time `json:"next_by,omitzero"`
	LagSeconds float64   `json:"lag_seconds"`
	Slot       *Slot     `json:"slot,omitempty"`
	// CopyDone of CopyTotal bytes are copied. Both are 0 while no copy runs.
	CopyDone   int64   `json:"copy_done,omitempty"`
	CopyTotal  int64   `json:"copy_total,omitempty"`
	Uncaptured string  `json:"uncaptured,omitempty"`
	Topics     *Topics `json:"topics,omitempty"`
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
	// SafeSeconds is how long that lasts at the recent rate, if the streamer stops. It is nil until a rate is known.
	SafeSeconds *float64 `json:"safe_seconds"`
	// XminAge counts the transactions since the oldest whose catalog rows the slot keeps.
	XminAge int64 `json:"catalog_xmin_age"`
	// End is where the log ends.
	End int64 `json:"wal_end"`
}

// Stream is written by the streamer and read by anyone.
type Stream struct {
	lock    sync.Mutex
	reading Reading
	rows    map[RowKind]int64
	// waiting has the time of the first change of each batch that is not durable, by number.
	waiting                 map[int64]time.Time
	disconnected, uploading time.Time
}

// New returns the vitals of a streamer that is about to connect.
func New() *Stream {
	return &Stream{rows: map[RowKind]int64{}, waiting: map[int64]time.Time{}, disconnected: time.Now()}
}

func (s *Stream) update(action func()) {
	s.lock.Lock()
	defer s.lock.Unlock()
	action()
}

// Connected notes that changes are being received.
func (s *Stream) Connected() {
	s.update(func() {
		s.reading.Streamed = true
		s.reading.Streaming = true
		s.reading.Problem = ""
		s.disconnected = time.Time{}
		clear(s.waiting)
	})
}

// Disconnected notes why they are not.
func (s *Stream) Disconnected(cause error) {
	s.update(func() {
		if s.reading.Streaming {
			s.disconnected = time.Now()
		}
		s.reading.Streaming = false
		s.reading.Problem = cause.Error()
		s.uploading = time.Time{}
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
		s.uploading = time.Time{}
		s.reading.Problem = ""
		for kind, count := range rows {
			s.rows[kind] += count
		}
	})
}

// Copying notes how many bytes of the running copies are done.
func (s *Stream) Copying(done, total int64) {
	s.update(func() {
		s.reading.CopyDone = done
		s.reading.CopyTotal = total
	})
}

// Copied notes that no copy is left.
func (s *Stream) Copied() { s.update(func() { s.reading.CopyDone = s.reading.CopyTotal }) }

// Probed notes the slot's state, or with nil that it is not known.
func (s *Stream) Probed(slot *Slot) { s.update(func() { s.reading.Slot = slot }) }

// Summary returns the state for a batch.
func (s *Stream) Summary(nextBy time.Time) Summary {
	r := s.Read()
	summary := Summary{
		NextBy:     nextBy,
		LagSeconds: r.Lag.Round(time.Millisecond).Seconds(),
		Uncaptured: r.Uncaptured,
		Topics:     r.Topics,
	}
	// Any other state is from before the streamer connected.
	if r.Slot != nil && r.Slot.State == "active" {
		summary.Slot = r.Slot
	}
	if r.CopyDone < r.CopyTotal {
		summary.CopyDone = r.CopyDone
		summary.CopyTotal = r.CopyTotal
	}
	return summary
}

// Tables notes which are stale and which are insert-only.
func (s *Stream) Tables(stale, insertOnly []change.Name) {
	s.update(func() {
		s.reading.Stale = stale
		s.reading.InsertOnly = insertOnly
	})
}

// CannotCapture notes why some tables are not captured, or with "" that all are.
func (s *Stream) CannotCapture(reason string) { s.update(func() { s.reading.Uncaptured = reason }) }

// Rows counts what this process has committed.
func (s *Stream) Rows() (rows map[RowKind]int64) {
	s.update(func() { rows = maps.Clone(s.rows) })
	return rows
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
		r.Lag, r.Stalled = age(s.disconnected), max(age(s.disconnected), age(s.uploading))
		for _, at := range s.waiting {
			r.Lag = max(r.Lag, age(at))
		}
	})
	return r
}

// Consumed notes the counts.
func (s *Stream) Consumed(topics Topics) {
	topics.Nodes = maps.Clone(topics.Nodes)
	s.update(func() { s.reading.Topics = &topics })
}
