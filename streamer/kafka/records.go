package kafka

import (
	"context"
	"fmt"
	"math/bits"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/streamer/capture"
	"github.com/waltrail/waltrail/streamer/kafka/envelope"
)

// unreadableTable takes the records that cannot be read, whole, so that none is lost and none stalls the stream.
var unreadableTable = change.Name{Schema: "waltrail", Name: "unreadable"}

// maxClockSkew is how far in the future a record's times may be and still be believed.
const maxClockSkew = 24 * time.Hour

// record is a Kafka record and what it says.
type record struct {
	*kgo.Record
	// event has no Op for a control record or a heartbeat.
	event envelope.Event
	// unreadable, if set, says why the event is incomplete.
	unreadable envelope.Unreadable
}

func (r *record) isTombstone() bool {
	return r.event.Op == change.Delete && r.event.Table.Name == ""
}

// repairTimes returns when the record was sent, and gives the event that time if its own is missing or absurd. The
// write time of a Cassandra mutation may lie in the future, though, because it decides which write wins.
func (r *record) repairTimes(now time.Time) (sent time.Time) {
	latest := now.Add(maxClockSkew)
	sent = r.Timestamp
	if sent.Unix() <= 0 || sent.After(latest) {
		sent = now
	}

	e := &r.event
	isWriteTime := e.IsMutation && r.unreadable == ""
	tooLate := e.Time > latest.UnixMicro() && !isWriteTime
	if e.Time <= 0 || tooLate {
		e.Time = sent.UnixMicro()
	}
	return sent
}

// source returns what the archive says of where the record's change came from.
func (r *record) source() []change.Pair {
	pairs := []change.Pair{
		{Key: "topic", Value: r.Topic},
		{Key: "kafka_partition", Value: strconv.Itoa(int(r.Partition))},
		{Key: "offset", Value: strconv.FormatInt(r.Offset, 10)},
	}
	return append(pairs, r.event.Source...)
}

// applyRecord archives a record as one transaction, and moves its partition's position past it.
func (f *follower) applyRecord(ctx context.Context, p *partition, r *record) error {
	e := &r.event
	if r.Offset < p.Next {
		if r.unreadable == "" {
			f.replay(p, e)
		}
		return nil
	}

	s := f.session
	s.Hurry()
	if !r.Attrs.IsControl() {
		f.position.Records++
	}
	sent := r.repairTimes(time.Now())
	if e.IsMutation {
		f.position.noteNode(e.Node, sent, e.Time)
		e.Source = append(e.Source, change.Pair{Key: "node", Value: e.Node})
	}

	followsDelete := p.Deleted && r.Offset == p.Next
	s.Begin(capture.Transaction{LSN: s.LSN(), Time: e.Time, Context: e.Context, Source: r.source()})
	err := f.archiveRecord(ctx, p, r, followsDelete)
	s.Commit()

	p.Next = r.Offset + 1
	p.Epoch = r.LeaderEpoch
	if r.Attrs.IsControl() {
		// A transaction's marker may stand between a delete and its tombstone.
		p.Deleted = followsDelete
	} else {
		p.Deleted = e.Op == change.Delete && !r.isTombstone()
	}
	return err
}

func (f *follower) archiveRecord(ctx context.Context, p *partition, r *record, followsDelete bool) error {
	e := &r.event
	switch {
	case r.unreadable != "":
		return f.archiveUnreadable(ctx, r)
	case e.Op == 0:
	case e.Op == change.Message:
		// The constants in DDL may be values that a rule hides.
		if e.Message.Prefix != envelope.SchemaChange || !f.session.HidesValues() {
			f.session.Message(e.Message.Prefix, e.Message.Content)
		}
	case r.isTombstone():
		if !followsDelete {
			return f.archiveTombstone(ctx, p, e)
		}
	case f.isDuplicate(p, r.Offset, e):
		f.position.Duplicates++
	default:
		return f.archiveChange(ctx, p, r)
	}
	return nil
}

// archiveTombstone takes a tombstone as a delete, because topic compaction may have removed the delete before it.
func (f *follower) archiveTombstone(ctx context.Context, p *partition, e *envelope.Event) error {
	t := f.session.Table(p.Table)
	if t == nil || t.Layout.Cells {
		return nil
	}
	if t.Layout.Documents && slices.Equal(e.Key, []string{"id"}) {
		e.Documents = &envelope.Documents{ID: envelope.DocumentID(string(e.Before[0].Text))}
		e.Key = t.Layout.Key
	}
	if len(e.Key) == 0 || !slices.Equal(e.Key, t.Layout.Key) {
		return nil
	}
	return f.archiveRow(ctx, p.Table, e)
}

// nameOf returns the archive's name for an event's table. If a table of another database already has that name, it is
// database.schema.table. A layout's Version holds its database.
func (f *follower) nameOf(e *envelope.Event) change.Name {
	t := f.session.Table(e.Table)
	if t == nil || t.Layout.Version == e.Database && !t.Layout.Recalled {
		return e.Table
	}
	qualified := change.Name{Schema: e.Database + "." + e.Table.Schema, Name: e.Table.Name}
	// A recalled table's database is unknown. It is this one, unless this one has a table of its own.
	if t.Layout.Recalled && f.session.Table(qualified) == nil {
		return e.Table
	}
	return qualified
}

// archiveChange archives a row's change or a truncate, if its table is wanted.
func (f *follower) archiveChange(ctx context.Context, p *partition, r *record) error {
	e := &r.event
	name := f.nameOf(e)
	if !f.filter.Takes(name, e.Table) {
		p.noteTable(name)
		return nil
	}
	if e.Op == change.Truncate {
		return f.archiveTruncate(p, name)
	}

	isNew := f.session.Table(name) == nil
	t, _, err := f.tableOf(ctx, name, e)
	if err != nil {
		return err
	}
	if isNew {
		f.checkNewTable(r.Topic, name)
	}
	p.noteTable(name)
	f.followSnapshots(p, t, r)
	return f.archiveRow(ctx, name, e)
}

func (f *follower) archiveTruncate(p *partition, name change.Name) error {
	t := f.session.Table(name)
	if t == nil {
		return nil
	}
	p.noteTable(name)
	if p.topicPartitions > 1 {
		f.session.Invalidate(name, "a truncate has no order among the records of its topic's other partitions")
	}
	return f.session.Row(t, change.Truncate, nil, nil)
}

// archiveUnreadable puts a record into unreadableTable and makes its own table stale, unless that is not wanted.
// If it names none, it may be of any table in its topic.
func (f *follower) archiveUnreadable(ctx context.Context, r *record) error {
	name := f.nameOf(&r.event)
	if name.Name != "" && !f.filter.Takes(name, r.event.Table) {
		return nil
	}
	const reason = "one of its records could not be read"
	if f.session.Table(name) == nil {
		f.noteShort(r.Topic, reason)
	} else if r.event.Snapshot {
		f.position.snapshotOf(name).loseTrack()
	}
	for _, suspect := range f.suspectsOf(r, name) {
		f.session.Invalidate(suspect, reason)
	}

	f.position.Unreadable++
	// Only the first, second, fourth, eighth and so on are logged.
	if isPowerOfTwo := bits.OnesCount64(uint64(f.position.Unreadable)) == 1; isPowerOfTwo {
		f.options.Logger.Warn("a record is archived as it is, in "+unreadableTable.String(),
			"reason", r.unreadable,
			"topic", r.Topic,
			"partition", r.Partition,
			"offset", r.Offset,
			"so_far", f.position.Unreadable,
		)
	}
	return f.archiveRow(ctx, unreadableTable, r.asUnreadableRow())
}

// suspectsOf returns the tables that a record may be of, given the name that it has, if any.
func (f *follower) suspectsOf(r *record, name change.Name) []change.Name {
	if name.Name != "" && name.Schema != "" {
		return []change.Name{name}
	}
	return f.position.tablesOf(r.Topic)
}

// asUnreadableRow returns the insert of the record into unreadableTable.
func (r *record) asUnreadableRow() *envelope.Event {
	e := &envelope.Event{Op: change.Insert}
	add := func(name string, kind change.Kind, value change.Value) {
		column := change.Column{Name: name, Type: change.Type{Kind: kind}, SourceType: string(kind)}
		e.Columns = append(e.Columns, column)
		e.After = append(e.After, value)
	}
	add("topic", change.String, change.Text([]byte(r.Topic)))
	add("partition", change.Int32, change.Text(strconv.AppendInt(nil, int64(r.Partition), 10)))
	add("offset", change.Int64, change.Text(strconv.AppendInt(nil, r.Offset, 10)))
	add("reason", change.String, change.Text([]byte(r.unreadable)))
	add("key", change.Bytes, bytesValue(r.Key))
	add("value", change.Bytes, bytesValue(r.Value))
	return e
}

// bytesValue spells bytes as the archive does. Nil is NULL.
func bytesValue(data []byte) change.Value {
	if data == nil {
		return change.Value{Presence: change.Null}
	}
	return change.Text(fmt.Appendf(nil, `\x%x`, data))
}
