package postgres

import (
	"context"
	"errors"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/streamer"
	"github.com/waltrail/waltrail/streamer/privacy"
)

// TakeOver implements streamer.Successor.
func (s *Source) TakeOver(ctx context.Context, archive streamer.Archive, prove streamer.Proof) (err error) {
	created, err := s.setUp(ctx, archive.ID)
	if err != nil {
		return err
	}
	defer func() {
		// An abandoned slot would fill the disk.
		if created {
			err = errors.Join(err, s.dropSlot(context.WithoutCancel(ctx), s.upstream))
		}
	}()
	ss := &session{Source: s}
	if ss.log, err = archive.Open(ctx); err != nil {
		return err
	}
	if slot, err := s.readSlot(ctx, archive.ID); err != nil {
		return err
	} else if slot.claimed && !created && !ss.log.Moved() {
		return problem.Newf(
			"start the streamer, or give the new server as --source",
			"the archive is streamed from this server already, and a handover would skip what its slot holds",
		)
	}
	if _, err := ss.loadTracker(ctx); err != nil {
		return err
	}
	if refused, err := s.updateMembership(ctx); err != nil || refused != nil {
		return errors.Join(err, refused)
	}
	watch, err := ss.readSecret(ctx)
	if err != nil {
		return err
	}
	snapshot, err := s.openComparison(ctx)
	if err != nil {
		return err
	}
	defer snapshot.Close()
	s.logger.Info("snapshot taken: the application may write to the new server from now on")
	old := ss.log.Position()
	marker, err := prove(snapshot, old)
	if err != nil {
		return err
	}

	// Whatever fails from here on, the slot is never behind the archive with no record of it.
	err = s.whileSlotIsBusy(ctx, func() error {
		_, err := s.upstream.pool.Exec(
			ctx,
			"SELECT pg_replication_slot_advance($1, '0/0'::pg_lsn + $2::numeric)",
			s.options.Slot,
			snapshot.LSN(),
		)
		return err
	})
	if err == nil {
		err = s.claim(ctx, archive.ID)
	}
	if err != nil {
		return err
	}
	ss.startEpoch(snapshot.LSN(), snapshot.view.time.UnixMicro())
	if snapshot.catalog.Watch != watch || marker.Stale != "" {
		snapshot.catalog.Watch = ""
	}
	marker.SinceLSN = old.LSN
	marker.SinceTime = old.Time
	if marker.Stale != "" {
		ss.tracker.gap(marker.Stale)
	} else {
		ss.emit(change.Handover, nil, marker)
	}
	if err := ss.tracker.adopt(snapshot.catalog); err != nil {
		return err
	}
	ss.tracker.CheckedLSN, ss.tracker.CheckedTime = ss.lsn, microsToTime(ss.time)
	ss.log.Complete()
	created = false
	return ss.log.Flush(ss.position())
}

// columnIDs turns the column numbers of a server that took over into the archive's ids. With nil they are the same.
type columnIDs struct {
	Known map[int32]int32 `json:"known,omitempty"`
	// Offset is added to other numbers, which keeps them clear of every id from before.
	Offset int32 `json:"offset"`
}

func (ids *columnIDs) of(num int32) int32 {
	if ids == nil {
		return num
	}
	if id, known := ids.Known[num]; known {
		return id
	}
	return num + ids.Offset
}

// idsFor returns the ids of a table's columns, which in a partition are its root's.
func (t *tracker) idsFor(facts *tableFacts) *columnIDs {
	e := t.entries[facts.OID]
	if facts.Root != nil {
		e = t.entries[facts.Root.OID]
	}
	if e == nil {
		return nil
	}
	return e.Columns
}

// adopt moves the entries to another server's catalog. Tables and columns keep their ids if they keep their names.
func (t *tracker) adopt(c *catalog) error {
	names := map[change.Name]bool{}
	for _, facts := range c.Tables {
		names[facts.Name] = true
	}
	byName := map[change.Name]*entry{}
	kept := map[change.Name]privacy.Kept{}
	for _, oid := range t.oids() {
		e := t.entries[oid]
		if layout := e.layout(); layout != nil && names[layout.Name] && !byName[layout.Name].captured() {
			byName[layout.Name] = e
			kept[layout.Name] = t.rules.Keep(layout.forRules())
			delete(t.entries, oid)
			t.save(oid)
		} else {
			t.remove(oid, change.Dropped, change.Marker{})
		}
	}
	t.rules.ForgetAll()
	stale := map[uint32]string{}
	for _, facts := range c.Tables {
		old := byName[facts.Name]
		if old == nil {
			continue
		}
		ids := &columnIDs{Known: map[int32]int32{}, Offset: old.layout().LastNum}
		layout := old.layout()
		if old.Columns != nil {
			ids.Offset += old.Columns.Offset
		}
		for _, column := range facts.Columns {
			if i := slices.IndexFunc(
				layout.Columns,
				func(c columnFacts) bool { return c.Name == column.Name },
			); i >= 0 {
				ids.Known[column.Num] = old.Columns.of(layout.Columns[i].Num)
				if layout.Columns[i].Unsent && !column.Unsent {
					stale[facts.OID] = "the new server sends generated column " + column.Name
				}
			}
		}
		if layout.insertOnly() && !facts.insertOnly() {
			stale[facts.OID] = staleIdentity
		}
		t.rules.Give(kept[facts.Name], facts.forRules())
		t.entries[facts.OID] = &entry{
			ID:       old.ID,
			Table:    old.Table,
			Facts:    facts,
			Watch:    c.Watch,
			StaleSeq: old.StaleSeq,
			Left:     old.Left,
			Missing:  old.Missing,
			Columns:  ids,
			Churned:  old.Churned,
		}
		t.save(facts.OID)
	}
	t.Watch = c.Watch
	if t.rules.InUse() {
		if err := t.rules.Review(t.source.taken(c), t.source.logger); err != nil {
			return err
		}
	}
	for _, facts := range c.Tables {
		if e := t.entries[facts.OID]; e.captured() {
			marker := change.Marker{Stale: stale[facts.OID]}
			if facts.Partitioned {
				marker.Stale = ""
			} else if t.describeAs(e, facts, false).Shown().ID != e.Table.Shown().ID {
				marker.Stale = staleAttached
			}
			if err := t.record(e, facts, c.Watch != "", marker); err != nil {
				return err
			}
		}
	}
	return nil
}
