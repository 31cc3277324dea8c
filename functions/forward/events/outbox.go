package events

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"

	"github.com/waltrail/waltrail/functions/forward/changefeed"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/debezium"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
	"github.com/waltrail/waltrail/parquet"
)

// outboxRow is an application's own event, under Debezium's names.
type outboxRow struct {
	ID            string          `json:"id"`
	AggregateType string          `json:"aggregatetype"`
	AggregateID   string          `json:"aggregateid"`
	Type          string          `json:"type"`
	Payload       json.RawMessage `json:"payload"`
	Seq           int64           `json:"seq"`
	Step          int64           `json:"step"`
}

var outboxNames = [...]string{"id", "aggregatetype", "aggregateid", "type", "payload"}

// outboxColumns are the positions of outboxNames. Only the type may be missing, as -1.
type outboxColumns struct {
	positions [len(outboxNames)]int
	binary    bool
}

func bindOutbox(table *change.Table) (_ *outboxColumns, err error) {
	columns := &outboxColumns{}
	for i, name := range outboxNames {
		if columns.positions[i], err = rowfilter.Locate(table, name); err != nil && name != "type" {
			return nil, fmt.Errorf("an outbox needs the columns id, aggregatetype, aggregateid and payload: %w", err)
		} else if err != nil {
			columns.positions[i] = -1
		}
	}
	columns.binary = parquet.StoredType(table.Columns[columns.positions[4]]) == change.Type{Kind: change.Bytes}
	return columns, nil
}

func (c *outboxColumns) read(row change.Row) outboxRow {
	var texts [len(outboxNames)][]byte
	for i, position := range c.positions {
		if position >= 0 {
			texts[i] = row[position].Text
		}
	}
	payload := bytes.Clone(texts[4])
	if c.binary {
		payload, _ = hex.AppendDecode(nil, bytes.TrimPrefix(payload, []byte(`\x`))) // the source has written it
	}
	return outboxRow{
		ID:            string(texts[0]),
		AggregateType: string(texts[1]),
		AggregateID:   string(texts[2]),
		Type:          string(texts[3]),
		Payload:       payload,
	}
}

// parseOutbox reads a message's JSON object. A string stands for its text, and anything else for its JSON.
func parseOutbox(content string) outboxRow {
	var fields struct{ ID, AggregateType, AggregateID, Type, Payload json.RawMessage }
	_ = json.Unmarshal([]byte(content), &fields) // what is not an object has no aggregate type
	text := func(raw json.RawMessage) (text string) {
		if json.Unmarshal(raw, &text) != nil {
			return string(raw)
		}
		return text
	}
	return outboxRow{
		ID:            text(fields.ID),
		AggregateType: text(fields.AggregateType),
		AggregateID:   text(fields.AggregateID),
		Type:          text(fields.Type),
		Payload:       []byte(text(fields.Payload)),
	}
}

// outboxEvent sends the payload as it is, or for a sink that has no headers the whole row.
func (s *Shaper) outboxEvent(item changefeed.Item, row outboxRow) {
	e := eventOf(item, "outbox.event."+debezium.Escape(row.AggregateType, topicMarks))
	e.Key = []byte(row.AggregateID)
	e.Value = row.Payload
	e.Headers = []change.Pair{{Key: "id", Value: row.ID}, {Key: "type", Value: row.Type}}
	if row.AggregateType == "" {
		e.Rejected = "it is no outbox event with an aggregatetype"
	}
	if !s.Traits.Binary || !s.Traits.Headers {
		e.Value = change.Escape(e.Value)
	}
	if !s.Traits.Headers {
		row.Payload = e.Value
		row.Seq = item.Seq
		row.Step = item.Step
		if !json.Valid(row.Payload) {
			row.Payload, _ = json.Marshal(map[bool]*string{true: new(string(e.Value))}[len(e.Value) > 0])
		}
		e.Value, _ = json.Marshal(row) // its payload is JSON
	}
	s.Emit(item, e)
}
