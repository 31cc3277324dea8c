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

var unreadableTable = change.Name{Schema: "waltrail", Name: "unreadable"}

func (f *follower) take(
	ctx context.Context,
	p *partition,
	record *kgo.Record,
	e *envelope.Event,
	unreadable envelope.Unreadable,
) (err error) {
	if record.Offset < p.Next {
		if e.Cells && unreadable == "" {
			f.mutations.repeats(e)
		} else if e.Commit != "" && unreadable == "" {
			p.remember(e)
		}
		return nil
	}
	isTombstone := e.Op == change.Delete && e.Table.Name == ""
	follows := p.Deleted && record.Offset == p.Next
	s := f.session
	s.Hurry()
	if !record.Attrs.IsControl() {
		f.place.Records++
	}
	sent := record.Timestamp
	soon := time.Now().Add(24 * time.Hour)
	if sent.Unix() <= 0 || sent.After(soon) {
		sent = time.Now()
	}
	if e.Time <= 0 || e.Time > soon.UnixMicro() && (!e.Cells || unreadable != "") {
		e.Time = sent.UnixMicro()
	}
	if e.Cells {
		f.hear(e.Node, sent, e.Time)
		e.Source = append(e.Source, change.Pair{Key: "node", Value: e.Node})
	}
	s.Begin(capture.Transaction{LSN: s.LSN(), Time: e.Time, Context: e.Context, Source: append([]change.Pair{
		{
			Key:   "topic",
			Value: record.Topic,
		},
		{Key: "kafka_partition", Value: strconv.Itoa(int(record.Partition))},
		{Key: "offset", Value: strconv.FormatInt(record.Offset, 10)},
	}, e.Source...)})
	switch {
	case unreadable != "":
		if name := f.nameOf(e); name.Name == "" || f.filter.Takes(name, e.Table) {
			s.Doubt(name, "one of its records could not be read")
			err = f.keepRaw(ctx, record, unreadable)
		}
	case e.Op == 0:
	case e.Op == change.Message:
		if e.Message.Key != envelope.SchemaChange || !s.HidesValues() {
			s.Message(e.Message.Key, e.Message.Value)
		}
	case isTombstone:
		// Compaction may have removed the delete before it.
		if t := s.Table(
			p.Table,
		); !follows && t != nil && !t.Layout.Cells && len(e.Key) > 0 &&
			slices.Equal(e.Key, t.Layout.Key) {
			err = f.row(ctx, p.Table, e)
		}
	case f.isDuplicate(p, record.Offset, e):
		f.place.Duplicates++
	default:
		err = f.change(ctx, p, e)
	}
	s.Commit()
	p.Next = record.Offset + 1
	p.Epoch = record.LeaderEpoch
	p.Deleted = e.Op == change.Delete && !isTombstone || record.Attrs.IsControl() && follows
	return err
}

// nameOf puts the database before the schema, if another database's table has the name.
func (f *follower) nameOf(e *envelope.Event) change.Name {
	if t := f.session.Table(e.Table); t != nil && t.Layout.Version != e.Database {
		return change.Name{Schema: e.Database + "." + e.Table.Schema, Name: e.Table.Name}
	}
	return e.Table
}

func (f *follower) change(ctx context.Context, p *partition, e *envelope.Event) error {
	name := f.nameOf(e)
	s := f.session
	p.carries(name)
	if !f.filter.Takes(name, e.Table) {
		return nil
	}
	if e.Op != change.Truncate {
		return f.row(ctx, name, e)
	}
	t := s.Table(name)
	if t == nil {
		return nil
	}
	if p.siblings > 1 {
		s.Doubt(name, "a truncate has no order among the records of its topic's other partitions")
	}
	return s.Row(t, change.Truncate, nil, nil)
}

// fit says where a table's layout has the columns of an event.
type fit struct {
	columns   []change.Column
	key       []string
	positions []int
	described *change.Table
}

func (f *follower) describe(
	ctx context.Context,
	name change.Name,
	e *envelope.Event,
) (t *capture.Table, known *fit, err error) {
	t = f.session.Table(name)
	if known = f.layouts[t]; known != nil && known.described == t.Described && slices.Equal(known.columns, e.Columns) &&
		slices.Equal(known.key, e.Key) {
		return t, known, nil
	}
	layout := capture.Layout{
		Name:        name,
		Alias:       e.Table,
		Columns:     e.Columns,
		Key:         e.Key,
		Version:     e.Database,
		Upsert:      true,
		Cells:       e.Cells,
		Accumulates: true,
		FilterFix:   "filter by a column of its key",
	}
	if t != nil {
		layout.Version = t.Layout.Version
		layout.Alias = t.Layout.Alias
		// The delete of a partition may name only the key's first columns.
		if len(e.Key) == 0 || e.Cells && len(e.Key) < len(t.Layout.Key) {
			layout.Key = t.Layout.Key
		}
		// A key alone is no reason to change a column's type.
		if e.Op == change.Delete {
			layout.Columns = slices.Concat(
				t.Layout.Columns,
				slices.DeleteFunc(
					slices.Clone(e.Columns),
					func(c change.Column) bool { return t.Layout.Position(c.Name) >= 0 },
				),
			)
		}
	}
	layout.FullBefore = len(layout.Key) == 0
	if t, err = f.session.Describe(ctx, layout); err != nil {
		return nil, nil, err
	}
	known = &fit{columns: e.Columns, key: e.Key, described: t.Described}
	for _, column := range e.Columns {
		known.positions = append(known.positions, t.Layout.Position(column.Name))
	}
	f.layouts[t] = known
	return t, known, nil
}

// spread gives a row the table's columns. Those that the event lacks have been dropped, or are yet to come.
func (known *fit) spread(into, row change.Row, t *capture.Table) change.Row {
	if len(row) == 0 {
		return into[:0]
	}
	into = into.Blank(len(t.Layout.Columns))
	for i := 0; i < len(into) && !t.Layout.Cells; i++ {
		into[i].Presence = change.Null
	}
	for i, value := range row {
		into[known.positions[i]] = value
	}
	return into
}

func (f *follower) row(ctx context.Context, name change.Name, e *envelope.Event) error {
	t, known, err := f.describe(ctx, name, e)
	if err != nil {
		return err
	}
	f.before, f.after = known.spread(f.before, e.Before, t), known.spread(f.after, e.After, t)
	op := e.Op
	if op == change.Delete && e.Cells && len(e.Key) < len(t.Layout.Key) {
		op = change.RangeDelete
		f.after = append(f.after, f.before...)
	}
	if op == change.RangeDelete && !keepsRange(t, f.before, f.after) {
		e.Doubt = "a rule hides or filters a column that a range tombstone goes by"
	}
	if e.Doubt != "" {
		f.session.Doubt(name, e.Doubt)
	}
	return f.session.Row(t, op, f.before, f.after)
}

// keepsRange reports whether the rules leave a range's meaning, which they do for the columns in which its ends agree.
func keepsRange(t *capture.Table, first, last change.Row) bool {
	return !slices.ContainsFunc(t.Described.Columns, func(c change.Column) bool {
		at := t.Layout.Position(c.Name)
		_, filtered := t.Described.Filter[c.Name]
		return (filtered || c.Mask != "") && !first[at].Equal(last[at]) ||
			filtered && first[at].Presence == change.Absent
	})
}

func (f *follower) keepRaw(ctx context.Context, record *kgo.Record, reason envelope.Unreadable) error {
	f.place.Unreadable++
	if bits.OnesCount64(uint64(f.place.Unreadable)) == 1 {
		f.options.Logger.Warn(
			"a record is archived as it is, in "+unreadableTable.String(),
			"reason",
			reason,
			"topic",
			record.Topic,
			"partition",
			record.Partition,
			"offset",
			record.Offset,
			"so_far",
			f.place.Unreadable,
		)
	}
	e := &envelope.Event{Op: change.Insert}
	add := func(name string, kind change.Kind, text string, null bool) {
		value := change.Text([]byte(text))
		if null {
			value = change.Value{Presence: change.Null}
		}
		e.Columns = append(
			e.Columns,
			change.Column{Name: name, Type: change.Type{Kind: kind}, SourceType: string(kind)},
		)
		e.After = append(e.After, value)
	}
	add("topic", change.String, record.Topic, false)
	add("partition", change.Int32, strconv.Itoa(int(record.Partition)), false)
	add("offset", change.Int64, strconv.FormatInt(record.Offset, 10), false)
	add("reason", change.String, string(reason), false)
	add("key", change.Bytes, fmt.Sprintf(`\x%x`, record.Key), record.Key == nil)
	add("value", change.Bytes, fmt.Sprintf(`\x%x`, record.Value), record.Value == nil)
	return f.row(ctx, unreadableTable, e)
}
