// Package parquet reads and writes the archive's two file formats, batches and history.
// docs/format.md specifies both.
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
