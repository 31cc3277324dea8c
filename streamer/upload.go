package streamer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/waltrail/waltrail/internal/health/vitals"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/parquet"
)

// uploader commits batches one at a time, in order: a later batch must never exist without the one before.
type uploader struct {
	store   store.Store
	options Options

	// Two buffers take turns: one is being sent while the other is being filled.
	buffers [2]bytes.Buffer
	// queue has no capacity, so a send succeeds only once the batch before has been committed.
	queue chan queuedBatch
	// stopped is closed when the goroutine has ended, and cause says why.
	stopped chan struct{}
	cause   error
	cancel  context.CancelFunc

	durable atomic.Int64
	// committed means that this uploader has committed at least one batch.
	committed atomic.Bool
	progress  chan struct{}
}

// queuedBatch is an encoded batch on its way to the store. One with no file is skipped: drain sends it only to wait.
type queuedBatch struct {
	footer parquet.BatchFooter
	file   []byte
	rows   map[vitals.RowKind]int64
	// ruleCopy is nil unless the batch changes the privacy rules.
	ruleCopy []byte
}

func startUploader(ctx context.Context, s store.Store, durable int64, options Options) *uploader {
	ctx, cancel := context.WithCancel(ctx)
	u := &uploader{
		store:    s,
		options:  options,
		cancel:   cancel,
		queue:    make(chan queuedBatch),
		stopped:  make(chan struct{}),
		progress: make(chan struct{}, 1),
	}
	u.durable.Store(durable)
	go func() {
		defer close(u.stopped)
		u.cause = u.run(ctx)
	}()
	return u
}

// Durable returns the end of the newest committed batch: the only position that a source may be told.
func (u *uploader) Durable() int64 { return u.durable.Load() }

// Committed signals that Durable has moved.
func (u *uploader) Committed() <-chan struct{} { return u.progress }

// Failed is closed when no more batches can be committed. Flush then says why.
func (u *uploader) Failed() <-chan struct{} { return u.stopped }

// upload has encode write a batch into the free buffer, and queues it.
func (u *uploader) upload(batch queuedBatch, encode func(*bytes.Buffer) error) error {
	file := &u.buffers[batch.footer.Number%2]
	if err := encode(file); err != nil {
		return fmt.Errorf("encode batch %d: %w", batch.footer.Number, err)
	}
	batch.file = file.Bytes()
	if err := u.enqueue(batch); err != nil {
		return err
	}
	if int64(file.Len()) <= u.options.BatchSize+1<<20 {
		return nil
	}

	// A large change has grown the buffer. It is not kept, and is gone before the next such change is encoded.
	*file = bytes.Buffer{}
	return u.drain()
}

// drain waits until every queued batch is committed.
func (u *uploader) drain() error { return u.enqueue(queuedBatch{}) }

func (u *uploader) enqueue(batch queuedBatch) error {
	select {
	case u.queue <- batch:
		return nil
	case <-u.stopped:
		return u.cause
	}
}

func (u *uploader) close() {
	u.cancel()
	<-u.stopped
}

func (u *uploader) run(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case batch := <-u.queue:
			if batch.file == nil {
				continue
			}
			u.options.Vitals.Uploading()
			if err := u.commit(ctx, batch); err != nil {
				return err
			}
			u.durable.Store(batch.footer.EndLSN)
			u.committed.Store(true)
			u.options.Vitals.Committed(batch.footer.Number, batch.rows)
			select {
			case u.progress <- struct{}{}:
			default:
			}
			u.options.Logger.Debug("batch committed", "batch", batch.footer.Number,
				"changes", batch.footer.LastSeq-batch.footer.FirstSeq+1, "bytes", len(batch.file))
		}
	}
}

// commit retries until the batch is stored, another writer has taken its number, or the failure is permanent.
func (u *uploader) commit(ctx context.Context, batch queuedBatch) error {
	var patience time.Duration // zero means no limit
	if u.options.Once {
		patience = oncePatience
	}
	try := func() (struct{}, error) {
		err := commitBatch(ctx, u.store, batch.footer, batch.file)
		if err == nil && batch.ruleCopy != nil {
			err = putRuleCopy(ctx, u.store, batch.footer.Number, batch.ruleCopy)
		}
		if errors.Is(err, store.ErrConflict) || problem.IsPermanent(err) {
			err = backoff.Permanent(err)
		}
		return struct{}{}, err
	}
	report := func(err error, wait time.Duration) {
		u.options.Vitals.UploadFailed(err)
		u.options.Logger.Warn("upload failed",
			"batch", batch.footer.Number, "error", err, "retry_in", wait.Round(time.Millisecond))
	}
	_, err := backoff.Retry(ctx, try,
		backoff.WithBackOff(newBackOff()), backoff.WithMaxElapsedTime(patience), backoff.WithNotify(report))
	return err
}

// commitBatch creates a batch's object. Repeating it is safe; if another writer got there first, it returns
// store.ErrConflict.
func commitBatch(ctx context.Context, s store.Store, footer parquet.BatchFooter, file []byte) error {
	if err := putBatch(ctx, s, footer, file); err != nil {
		return err
	}
	if footer.Number == 1 {
		return nil
	}

	// Batches expire oldest first. If the one before is gone, this process may have been paused for so long
	// that another writer used this number, and that batch expired too.
	exists, err := s.Exists(ctx, store.Batches.Key(footer.Number-1))
	if err != nil {
		return err
	}
	if !exists {
		return fmt.Errorf("%s follows an expired batch: %w", store.Batches.Key(footer.Number), store.ErrConflict)
	}
	return nil
}

// putBatch is commitBatch without the check for the batch before.
func putBatch(ctx context.Context, s store.Store, footer parquet.BatchFooter, file []byte) error {
	metadata := map[string]string{
		"start-lsn": strconv.FormatInt(footer.StartLSN, 10),
		"end-lsn":   strconv.FormatInt(footer.EndLSN, 10),
	}
	return store.Commit(ctx, s, store.Batches.Key(footer.Number), bytes.NewReader(file), metadata)
}
