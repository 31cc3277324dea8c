package mysql

// Before a statement's rows, the binlog has a table map event for each table that it changes. That event describes the
// table as it was at that moment, whereas the source's catalog may be far ahead. So the table map decides a table's
// columns and key, and the source's catalog adds only what the binlog lacks.

import (
	"bytes"
	"context"
	"encoding/binary"
	"hash/crc32"
	"maps"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/streamer/capture"
	"github.com/waltrail/waltrail/streamer/mysql/mysqlddl"
)

// maxTableMaps bounds the cache of table maps, because a table gets a new id whenever the server opens it.
const maxTableMaps = 1 << 14

// tableMap is a decoded table map event.
type tableMap struct {
	// Layout has only the name, unless the table is wanted and readable.
	capture.Layout
	// decoders has one for each of the layout's columns.
	decoders []columnDecoder
	// unreadable, if set, says why the rows of a wanted table cannot be archived.
	unreadable string

	// The binlog reader's fields.

	// body is the event's bytes, by which a repeat of it is recognised.
	body []byte
	// lastUsed is follower.mapEvents at the last repeat.
	lastUsed int64

	// The session loop's fields.

	// matched is the table schema that the layout was last found to agree with.
	matched *change.Table
	// refused means that the source's catalog has shown that the table cannot be captured.
	refused bool
}

// The types of MariaDB's compressed columns, which the library has no names for.
const (
	typeCompressedBlob    = 140
	typeCompressedVarchar = 141
)

// shouldDecode reports whether a table is wanted, and its rows can be read.
func (f *follower) shouldDecode(e *replication.TableMapEvent) bool {
	hasColumnNames := len(e.ColumnName) > 0
	return hasColumnNames &&
		f.wants(f.name(string(e.Schema), string(e.Table))) &&
		!slices.ContainsFunc(e.ColumnType, isUnreadableType)
}

func isUnreadableType(code byte) bool {
	return code == typeCompressedBlob || code == typeCompressedVarchar || code == mysql.MYSQL_TYPE_VECTOR
}

// cacheTableMap decodes a table map event, unless it repeats the cached one.
func (f *follower) cacheTableMap(ctx context.Context, raw *event, e *replication.TableMapEvent) error {
	body := eventBody(raw.RawData)
	m := f.tableMaps[e.TableID]
	if m == nil || !bytes.Equal(m.body, body) {
		var err error
		if m, err = f.newTableMap(ctx, e, body); err != nil {
			return err
		}
		f.evictTableMaps()
		f.tableMaps[e.TableID] = m
	}
	f.mapEvents++
	m.lastUsed = f.mapEvents

	// With this bitmap the library would work out again, for each row, which columns are unsigned. The decoders know.
	e.SignednessBitmap = nil
	return nil
}

// eventBody returns an event without its header and checksum. The events inside a compressed transaction have no
// checksum, so the last bytes are dropped only if they are one.
func eventBody(raw []byte) []byte {
	end := len(raw) - replication.BinlogChecksumLength
	if crc32.ChecksumIEEE(raw[:end]) == binary.LittleEndian.Uint32(raw[end:]) {
		return raw[replication.EventHeaderSize:end]
	}
	return raw[replication.EventHeaderSize:]
}

// evictTableMaps makes room in a full cache. It keeps the recent maps, since the current statement may need several.
func (f *follower) evictTableMaps() {
	if len(f.tableMaps) < maxTableMaps {
		return
	}
	oldestKept := f.mapEvents - maxTableMaps/2
	maps.DeleteFunc(f.tableMaps, func(_ uint64, m *tableMap) bool { return m.lastUsed < oldestKept })
}

func (f *follower) newTableMap(ctx context.Context, e *replication.TableMapEvent, body []byte) (*tableMap, error) {
	name := f.name(string(e.Schema), string(e.Table))
	m := &tableMap{Layout: capture.Layout{Name: name, FullBefore: true}, body: slices.Clone(body)}
	if !f.wants(name) {
		return m, nil
	}
	if !f.shouldDecode(e) {
		m.unreadable = "the binlog has rows of it with no column names, or of a type that cannot be read; " +
			"they are not archived"
		return m, nil
	}
	return m, f.readColumns(ctx, m, e)
}

// tableOf returns the session's table for a table map, and first gives it a new table schema if the two disagree.
// It returns nil for a table that cannot be captured.
func (f *follower) tableOf(ctx context.Context, m *tableMap) (*capture.Table, error) {
	// The table map may have been read before the rename that gave an excluded table this name was applied.
	t := f.session.Table(m.Name)
	if t == nil && !f.wants(m.Name) {
		return nil, nil
	}
	if t != nil && (t.TableSchema == m.matched || m.agreesWith(&t.Layout) && len(t.Assumed) == 0) {
		m.matched = t.TableSchema
		return t, nil
	}
	if t == nil && m.refused {
		return nil, nil
	}
	if skips, err := f.session.SkipsWorkTable(ctx, m.Name); skips || err != nil {
		return nil, err
	}

	list, err := f.Tables(ctx, m.Name.Name, func(name change.Name) bool { return name == m.Name })
	m.refused = len(list.Uncaptured) > 0
	if err != nil {
		return nil, err
	}
	if t == nil && m.refused {
		return nil, nil
	}

	live := &capture.Layout{}
	if len(list.Tables) > 0 {
		live = &list.Tables[0]
	}
	previous := live
	if t != nil {
		previous = &t.Layout
	}
	layout := m.completeLayout(previous, live)
	if t != nil {
		layout.AutoIncrement = t.Layout.AutoIncrement
	}
	f.session.KeepCreatedKeys(&layout)
	return f.session.Describe(ctx, layout)
}

// completeLayout returns the table map's layout with what the binlog lacks: foreign keys, the expressions of generated
// columns, and exact source types. A column takes those from the table's previous layout if that has it with the same
// base type, and otherwise from live, the layout in the source's catalog. For a new table, previous is live.
func (m *tableMap) completeLayout(previous, live *capture.Layout) capture.Layout {
	layout := m.Layout
	layout.Columns = slices.Clone(m.Columns)
	layout.ForeignKeys = previous.ForeignKeys
	layout.Cascades = previous.Cascades

	for i := range layout.Columns {
		column := &layout.Columns[i]
		known := live
		if at := previous.Position(column.Name); at >= 0 && previous.Columns[at].BaseType == column.BaseType {
			known = previous
		}

		at := known.Position(column.Name)
		if at < 0 || slices.Contains(known.Unsure, column.Name) {
			layout.Unsure = append(layout.Unsure, column.Name)
			continue
		}
		column.Generated = known.Columns[at].Generated
		exact := known.Columns[at].SourceType
		if known.Columns[at].BaseType == column.BaseType && !mysqlddl.Contradicts(exact, column.SourceType) {
			column.SourceType = exact
		}
	}
	return layout
}

// agreesWith reports whether a layout has the same key and columns, as far as a table map can tell.
func (m *tableMap) agreesWith(layout *capture.Layout) bool {
	sameColumn := func(a, b change.Column) bool {
		return a.Name == b.Name && a.BaseType == b.BaseType && a.NotNull == b.NotNull
	}
	return slices.Equal(m.Key, layout.Key) && slices.EqualFunc(m.Columns, layout.Columns, sameColumn)
}
