package routing

import (
	"fmt"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
	"github.com/waltrail/waltrail/parquet"
)

// OutboxColumns has the positions of an outbox table's columns.
type OutboxColumns struct {
	ID, AggregateType, AggregateID, Payload int
	// Type is -1 if the table has no such column.
	Type int
	// BinaryPayload means that the payload is bytes, which the source writes in hex.
	BinaryPayload bool
}

// bindOutbox finds the columns by the names that Debezium's outbox router uses.
func bindOutbox(table *change.Table) (*OutboxColumns, error) {
	columns := &OutboxColumns{Type: -1}
	required := []struct {
		name     string
		position *int
	}{
		{name: "id", position: &columns.ID},
		{name: "aggregatetype", position: &columns.AggregateType},
		{name: "aggregateid", position: &columns.AggregateID},
		{name: "payload", position: &columns.Payload},
	}
	for _, column := range required {
		position, err := rowfilter.Locate(table, column.name)
		if err != nil {
			return nil, fmt.Errorf("an outbox needs the columns id, aggregatetype, aggregateid and payload: %w", err)
		}
		*column.position = position
	}
	if position, err := rowfilter.Locate(table, "type"); err == nil {
		columns.Type = position
	}

	payloadType := parquet.StoredType(table.Columns[columns.Payload])
	columns.BinaryPayload = payloadType == change.Type{Kind: change.Bytes}
	return columns, nil
}
