package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/pgconnect"
	"github.com/waltrail/waltrail/internal/problem"
)

// pageRange is the index-th run of pagesPerRange pages of a table.
type pageRange struct {
	*tableCopy
	index int64
}

// copyWorker reads ranges on one of the snapshot's connections.
type copyWorker struct {
	*copier
	conn  *pgx.Conn
	chunk []byte
}

// copyRange fails only if the snapshot is lost. What concerns just the table goes into its tableCopy.
func (w *copyWorker) copyRange(ctx context.Context, r pageRange) error {
	var failed error
	if err := w.call(ctx, func() { failed = r.err }); err != nil {
		return err
	}
	if failed == nil {
		failed = w.readRange(ctx, r)
		// This frees the table's lock, and keeps the snapshot.
		if _, err := w.conn.Exec(ctx, "ROLLBACK TO unlocked"); err != nil {
			return errors.Join(failed, err)
		}
	}
	return w.call(ctx, func() {
		if r.err == nil && failed != nil {
			r.err = w.explainCopy(r.facts, failed)
		}
		if r.rangesLeft--; r.rangesLeft == 0 && r.err == nil {
			w.finish(r.tableCopy)
		}
		w.report(r.bytes*(r.index+1)/r.ranges() - r.bytes*r.index/r.ranges())
	})
}

func (w *copyWorker) explainCopy(facts *tableFacts, err error) error {
	unreadable := func(name string) bool { return strings.ContainsRune(name, utf8.RuneError) }
	switch code := pgconnect.Code(err); code {
	case pgerrcode.InsufficientPrivilege:
		return problem.Newf(readFix, "role %q cannot read all of it: %w", w.config.User, err)
	case pgerrcode.UntranslatableCharacter, pgerrcode.CharacterNotInRepertoire:
		return problem.Newf("correct the row, or leave the table out with --exclude", "a value has no UTF-8 form (%s)", code)
	case pgerrcode.ProgramLimitExceeded, pgerrcode.InternalError, pgerrcode.DataCorrupted:
		return problem.New(err, "correct the row (PostgreSQL sends at most 1 GB of text for one), or leave the table out with --exclude")
	case pgerrcode.UndefinedTable, pgerrcode.UndefinedColumn, pgerrcode.InvalidSchemaName:
		if unreadable(facts.Name.String()) || slices.ContainsFunc(facts.Columns, func(c columnFacts) bool { return unreadable(c.Name) }) {
			return problem.Newf("rename it, or leave the table out with --exclude", "a name in it is not UTF-8")
		}
		return errChanged
	}
	return err
}

func (w *copyWorker) readRange(ctx context.Context, r pageRange) error {
	name := pgconnect.Table(r.facts.Name)
	// A table rewritten since the snapshot looks empty to it. Locking before the snapshot instead would hang the application.
	results, err := w.conn.PgConn().Exec(ctx, fmt.Sprintf(
		"LOCK TABLE ONLY %s IN ACCESS SHARE MODE; SELECT WHERE %s::regclass::oid = %d AND pg_relation_filenode(%[3]d) = %d",
		name, pgconnect.Literal(name), r.facts.OID, r.facts.Filenode)).ReadAll()
	if err != nil {
		return err
	}
	if len(results[1].Rows) == 0 {
		return errChanged
	}

	var columns []columnFacts
	var names []string
	var positions []int
	for i, column := range r.facts.Columns {
		if !column.Virtual {
			columns, names, positions = append(columns, column), append(names, pgconnect.Identifier(column.Name)), append(positions, i)
		}
	}
	query := fmt.Sprintf("SELECT %s FROM ONLY %s WHERE ctid >= '(%d,0)'", strings.Join(names, ", "), name, r.index*pagesPerRange)
	if r.index+1 < r.ranges() {
		query += fmt.Sprintf(" AND ctid < '(%d,0)'", (r.index+1)*pagesPerRange)
	}
	result := w.conn.PgConn().ExecParams(ctx, query, nil, nil, nil, nil)
	err = w.passRows(ctx, r.tableCopy, result, columns, positions)
	if ctx.Err() != nil {
		// Reading the rest would keep the lock from whoever waits for it.
		_ = w.conn.PgConn().Conn().Close()
	}
	if _, closeErr := result.Close(); err == nil {
		err = closeErr
	}
	return err
}

func (w *copyWorker) passRows(ctx context.Context, job *tableCopy, result *pgconn.ResultReader, columns []columnFacts, positions []int) error {
	w.chunk = emptied(w.chunk)
	for first := true; result.NextRow(); first = false {
		// The query reads today's catalog, in which a name may stand for another column.
		if first && !slices.EqualFunc(result.FieldDescriptions(), columns, func(field pgconn.FieldDescription, c columnFacts) bool {
			return int32(field.TableAttributeNumber) == c.Num
		}) {
			return errChanged
		}
		if w.chunk = appendTuple(w.chunk, result.Values()); len(w.chunk) >= chunkSize {
			if err := w.passChunk(ctx, job, positions); err != nil {
				return err
			}
		}
	}
	return w.passChunk(ctx, job, positions)
}

func (w *copyWorker) passChunk(ctx context.Context, job *tableCopy, positions []int) error {
	if len(w.chunk) == 0 {
		return nil
	}
	for left := len(w.chunk); left > 0 && w.limiter.Burst() > 0; left -= w.limiter.Burst() {
		if err := w.limiter.WaitN(ctx, min(left, w.limiter.Burst())); err != nil {
			return err
		}
	}
	err := w.call(ctx, func() {
		w.begin(job)
		source := partitionSource(job.table)
		for rows := (wire{rest: w.chunk}); len(rows.rest) > 0; job.rows++ {
			c := w.nextOfCopy(change.Copied, job)
			c.After, c.Source = c.After.Blank(len(job.table.Columns)), source
			rows.tuple(c.After, positions)
			w.log.Append(c)
		}
	})
	w.chunk = emptied(w.chunk)
	return err
}

func (c *copier) nextOfCopy(op change.Op, job *tableCopy) *change.Change {
	next := c.next(op, job.table)
	next.CopyID, next.CommitTime = job.id, c.view.time.UnixMicro()
	return next
}

// begin appends the copy's first marker, whose seq is the copy's id.
func (c *copier) begin(job *tableCopy) {
	if job.id == 0 {
		job.id = c.log.Seq() + 1
		c.mark(change.CopyBegin, job, change.Marker{})
	}
}

func (c *copier) mark(op change.Op, job *tableCopy, marker change.Marker) {
	next := c.nextOfCopy(op, job)
	next.Details, next.Source = marker.Details(), partitionSource(job.table)
	c.log.Append(next)
}

func (c *copier) finish(job *tableCopy) {
	c.begin(job)
	c.mark(change.CopyEnd, job, change.Marker{FromSeq: c.view.fromSeq, Rows: job.rows})
	if e := c.tracker.entries[job.facts.OID]; e != nil && e.StaleSeq < c.view.fromSeq {
		e.StaleSeq = 0
		c.tracker.save(job.facts.OID)
	}
	c.finished++
	c.logger.Info("table copied", "table", job.facts.Name.String(), "rows", job.rows)
}
