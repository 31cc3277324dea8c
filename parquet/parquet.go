// Package parquet reads and writes the archive's Parquet files, which docs/format.md specifies. There are three kinds:
//
//   - A batch holds a few seconds of changes to all tables, with rows as maps of text. The streamer writes it with a
//     BatchWriter, and the functions read it as a Batch.
//   - A history file holds one table's changes in typed columns. The compactor writes it with a HistoryWriter. It is
//     read whole as a History, or a row group at a time as a Lookup.
//   - A row file holds a table's current rows, for the warehouse and for queries. It is written with a RowWriter and
//     read as a RowFile.
//
// A "field" is a top-level column with an Iceberg field id. A "leaf" is the index of one of Parquet's physical columns:
// a plain field or a list has one, and a map has two, for its keys and its values.
package parquet

// Keys of the footer's metadata.
const (
	formatKey   = "waltrail.format"
	batchKey    = "waltrail.batch"
	historyKey  = "waltrail.history"
	rowsKey     = "waltrail.rows"
	tablesKey   = "waltrail.tables"
	stateKey    = "waltrail.state"
	checksumKey = "waltrail.checksum"
)
