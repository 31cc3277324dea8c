package history

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
)

// SchemaLogFields returns the columns of the table schema_changes.
func SchemaLogFields() (fields []parquet.Field) {
	kinds := map[string]change.Kind{
		"seq":         change.Int64,
		"lsn":         change.Int64,
		"tx_id":       change.Int64,
		"table_id":    change.Int64,
		"commit_time": change.TimestampTZ,
		"since":       change.TimestampTZ,
	}
	for i, name := range []string{"seq", "commit_time", "schema_name", "table_name", "partition", "what", "ddl", "stale", "since", "lsn", "tx_id", "table_id"} {
		field := parquet.Field{
			ID:   int32(parquet.FirstFieldID + 2*i),
			Name: name,
			Type: change.Type{Kind: change.String},
		}
		if kind, typed := kinds[name]; typed {
			field.Type.Kind = kind
		}
		fields = append(fields, field)
	}
	return fields
}

// SchemaLogSystem is the one field of the system's that its file has.
var SchemaLogSystem = parquet.RowFields(false)[2:]

// SchemaLogSeqs returns where the schema changes and gaps up to a seq are.
func (v *View) SchemaLogSeqs(last int64) (seqs []int64) {
	for _, e := range v.Events {
		if e.Seq <= last && !e.Is(change.CopyEnd) {
			seqs = append(seqs, e.Seq)
		}
	}
	return seqs
}

// WriteSchemaLog writes the schema changes and gaps up to a seq as a Parquet file.
func (v *View) WriteSchemaLog(ctx context.Context, file store.Scratch, last int64) error {
	footer := parquet.HistoryFooter{Archive: v.Archive, Manifest: v.Number, Fields: SchemaLogFields()}
	log := &parquet.Binding{Table: &change.Table{Dialect: change.Postgres}}
	for _, field := range footer.Fields {
		log.Columns = append(log.Columns, change.Column{Name: field.Name, Type: field.Type})
		log.FieldIDs = append(log.FieldIDs, field.ID)
	}
	writer, err := parquet.NewRowWriter(file, footer, SchemaLogSystem, parquet.Bindings{0: log})
	seqs := v.SchemaLogSeqs(last)
	for _, f := range v.Files[parquet.EventsTable] {
		// Most of these files may hold nothing but messages.
		if i, _ := slices.BinarySearch(seqs, f.FirstSeq); err != nil || i == len(seqs) || seqs[i] > f.LastSeq {
			continue
		}
		err = v.Scan(ctx, parquet.EventsTable, f.FirstSeq, min(f.LastSeq, last), func(c *change.Change) error {
			if c.Op != change.Schema && !c.Op.StartsEpoch() {
				return nil
			}
			event, err := manifests.EventOf(c)
			if err != nil {
				return err
			}
			return writer.Append(log.Table, schemaLogRow(c, event), 0)
		})
	}
	if err != nil {
		return err
	}
	return writer.Close()
}

func schemaLogRow(c *change.Change, e manifests.Event) (row change.Row) {
	number := func(n int64) string {
		if n == 0 {
			return ""
		}
		return strconv.FormatInt(n, 10)
	}
	instant := func(t time.Time) string {
		if t.IsZero() {
			return ""
		}
		return t.UTC().Format("2006-01-02 15:04:05.999999-07")
	}
	var shown change.Name
	var partition, tableID string
	if c.Table != nil {
		shown, tableID = c.Table.Shown().Name, number(c.Table.ID)
		if c.Table.Root != nil {
			partition = c.Table.Name.String()
		}
	}
	for _, text := range []string{number(c.Seq), instant(e.Time), shown.Schema, shown.Name, partition, e.What, e.DDL, e.Stale, instant(e.SinceTime), number(c.LSN), number(c.TxID), tableID} {
		row = append(row, change.Text([]byte(text)))
		if text == "" {
			row[len(row)-1].Presence = change.Null
		}
	}
	return row
}
