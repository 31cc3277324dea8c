package postgres

import (
	"context"
	"errors"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/streamer"
)

// TakeOver implements streamer.Successor.
func (s *Source) TakeOver(ctx context.Context, archive streamer.Archive, prove streamer.Proof) (err error) {
	created, err := s.setUp(ctx, archive.ID)
	if err != nil {
		return err
	}
	keepSlot := !created
	defer func() {
		// An abandoned slot would fill the disk.
		if !keepSlot {
			err = errors.Join(err, s.dropSlot(context.WithoutCancel(ctx), s.upstream))
		}
	}()

	ss := &session{Source: s}
	watch, err := ss.prepareTakeOver(ctx, archive, created)
	if err != nil {
		return err
	}
	snapshot, err := s.openComparison(ctx)
	if err != nil {
		return err
	}
	defer snapshot.Close()
	s.logger.Info("snapshot taken: the application may write to the new server from now on")
	marker, err := prove(snapshot, ss.log.Position())
	if err != nil {
		return err
	}

	// The slot moves before the archive does. So whatever fails, it is never behind the archive with no record of it.
	if err := s.advanceSlot(ctx, snapshot.LSN()); err != nil {
		return err
	}
	if err := s.claim(ctx, archive.ID); err != nil {
		return err
	}
	if err := ss.recordHandover(snapshot, watch, marker); err != nil {
		return err
	}
	// Even a flush that fails may have committed the batch.
	keepSlot = true
	return ss.log.Flush(ss.position())
}

// prepareTakeOver opens the archive and publishes the new server's tables. It returns the event trigger's watch.
func (s *session) prepareTakeOver(ctx context.Context, archive streamer.Archive, slotIsNew bool) (string, error) {
	log, err := archive.Open(ctx)
	if err != nil {
		return "", err
	}
	s.log = log
	slot, err := s.readSlot(ctx, archive.ID)
	if err != nil {
		return "", err
	}
	if slot.claimed && !slotIsNew && !log.Moved() {
		return "", problem.Newf("start the streamer, or give the new server as --source",
			"the archive is streamed from this server already, and a handover would skip what its slot holds")
	}

	if _, err := s.loadTracker(ctx); err != nil {
		return "", err
	}
	if err := s.publishAll(ctx); err != nil {
		return "", err
	}
	return s.readSecret(ctx)
}

// recordHandover starts an epoch at the snapshot, with the marker of its proof, and adopts the snapshot's tables.
func (s *session) recordHandover(snapshot *comparison, watch string, marker change.Marker) error {
	old := s.log.Position()
	s.startEpoch(snapshot.LSN(), snapshot.view.time.UnixMicro())
	if snapshot.catalog.Watch != watch || marker.Stale != "" {
		snapshot.catalog.Watch = ""
	}

	if marker.Stale != "" {
		s.tracker.gap(marker.Stale)
	} else {
		marker.SinceLSN = old.LSN
		marker.SinceTime = old.Time
		s.emit(change.Handover, nil, marker)
	}
	if err := s.tracker.adopt(snapshot.catalog); err != nil {
		return err
	}

	s.tracker.CheckedLSN = s.lsn
	s.tracker.CheckedTime = microsToTime(s.time)
	s.log.Complete()
	return nil
}
