package mongodb

// The change stream does not mark the end of a transaction. All events of one share a cluster time, so a transaction is
// committed when an event with another time arrives, or when the server has searched past it and found nothing.

import (
	"cmp"
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mongodoc"
	"github.com/waltrail/waltrail/streamer/capture"
)

// follower turns change events into actions, and pushes them to the session. Two goroutines share it: the reader
// receives events, and the session's loop runs the actions. Each has its own fields.
type follower struct {
	database
	session *capture.Session

	// pushedLSN is that of the last event that was pushed. It is the reader's.
	pushedLSN int64

	// The session loop's fields.

	position position
	// described has the tables that have been given a column for each field that this session's rules name.
	described map[*capture.Table]bool
	// queriesLeft has how many more documents of each table may be asked for before it is read from the archive.
	queriesLeft map[*capture.Table]int64
}

// Position returns the position to store in a checkpoint.
func (f *follower) Position() json.RawMessage { return f.position.encode() }

// Follow reads the change stream until ctx ends or the connection fails.
func (f *follower) Follow(ctx context.Context) error {
	s, err := f.watch(ctx, f.position, 1000)
	if err != nil {
		return err
	}
	defer func() {
		closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = s.Close(closing)
	}()

	// A majority had every write before majorityLSN when the present request for events began. So if the answer is
	// empty, no event before that LSN is still to come, as far as the server has searched. It is 0 when unknown.
	var majorityLSN int64
	for {
		e, err := s.next(ctx)
		if err != nil {
			return err
		}
		if e != nil {
			majorityLSN = 0
			if err := f.pushEvent(ctx, e); err != nil {
				return err
			}
			continue
		}

		if err := f.pushIdle(ctx, min(majorityLSN, s.scannedLSN()+1)); err != nil {
			return err
		}
		window, err := f.Visibility(ctx)
		if err != nil {
			return err
		}
		majorityLSN = window.End
	}
}

// pushIdle tells the session that every event before an LSN has been received.
func (f *follower) pushIdle(ctx context.Context, reached int64) error {
	return f.session.Push(ctx, 0, func() error {
		if reached > f.position.Last {
			f.session.Commit()
			f.session.Advance(reached)
			f.position.skipTo(reached - 1)
		}
		return nil
	})
}

func (f *follower) pushEvent(ctx context.Context, e *event) error {
	lsn := e.lsn()
	if lsn != f.pushedLSN {
		f.pushedLSN = lsn
		// The commit is an action of its own, because a copy can take its turn only between transactions.
		err := f.session.Push(ctx, 0, func() error {
			f.session.Commit()
			f.session.Advance(lsn)
			return nil
		})
		if err != nil {
			return err
		}
	}

	return f.session.Push(ctx, 256+e.size, func() error {
		if !f.session.InTransaction {
			committed := cmp.Or(e.WallTime, time.Unix(int64(e.ClusterTime.T), 0))
			f.session.Begin(capture.Transaction{LSN: lsn, Time: committed.UnixMicro()})
			f.position.Last = lsn
		}
		after, err := f.postImageOf(ctx, e)
		if err != nil {
			return err
		}
		f.position.count(lsn)
		return f.apply(ctx, e, after)
	})
}

var opsByKind = map[string]change.Op{
	"insert":  change.Insert,
	"update":  change.Update,
	"replace": change.Update,
	"delete":  change.Delete,
}

// apply archives one event. MongoDB has no DDL text to record.
func (f *follower) apply(ctx context.Context, e *event, after postImage) error {
	s := f.session
	name := e.Namespace.name()
	switch {
	case e.Kind == "rename":
		// Other rules may apply under the new name.
		clear(f.described)
		return s.Rename(name, e.To.name(), f.wants(e.To.name()), "")
	case e.Kind == "dropDatabase":
		s.DropSchema(f.name, "")
	case e.Kind == "invalidate":
		// The server closes the stream, and the next one must start after this event.
		f.position = position{From: e.lsn() + 1}
		s.Commit()
	case e.Kind == "drop":
		s.Drop(name, "")

	case !f.wants(name):
	case e.Kind == "create":
		s.Create(name, "")
		// cloneCollectionAsCapped fills a new capped collection with no events.
		if isCapped := e.Options.Lookup("capped").Type != 0; isCapped {
			s.Invalidate(name, "it may be a clone, whose documents the change stream lacks")
		}
	case e.Kind == "modify":
		s.Touch(name)
	case opsByKind[e.Kind] != 0:
		return f.archiveDocument(ctx, e, after)
	}
	return nil
}

func (f *follower) archiveDocument(ctx context.Context, e *event, after postImage) error {
	t, err := f.tableOf(ctx, e)
	if err != nil {
		return err
	}
	op := opsByKind[e.Kind]
	key, _ := e.Key.DocumentOK()
	before, _ := e.Before.DocumentOK()
	oldRow, newRow := rowsOf(t.Layout.Columns, op, key, before, after.document)
	if after.row != nil {
		f.session.Amend(t, after.cached, oldRow, after.row)
		return nil
	}

	name := e.Namespace.name()
	if after.lost != nil {
		const reason = "an update's document was no longer to be had, and %v; %s"
		f.session.Invalidate(name, fmt.Sprintf(reason, after.lost, imagesFix))
	} else if op != change.Insert && before == nil && len(t.TableSchema.Filter) > 0 {
		f.session.Invalidate(name, "its row filter needs a pre-image that was missing")
	}
	return f.session.Row(t, op, oldRow, newRow)
}

// tableOf returns an event's table. It describes the table first if that is new to this session, or if another
// collection has taken its name.
func (f *follower) tableOf(ctx context.Context, e *event) (*capture.Table, error) {
	name := e.Namespace.name()
	t := f.session.Table(name)
	if f.described[t] && t.Layout.Version == hex.EncodeToString(e.CollectionUUID.Data) {
		return t, nil
	}
	t, err := f.session.Describe(ctx, f.layout(name, e.CollectionUUID))
	if err != nil {
		return nil, err
	}
	f.described[t] = true
	return t, nil
}

// rowsOf returns a change's rows. Either image may be nil, and key then supplies the id.
func rowsOf(columns []change.Column, op change.Op, key, before, after bson.Raw) (oldRow, newRow change.Row) {
	// The two ids can differ, because a replacement may give a numeric id another type.
	oldID := idOf(key)
	if before != nil {
		oldID = idOf(before)
	}
	newID := idOf(key)
	if after != nil {
		newID = idOf(after)
	}

	if op == change.Delete || before != nil || !oldID.Equal(newID) {
		oldRow = mongodoc.Row(columns, oldID, before)
	}
	if op != change.Delete {
		newRow = mongodoc.Row(columns, newID, after)
	}
	return oldRow, newRow
}
