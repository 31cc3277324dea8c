package mongodb

import (
	"cmp"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mongodoc"
	"github.com/waltrail/waltrail/streamer"
	"github.com/waltrail/waltrail/streamer/capture"
)

// follower turns events into steps. Those with one cluster time are a transaction.
type follower struct {
	database
	session *capture.Session
	// pushed is the LSN of the reader's last event.
	pushed int64
	// These belong to the session's loop. Described has the tables whose layouts have this session's rules.
	place     place
	described map[*capture.Table]bool
}

func (d database) resume(
	ctx context.Context,
	session *capture.Session,
	stored json.RawMessage,
) (capture.Follower, error) {
	p, lost, err := d.locate(ctx, stored)
	if lost != "" {
		var horizon capture.Horizon
		if horizon, err = d.Horizon(ctx); err == nil {
			p = place{From: horizon.End}
			err = session.Gap(lost, horizon.End, time.Now())
		}
	} else if session.Open {
		session.Begin(capture.Transaction{LSN: p.Last, Time: time.Unix(int64(timeOf(p.Last).T), 0).UnixMicro()})
	}
	return &follower{database: d, session: session, pushed: p.Last, place: p, described: map[*capture.Table]bool{}}, err
}

func (f *follower) Place() json.RawMessage { return f.place.encode() }

func (f *follower) Follow(ctx context.Context) error {
	s, err := f.watch(ctx, f.place, 1000)
	if err != nil {
		return err
	}
	defer func() {
		limited, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = s.Close(limited)
	}()
	// A majority had everything before this LSN when the present request began.
	var committed int64
	for err == nil {
		var e *event
		if e, err = s.next(ctx); e != nil {
			committed = 0
			err = f.push(ctx, e)
		} else if err == nil {
			committed, err = f.idle(ctx, min(committed, s.scanned()+1))
		}
	}
	return err
}

func (f *follower) idle(ctx context.Context, reached int64) (committed int64, err error) {
	err = f.session.Push(ctx, 0, func() error {
		if reached > f.place.Last {
			f.session.Commit()
			f.session.Advance(reached)
			if reached-1 > f.place.From {
				f.place.From = reached - 1
				f.place.Seen = 0
			}
		}
		return nil
	})
	horizon, failure := f.Horizon(ctx)
	return horizon.End, cmp.Or(err, failure)
}

func (f *follower) push(ctx context.Context, e *event) error {
	after, _ := e.After.DocumentOK()
	known := e.Kind != "update" || after != nil || !f.wants(change.Name(e.Where))
	if !known {
		// With no post-image, the document is read as it was just then.
		key, _ := e.Key.DocumentOK()
		filter := bson.D{{Key: mongodoc.IDColumn, Value: bson.D{{Key: "$eq", Value: key.Lookup(mongodoc.IDColumn)}}}}
		// Version 6.0 goes by today's names, and without the UUID would just find nothing after a rename.
		query := bson.D{{Key: "filter", Value: filter}, {Key: "collectionUUID", Value: e.Collection}}
		err := f.find(ctx, e.Where.Name, lsnOf(e.ClusterTime), query, func(found bson.Raw) error {
			after = slices.Clone(found)
			return nil
		})
		if known = err == nil; !known && !errors.Is(err, streamer.ErrOutdated) {
			return err
		}
	}
	lsn := lsnOf(e.ClusterTime)
	if lsn != f.pushed {
		// In a step of its own, so that copies get their turn.
		f.pushed = lsn
		if err := f.session.Push(
			ctx,
			0,
			func() error { f.session.Commit(); f.session.Advance(lsn); return nil },
		); err != nil {
			return err
		}
	}
	return f.session.Push(ctx, 256+e.size+len(after), func() error {
		if !f.session.Open {
			f.session.Begin(
				capture.Transaction{
					LSN:  lsn,
					Time: cmp.Or(e.WallTime, time.Unix(int64(e.ClusterTime.T), 0)).UnixMicro(),
				},
			)
			f.place.Last = lsn
		}
		if lsn != f.place.From {
			f.place.From = lsn
			f.place.Seen = 0
		}
		f.place.Seen++
		return f.apply(ctx, e, after, known)
	})
}

var ops = map[string]change.Op{
	"insert":  change.Insert,
	"update":  change.Update,
	"replace": change.Update,
	"delete":  change.Delete,
}

func (f *follower) apply(ctx context.Context, e *event, after bson.Raw, known bool) error {
	switch name, s := change.Name(e.Where), f.session; {
	case e.Kind == "rename":
		// Its new name may have other rules.
		clear(f.described)
		return s.Rename(name, change.Name(e.To), f.wants(change.Name(e.To)), "")
	case e.Kind == "dropDatabase":
		s.DropSchema(f.name, "")
	case e.Kind == "invalidate":
		// The stream opens anew, behind this event.
		f.place = place{From: lsnOf(e.ClusterTime) + 1}
		s.Commit()
	case e.Kind == "drop":
		s.Drop(name, "")
	case !f.wants(name):
	case e.Kind == "create":
		s.Create(name, "")
		if e.Description.Lookup("capped").Type != 0 {
			s.Doubt(name, "it may be a clone, whose documents the change stream lacks")
		}
	case e.Kind == "modify":
		s.Touch(name)
	case ops[e.Kind] != 0:
		return f.row(ctx, e, after, known)
	}
	return nil
}

func (f *follower) row(ctx context.Context, e *event, after bson.Raw, known bool) (err error) {
	name := change.Name(e.Where)
	op := ops[e.Kind]
	t := f.session.Table(name)
	if !f.described[t] || t.Layout.Version != hex.EncodeToString(e.Collection.Data) {
		if t, err = f.session.Describe(ctx, f.layout(name, e.Collection)); err != nil {
			return err
		}
		f.described[t] = true
	}
	key, _ := e.Key.DocumentOK()
	before, _ := e.Before.DocumentOK()
	// A replacement can give a numeric id another type.
	oldID := idOf(key)
	newID := idOf(key)
	if before != nil {
		oldID = idOf(before)
	}
	if after != nil {
		newID = idOf(after)
	}
	var old, next change.Row
	if op == change.Delete || before != nil || !oldID.Equal(newID) {
		old = mongodoc.Row(t.Layout.Columns, oldID, before)
	}
	if op != change.Delete {
		next = mongodoc.Row(t.Layout.Columns, newID, after)
	}
	if !known {
		f.session.Doubt(name, "an update's document was no longer to be had; "+imagesFix)
	} else if op != change.Insert && before == nil && len(t.Described.Filter) > 0 {
		f.session.Doubt(name, "its row filter needs a pre-image that was missing")
	}
	return f.session.Row(t, op, old, next)
}
