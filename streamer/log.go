package streamer

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/parquet"
)

// An empty batch lets the source forget its log. One is written after idleIntervals flush intervals, or idleBytes of log.
const (
	idleIntervals = 60
	idleBytes     = 16 << 20
	// heartbeat is the shortest wait before a batch that only shows that the streamer is alive.
	heartbeat = 5 * time.Minute
)

// Log is the open end of an archive. One goroutine writes it; any may call Durable, Committed and Failed.
type Log struct {
	*uploader
	options Options
	writer  *parquet.BatchWriter
	state   *sourceState
	// head is the footer of the last batch that was cut, and headHash its file's hash.
	head     parquet.BatchFooter
	headHash string
	headTime time.Time
	moved    bool
	hurried  bool

	seq, completeSeq int64
	epoch            int64
	// oldest is when the open batch got its first change.
	oldest time.Time
	rows   rowCounts
	// timed is the last batch whose first commit time the vitals know.
	timed int64
	err   error
}

// openLog continues behind known, or behind what has been written since that was read.
func openLog(
	ctx, uploads context.Context,
	s store.Store,
	known *parquet.Batch,
	source change.Identity,
	options Options,
) (*Log, error) {
	head, err := readHead(ctx, s, known.Number)
	if err != nil {
		return nil, err
	}
	head = cmp.Or(head, known)
	state, err := readState(ctx, s, head)
	if err != nil {
		return nil, err
	}
	moved := !head.Source.Same(source)
	if moved && head != known {
		// Another server's streamer has just written: the caller must judge that afresh.
		return nil, fmt.Errorf("%s: %w", store.Batches.Key(head.Number), store.ErrConflict)
	}
	if moved {
		head.Former = append(
			slices.DeleteFunc(head.Former, func(id string) bool { return id == source.ID }),
			head.Source.ID,
		)
	}
	head.Source = source
	return &Log{
		uploader: startUploader(uploads, s, head.EndLSN, options),
		options:  options, writer: parquet.NewBatchWriter(), state: state,
		head: head.BatchFooter, headHash: head.SHA256, headTime: time.Now(), moved: moved,
		seq: head.LastSeq, completeSeq: head.CompleteSeq, epoch: head.Epoch,
	}, nil
}

// Position returns the position of the last batch that was cut: at first, where the source resumes.
func (l *Log) Position() Position {
	return Position{LSN: l.head.EndLSN, Time: l.head.CompleteTime, Checkpoint: l.head.Checkpoint}
}

// Moved reports whether the archive was written from another server so far. The source must then start a new epoch.
func (l *Log) Moved() bool { return l.moved }

// State returns the entries that SetState has stored. The caller must not change the map.
func (l *Log) State() map[string]json.RawMessage { return l.state.entries }

// SetState stores an entry with the next batch. A nil value removes it.
func (l *Log) SetState(key string, value json.RawMessage) { l.state.set(key, value) }

// Rebase makes the next batch hold the whole state, so that every earlier one may expire.
func (l *Log) Rebase() { l.state.rebase = true }

// Hurry has the next batch written within the flush interval, even if it is empty.
func (l *Log) Hurry() { l.hurried = true }

// Seq returns the seq of the last change.
func (l *Log) Seq() int64 { return l.seq }

// Append gives the change its seq and adds it to the open batch. Cut reports any error.
func (l *Log) Append(c *change.Change) {
	if l.seq == l.head.LastSeq {
		l.oldest = time.Now()
	}
	l.rows.add(c)
	// A copied row has its snapshot's time, which says nothing about lag.
	if c.TxID != 0 && l.timed <= l.head.Number {
		l.timed = l.head.Number + 1
		l.options.Vitals.Received(l.timed, time.UnixMicro(c.CommitTime))
	}
	if c.Op.StartsEpoch() {
		l.epoch++
	}
	l.seq++
	c.Seq = l.seq
	if l.err == nil {
		l.err = l.writer.Append(c)
	}
}

// Complete notes that the changes so far end at a transaction boundary.
func (l *Log) Complete() { l.completeSeq = l.seq }

// Full reports whether the batch should be cut for its size. It stops early at a
// transaction boundary, so that only large transactions are split.
func (l *Log) Full() bool {
	if l.completeSeq == l.seq {
		return l.writer.Size() >= l.options.BatchSize-l.options.BatchSize/4
	}
	return l.writer.Size() >= l.options.BatchSize
}

// Deadline returns when the batch should be cut for its age, given that the source has reached lsn.
func (l *Log) Deadline(lsn int64) time.Time {
	if deadline, pending := l.pending(lsn); pending {
		return deadline
	}
	return l.headTime.Add(l.longestSilence())
}

func (l *Log) longestSilence() time.Duration {
	return max(heartbeat, idleIntervals*l.options.FlushInterval)
}

func (l *Log) pending(lsn int64) (time.Time, bool) {
	switch {
	case l.seq > l.head.LastSeq && l.completeSeq == l.seq:
		return l.oldest.Add(l.options.FlushInterval), true
	case l.seq > l.head.LastSeq:
		// The open transaction gets a little longer to end in this batch.
		return l.oldest.Add(l.options.FlushInterval + 100*time.Millisecond), true
	case l.head.Source.LogBytes(l.head.EndLSN, lsn) >= idleBytes, l.hurried, l.completeSeq > l.head.CompleteSeq:
		return l.headTime.Add(l.options.FlushInterval), true
	}
	return l.headTime.Add(
			idleIntervals * l.options.FlushInterval,
		), lsn > l.head.EndLSN || len(l.state.changed) > 0 ||
			l.state.rebase
}

// Cut closes the open batch at a position and hands it to the uploader, waiting while that is busy.
func (l *Log) Cut(at Position) error {
	if _, pending := l.pending(at.LSN); l.err != nil || !pending && time.Since(l.headTime) < l.longestSilence() {
		return l.err
	}
	footer := l.head
	footer.Number = l.head.Number + 1
	footer.Previous = l.headHash
	footer.Created = time.Now().UTC()
	footer.StartLSN = l.head.EndLSN
	footer.EndLSN = at.LSN
	footer.Epoch = l.epoch
	footer.FirstSeq = l.head.LastSeq + 1
	footer.LastSeq = l.seq
	footer.CompleteSeq = l.completeSeq
	footer.CompleteTime = at.Time.UTC()
	footer.Checkpoint = at.Checkpoint
	footer.Vitals = l.options.Vitals.Summary(footer.Created.Add(l.longestSilence()))
	state := l.state.take(&footer)

	l.err = l.upload(footer, l.rows.take(), func(file *bytes.Buffer) error {
		err := l.writer.Finish(file, footer, state)
		l.headHash = store.Hash(file.Bytes())
		return err
	})
	l.head = footer
	l.headTime = time.Now()
	l.hurried = false
	return l.err
}

// Flush is Cut, and then waits until everything is durable.
func (l *Log) Flush(at Position) error {
	if err := l.Cut(at); err != nil {
		return err
	}
	return l.drain()
}
