package parquet

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	pq "github.com/parquet-go/parquet-go"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/store"
)

// History is an open history file.
type History struct {
	HistoryFooter
	key  string
	file *pq.File
}

// OpenHistory reads a history file's footer. Errors name it by key.
func OpenHistory(key string, body store.Body) (*History, error) {
	file, footer, err := openFile(body, historyKey)
	h := &History{key: key, file: file}
	if err == nil {
		err = json.Unmarshal([]byte(footer), &h.HistoryFooter)
	}
	var schema *pq.Schema
	if err == nil {
		schema, err = h.historySchema()
	}
	if err == nil && !sameColumns(file.Schema(), schema) {
		err = errors.New("it has other columns than its footer says")
	}
	if err != nil {
		return nil, store.Damaged(key, err)
	}
	return h, nil
}

func sameColumns(a, b pq.Node) bool {
	return pq.EqualNodes(a, b) &&
		slices.EqualFunc(a.Fields(), b.Fields(), func(a, b pq.Field) bool { return a.ID() == b.ID() })
}

// Scan visits the changes in order, as the source's text. A change is valid only during its visit.
// Where a value is stored twice, typed and as text, the two must agree.
func (h *History) Scan(bindings Bindings, visit func(*change.Change) error) error {
	d := historyDecoder{layouts: layouts{footer: h.HistoryFooter, bindings: bindings, known: map[int64]*layout{}}}
	return scan(h.file, d.decode, func() error { return visit(&d.change) }, h.damaged)
}

func (h *History) damaged(err error) error { return store.Damaged(h.key, err) }

type historyDecoder struct {
	layouts layouts
	change  change.Change
	// arena holds the text of the current row.
	arena, spare []byte
	values       []pq.Value
	// headers leaves the rows' values unread.
	headers bool
}

func (d *historyDecoder) decode(all record) (err error) {
	fields := all[:len(d.layouts.footer.Fields)]
	r := all[len(d.layouts.footer.Fields):]
	c := &d.change
	if c.Op, err = change.ParseOp(r.value(historyOp).ByteArray()); err != nil {
		return err
	}
	c.Seq = r.value(historySeq).Int64()
	c.CopyID = r.value(historyCopyID).Int64()
	c.LSN = r.value(historyLSN).Int64()
	c.TxID = r.value(historyTxID).Int64()
	c.CommitTime = r.value(historyCommitTime).Int64()
	c.Table = d.layouts.bindings.Describe(r.value(historySchemaID).Int64())
	isEvent := d.layouts.footer.Table == EventsTable
	if c.Op.IsRow() == isEvent || c.Table == nil && c.Op != change.Message && !c.Op.StartsEpoch() ||
		c.Table != nil && c.Table.ID != r.value(historyTableID).Int64() {
		return fmt.Errorf("change %d does not belong to its table", c.Seq)
	}
	var errs [3]error
	if isEvent {
		c.Details, errs[0] = r.pairs(historyDetails, c.Details)
	} else if !d.headers {
		errs[0] = d.decodeImages(fields, r)
	}
	c.Context, errs[1] = r.pairs(historyContext, c.Context)
	c.Source, errs[2] = r.pairs(historySource, c.Source)
	return errors.Join(errs[:]...)
}

var errDisagree = errors.New("a typed value disagrees with the text beside it")

func (d *historyDecoder) decodeImages(fields, r record) error {
	c := &d.change
	l, err := d.layouts.of(c.Table.SchemaID)
	if err != nil {
		return err
	}
	if c.Before, err = r.rowImage(historyBefore, c.Table, c.Before); err != nil {
		return err
	}
	if c.After, err = d.decodeFields(l, fields, r); err != nil {
		return err
	}
	if c.Op != change.Delete && c.Op != change.Truncate {
		return d.markUnsent(l, r)
	}
	for i, typed := range c.After {
		var old change.Value
		if len(c.Before) > 0 {
			old = c.Before[i]
		}
		if max(old.Presence, change.Null) != typed.Presence || !bytes.Equal(old.Text, typed.Text) {
			return errDisagree
		}
	}
	c.After = c.After[:0]
	return nil
}

// decodeFields returns the row that the typed fields and _exact hold, with NULL for what was not sent.
func (d *historyDecoder) decodeFields(l *layout, fields, r record) (change.Row, error) {
	row, err := r.rowImage(historyExact, l.table, d.change.After)
	if len(row) == 0 {
		row = row.Blank(len(l.leaves))
	}
	if err != nil ||
		slices.ContainsFunc(
			l.unused,
			func(leaf int) bool { return fields.value(leaf).DefinitionLevel() != levelNone },
		) {
		return row, errors.Join(err, errDisagree)
	}
	d.arena = d.arena[:0]
	for i, leaf := range l.leaves {
		codec := &l.codecs[i]
		stored := fields[leaf].row
		if row[i].Presence != change.Present {
			row[i] = codec.value(&d.arena, &d.spare, stored)
			continue
		}
		var notNull bool
		d.values, notNull = codec.encode(d.values[:0], &d.arena, row[i].Text)
		if notNull != (stored[0].DefinitionLevel() != levelNone) ||
			notNull && !slices.EqualFunc(d.values, codec.elements(stored), sameValue) {
			return row, errDisagree
		}
	}
	return row, nil
}

// sameValue differs from pq.Equal in that NaN is itself.
func sameValue(a, b pq.Value) bool {
	return pq.Equal(a, b) ||
		a.Kind() == b.Kind() && (a.Kind() == pq.Float || a.Kind() == pq.Double) && a.String() == b.String()
}

func (d *historyDecoder) markUnsent(l *layout, r record) error {
	row := d.change.After
	for _, name := range r[historyUnchanged].row {
		if name.IsNull() {
			continue
		}
		i, found := l.byName[string(name.ByteArray())]
		if !found || row[i].Presence != change.Null {
			return errDisagree
		}
		row[i].Presence = change.Absent
	}
	sent := false
	for i := range row {
		if row[i].Presence == change.Null && neverSent(d.change.Op, &l.table.Columns[i]) {
			row[i].Presence = change.Absent
		}
		sent = sent || row[i].Presence != change.Absent
	}
	// A batch gives an image with no values back as no image.
	if !sent {
		d.change.After = row[:0]
	}
	return nil
}
