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

// An empty batch lets the source forget its log. One is written after idleIntervals flush intervals,
// or after idleBytes of log.
const (
	// A source may forget its log only up to the end of a batch. So when that log grows with nothing to archive,
	// an empty batch is written after idleIntervals flush intervals, or sooner once it has grown by idleBytes.
	idleIntervals = 60
	idleBytes     = 16 << 20
	// heartbeat is the shortest wait before a batch that only shows that the streamer is alive.
	heartbeat = 5 * time.Minute
	// transactionGrace is added to the flush interval while a transaction is open, so that it can end in this batch.
	transactionGrace = 100 * time.Millisecond
)

// Log is the open end of an archive. It numbers changes, gathers them in the open batch, and commits batches in order.
// Each batch holds the hash of the one before, the source's position, and what has changed in the source's state.
//
// One goroutine writes the log; any may call Durable, Committed and Failed.
type Log struct {
	*uploader
	options Options
	writer  *parquet.BatchWriter
	state   *sourceState

	// head is the footer of the last batch that was cut, headHash its file's hash, and headTime when it was cut.
	head     parquet.BatchFooter
	headHash string
	headTime time.Time
	moved    bool
	hurried  bool
	// uncaptured is for the next footer.
	uncaptured []change.Uncaptured

	// seq is that of the last change, and completeSeq that of the last one at a transaction boundary.
	seq, completeSeq int64
	epoch            int64
	// oldest is when the open batch got its first change.
	oldest time.Time
	rows   rowCounts
	// timedBatch is the last batch whose first commit time has been reported to the vitals.
	timedBatch int64
	// err is the first failure. No batch is cut after it.
	err error
}

// openLog continues after the batch known, or after any that has been written since that was read.
// Uploads run under their own context, so that they can outlast a stop.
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
	if head == nil {
		head = known
	}
	state, err := readState(ctx, s, head)
	if err != nil {
		return nil, err
	}
	if err := state.recallUnnoticed(ctx, s, head.Number); err != nil {
		return nil, err
	}

	moved := !head.Source.Same(source)
	if moved && head != known {
		// Another server's streamer has just written, so the caller must check again whether it may continue.
		return nil, fmt.Errorf("%s: %w", store.Batches.Key(head.Number), store.ErrConflict)
	}
	if moved {
		head.Former = slices.DeleteFunc(head.Former, func(id string) bool { return id == source.ID })
		head.Former = append(head.Former, head.Source.ID)
	}
	// After a move to a UTF-8 database, the stand-ins from before it must keep their meaning.
	source.Encoding = cmp.Or(source.Encoding, head.Source.Encoding)
	head.Source = source

	return &Log{
		uploader:    startUploader(uploads, s, head.EndLSN, options),
		options:     options,
		writer:      parquet.NewBatchWriter(),
		state:       state,
		head:        head.BatchFooter,
		headHash:    head.SHA256,
		headTime:    time.Now(),
		moved:       moved,
		hurried:     owesSignOfLife(head, options),
		seq:         head.LastSeq,
		completeSeq: head.CompleteSeq,
		epoch:       head.Epoch,
	}, nil
}

// owesSignOfLife reports whether a batch is due even if nothing happens, since status would conclude from head that
// the streamer has died, or that the runs with Once have stopped.
func owesSignOfLife(head *parquet.Batch, options Options) bool {
	if options.Once {
		return !head.Vitals.Once || time.Since(head.Created) > heartbeat
	}
	return head.Number == 1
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

// ReportOversized has the coming batches say which values are over the limit.
func (l *Log) ReportOversized(reasons []string) { l.options.Vitals.Oversized(reasons) }

// RecordUncaptured has the next batch say that these are all the wanted tables that cannot be captured.
func (l *Log) RecordUncaptured(tables []change.Uncaptured) {
	l.uncaptured = append([]change.Uncaptured{}, tables...)
}

// Seq returns the seq of the last change.
func (l *Log) Seq() int64 { return l.seq }

// Append gives the change its seq and adds it to the open batch. Cut reports any error.
func (l *Log) Append(c *change.Change) {
	if l.seq == l.head.LastSeq {
		l.oldest = time.Now()
	}
	l.rows.add(c)
	// Only a change in a transaction counts: a copied row has its snapshot's time, which says nothing about lag.
	if c.TxID != 0 && l.timedBatch <= l.head.Number {
		l.timedBatch = l.head.Number + 1
		l.options.Vitals.Received(l.timedBatch, time.UnixMicro(c.CommitTime))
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

// Full reports whether the batch should be cut for its size. At a transaction boundary three quarters of
// the batch size are enough, so that only large transactions are split.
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

// longestSilence is the longest time between two batches, even if nothing at all happens.
func (l *Log) longestSilence() time.Duration {
	return max(heartbeat, idleIntervals*l.options.FlushInterval)
}

// pending reports whether a batch cut now would record anything new, and if so when it is due.
func (l *Log) pending(lsn int64) (deadline time.Time, pending bool) {
	interval := l.options.FlushInterval
	if l.seq > l.head.LastSeq {
		if l.completeSeq != l.seq {
			interval += transactionGrace
		}
		return l.oldest.Add(interval), true
	}

	sourceLogGrew := l.head.Source.LogBytes(l.head.EndLSN, lsn) >= idleBytes
	transactionEnded := l.completeSeq > l.head.CompleteSeq
	if sourceLogGrew || transactionEnded || l.hurried {
		return l.headTime.Add(interval), true
	}

	stateChanged := len(l.state.changed) > 0 || l.state.rebase
	return l.headTime.Add(idleIntervals * interval), lsn > l.head.EndLSN || stateChanged
}

// Cut closes the open batch at a position and hands it to the uploader, waiting while that is busy.
// It does nothing if the batch would record nothing new, unless a heartbeat is due.
func (l *Log) Cut(at Position) error {
	if l.err != nil {
		return l.err
	}
	_, pending := l.pending(at.LSN)
	if !pending && time.Since(l.headTime) < l.longestSilence() {
		return nil
	}

	footer := l.nextFooter(at)
	batch := queuedBatch{rows: l.rows.take(), ruleCopy: l.state.ruleCopy()}
	state := l.state.take(&footer)
	batch.footer = footer
	l.err = l.upload(batch, func(file *bytes.Buffer) error {
		err := l.writer.Finish(file, footer, state)
		l.headHash = store.Hash(file.Bytes())
		return err
	})

	l.head = footer
	l.headTime = time.Now()
	l.hurried = false
	l.uncaptured = nil
	return l.err
}

// nextFooter returns the open batch's footer, still without its links to the state.
func (l *Log) nextFooter(at Position) parquet.BatchFooter {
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
	footer.Uncaptured = l.uncaptured
	footer.Vitals = l.options.Vitals.Summary(footer.Created.Add(l.longestSilence()))
	footer.Vitals.Once = l.options.Once
	return footer
}

// readHead returns the newest batch, or nil if there is none with a number above known.
func readHead(ctx context.Context, s store.Store, known int64) (*parquet.Batch, error) {
	newest, err := store.Batches.Newest(ctx, s, known)
	if err != nil {
		return nil, err
	}
	if newest == known {
		return nil, nil
	}
	return parquet.ReadBatch(ctx, s, newest)
}

// Flush is Cut, and then waits until everything is durable.
func (l *Log) Flush(at Position) error {
	if err := l.Cut(at); err != nil {
		return err
	}
	return l.drain()
}
