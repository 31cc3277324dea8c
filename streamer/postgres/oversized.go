package postgres

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
	"github.com/waltrail/waltrail/streamer/scaffold"
)

// This file deals with rows that are over the limit. The stream skips such a change and makes its table stale,
// and a copy fails for that table alone.

// measureChange returns why a change is too large, or nil. Skipped has the values that the trimmer left out.
func (s *session) measureChange(c *change.Change, skipped []skippedValue) *scaffold.TooLargeError {
	var sizes scaffold.Sizes
	sizes.AddChange(c)
	for _, value := range skipped {
		sizes.AddSkipped(c.Table.Columns[value.position].Name, value.size)
	}
	return sizes.Check(c.Table.Name, s.options.MaxValueSize)
}

// skipChange makes a table stale in place of a change that is too large. One marker does for a whole transaction.
func (s *session) skipChange(r *relation, cause *scaffold.TooLargeError) {
	if r.skippedIn == s.tx.id && r.entry.StaleSeq != 0 {
		return
	}
	r.skippedIn = s.tx.id
	s.emit(change.Schema, r.table, cause.Marker())
	s.tracker.requireCopy(r.entry)
	s.tracker.save(r.RelationID)
	s.tracker.oversized.Note(r.entry.ID, cause, 0, r.entry.needsCopy)
}

// noteOversized paces a table whose copy has failed, if a value over the limit was the cause.
func (t *tracker) noteOversized(job *tableCopy) {
	cause, tooLarge := errors.AsType[*scaffold.TooLargeError](job.err)
	if e := t.entries[job.facts.OID]; tooLarge && e != nil && e.needsCopy() {
		t.oversized.Note(e.ID, cause, job.progress.Wasted(job.began), e.needsCopy)
	}
}

// dueCopies returns the tables to copy now. A run with once cannot wait for a pause to end.
func (t *tracker) dueCopies(once bool) []uint32 {
	paused := func(oid uint32) bool {
		e := t.entries[oid]
		return !once && (!t.oversized.Due(e.ID) || e.Counted.rests(time.Now()))
	}
	return slices.DeleteFunc(t.tablesToCopy(), paused)
}

// rowConn is a connection on which rows of any size can be read.
type rowConn struct {
	*pgx.Conn
	diverter *diverter
	// largeRow has room for one token. A snapshot's connections share it, so that they hold one large row at a time.
	largeRow chan struct{}
}

// connectForRows opens a connection that shares largeRow with others.
func (s *server) connectForRows(ctx context.Context, largeRow chan struct{}) (*rowConn, error) {
	config := s.config.Copy()
	diverter := newDiverter(&config.Config)
	conn, err := s.connectWith(ctx, config, s.address.Load())
	return &rowConn{Conn: conn, diverter: diverter, largeRow: largeRow}, err
}

// visitLargeRow reads the row that pgx got a dummy for, and visits it unless it is too large.
func (r *tableReader) visitLargeRow(ctx context.Context, columns []columnFacts, visit func([][]byte) error) error {
	select {
	case r.conn.largeRow <- struct{}{}:
		defer func() { <-r.conn.largeRow }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}

	body := r.conn.diverter.diverted
	values, sizes := newTrimmer(body, r.options.MaxValueSize).dataRow()
	if body.err != nil {
		return body.err
	}
	r.convertLargeRow(values, sizes)
	return r.visitUnlessTooLarge(columns, values, sizes, visit)
}

// visitSmallRow visits a row that pgx has read. It can be too large only if the limit is very low.
func (r *tableReader) visitSmallRow(columns []columnFacts, values [][]byte, visit func([][]byte) error) error {
	if r.options.MaxValueSize >= largeMessage {
		return visit(values)
	}
	sizes := make([]int, len(values))
	for i, value := range values {
		sizes[i] = len(value)
	}
	return r.visitUnlessTooLarge(columns, values, sizes, visit)
}

// visitUnlessTooLarge fails for a row that is too large, unless the table's row filter leaves it out.
func (r *tableReader) visitUnlessTooLarge(
	columns []columnFacts,
	values [][]byte,
	valueSizes []int,
	visit func([][]byte) error,
) error {
	var sizes scaffold.Sizes
	for i, size := range valueSizes {
		if size > len(values[i]) {
			sizes.AddSkipped(columns[i].Name, size)
		} else {
			sizes.Add(columns[i].Name, size)
		}
	}
	cause := sizes.Check(r.facts.Name, r.options.MaxValueSize)
	switch {
	case cause == nil:
		return visit(values)
	case r.filtersOut(columns, values):
		return nil
	}
	return cause.Problem()
}

// filtersOut reports whether the table's row filter leaves out the row with these values.
func (r *tableReader) filtersOut(columns []columnFacts, values [][]byte) bool {
	matcher, err := rowfilter.Filter(r.table.Filter).Bind(r.table)
	if err != nil || len(columns) != len(r.columns) {
		return false
	}
	row := make(change.Row, len(r.table.Columns))
	for i, position := range positionsOf(r.table, columns) {
		if values[i] != nil {
			row[position] = change.Text(values[i])
		}
	}
	return !matcher.Takes(row)
}
