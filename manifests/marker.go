package manifests

import (
	"time"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/sqltext"
)

// MarkerRecord is a manifest's record of a marker. With these, a reader knows of schema changes, copies and gaps
// without opening a history file.
type MarkerRecord struct {
	Seq int64  `json:"seq"`
	Op  string `json:"op"`
	// SchemaID is 0 for a gap or a handover.
	SchemaID int64     `json:"schema_id,omitempty"`
	CopyID   int64     `json:"copy_id,omitempty"`
	LSN      int64     `json:"lsn"`
	Time     time.Time `json:"time"`
	change.Marker
}

// Is reports whether the event has this operation.
func (e MarkerRecord) Is(op change.Op) bool { return e.Op == string(op) }

// StartsEpoch reports whether the event is a gap or a handover.
func (e MarkerRecord) StartsEpoch() bool { return e.Is(change.Gap) || e.Is(change.Handover) }

// EventOf returns the record of a marker. Its DDL has no literals, since those may be passwords or row values.
func EventOf(c *change.Change) (MarkerRecord, error) {
	marker, err := change.ParseMarker(c.Details)
	// The event must equal itself after being stored as JSON. The history file of events keeps the original bytes.
	marker.What = replaceInvalidUTF8(marker.What)
	marker.DDL = replaceInvalidUTF8(marker.DDL)
	marker.Stale = replaceInvalidUTF8(marker.Stale)

	event := MarkerRecord{
		Seq:    c.Seq,
		Op:     string(c.Op),
		CopyID: c.CopyID,
		LSN:    c.LSN,
		Time:   time.UnixMicro(c.CommitTime).UTC(),
		Marker: marker,
	}
	if c.Table != nil {
		event.SchemaID = c.Table.SchemaID
		event.DDL = sqltext.Blank(event.DDL, c.Table.Dialect)
	}
	return event, err
}

// replaceInvalidUTF8 puts U+FFFD in place of each invalid byte, as encoding/json does.
// strings.ToValidUTF8 would put one in place of a whole run.
func replaceInvalidUTF8(text string) string { return string([]rune(text)) }
