package events

import (
	"bytes"
	"encoding/hex"
	"encoding/json"

	"github.com/waltrail/waltrail/functions/forward/changefeed"
	"github.com/waltrail/waltrail/functions/forward/routing"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/debezium"
)

// outboxEvent is an application's own event, under the names that Debezium's outbox router uses.
type outboxEvent struct {
	ID            string `json:"id"`
	AggregateType string `json:"aggregatetype"`
	AggregateID   string `json:"aggregateid"`
	Type          string `json:"type"`
	// Payload holds any bytes. It is made valid JSON before the event is marshalled.
	Payload json.RawMessage `json:"payload"`
	Seq     int64           `json:"seq"`
	Step    int64           `json:"step"`
}

// readOutboxRow reads a row of an outbox table.
func readOutboxRow(columns *routing.OutboxColumns, row change.Row) outboxEvent {
	event := outboxEvent{
		ID:            string(row[columns.ID].Text),
		AggregateType: string(row[columns.AggregateType].Text),
		AggregateID:   string(row[columns.AggregateID].Text),
		Payload:       bytes.Clone(row[columns.Payload].Text),
	}
	if columns.Type >= 0 {
		event.Type = string(row[columns.Type].Text)
	}
	if columns.BinaryPayload {
		digits := bytes.TrimPrefix(event.Payload, []byte(`\x`))
		event.Payload, _ = hex.AppendDecode(nil, digits) // the source writes valid hex
	}
	return event
}

// parseOutboxMessage reads the JSON object in a logical message.
func parseOutboxMessage(content string) outboxEvent {
	var fields struct{ ID, AggregateType, AggregateID, Type, Payload json.RawMessage }
	// Content that is no object gives an event with no aggregate type, which is rejected.
	_ = json.Unmarshal([]byte(content), &fields)
	return outboxEvent{
		ID:            fieldText(fields.ID),
		AggregateType: fieldText(fields.AggregateType),
		AggregateID:   fieldText(fields.AggregateID),
		Type:          fieldText(fields.Type),
		Payload:       []byte(fieldText(fields.Payload)),
	}
}

// fieldText returns the text of a JSON string, "" for null, and the JSON of any other value.
func fieldText(field json.RawMessage) string {
	var text string
	if json.Unmarshal(field, &text) != nil {
		return string(field)
	}
	return text
}

// addOutboxEvent makes an event whose value is the payload. A sink with no headers gets all fields as one object.
func (s *Shaper) addOutboxEvent(item changefeed.Item, outbox outboxEvent) {
	event := newEvent(item, "outbox.event."+debezium.Escape(outbox.AggregateType, routing.TopicPunctuation))
	event.Key = []byte(outbox.AggregateID)
	event.Headers = []change.Pair{{Key: "id", Value: outbox.ID}, {Key: "type", Value: outbox.Type}}
	if outbox.AggregateType == "" {
		event.Rejected = "it is no outbox event with an aggregatetype"
	}

	switch traits := s.router.Traits; {
	case !traits.Headers:
		outbox.Payload = payloadAsJSON(change.Escape(outbox.Payload))
		outbox.Seq = item.Seq
		outbox.Step = item.Step
		event.Value, _ = json.Marshal(outbox) // its payload is valid JSON
	case !traits.Binary:
		event.Value = change.Escape(outbox.Payload)
	default:
		event.Value = outbox.Payload
	}
	s.add(item, event)
}

// payloadAsJSON returns a payload that is JSON as it is, an empty one as null, and any other as a string.
func payloadAsJSON(payload []byte) json.RawMessage {
	if len(payload) == 0 {
		return json.RawMessage("null")
	}
	if json.Valid(payload) {
		return payload
	}
	quoted, _ := json.Marshal(string(payload)) // a string cannot fail
	return quoted
}
