package events

import (
	"context"

	"github.com/waltrail/waltrail/functions/forward/changefeed"
	"github.com/waltrail/waltrail/functions/forward/routing"
	"github.com/waltrail/waltrail/internal/change"
)

// shapeMessage makes the event of a logical message, which may be an outbox event.
func (s *Shaper) shapeMessage(ctx context.Context, item changefeed.Item) error {
	outboxPrefix := s.router.OutboxPrefix
	isOutbox := outboxPrefix != "" && change.Lookup(item.Details, "prefix") == outboxPrefix
	if !isOutbox && !s.router.Sends(change.Message) {
		return nil
	}

	topic := s.router.MessageTopic()
	// A consumer could not tell a message that was archived without its content from an empty one.
	if excess := change.Lookup(item.Details, change.ContextErrorKey); excess != "" {
		event := newEvent(item, topic)
		event.Rejected = "its content is not archived: " + excess
		s.add(item, event)
		return nil
	}
	if isOutbox {
		s.addOutboxEvent(item, parseOutboxMessage(change.Lookup(item.Details, "content")))
		return nil
	}

	if s.messages == nil {
		encoder, err := s.router.Encoder.Messages(ctx, topic)
		if err != nil {
			return err
		}
		s.messages = encoder
	}

	key, value := s.messages.Message(debeziumChange(item))
	event := newEvent(item, topic)
	event.Key = key
	event.Value = s.keep(value)
	s.add(item, event)
	return nil
}

// shapeSchemaChange makes the event of a schema change. An outbox has none.
func (s *Shaper) shapeSchemaChange(ctx context.Context, item changefeed.Item) error {
	if !s.router.Sends(change.Schema) || s.router.IsOutbox(item.Table) {
		return nil
	}
	shown, err := s.router.ShownColumns(ctx, item.Table, item.Seq)
	if err != nil {
		s.schemaChanges = nil
		return err
	}

	topic := s.router.SchemaTopic()
	if s.schemaChanges == nil {
		encoder, err := s.router.Encoder.SchemaChanges(ctx, topic)
		if err != nil {
			return err
		}
		s.schemaChanges = encoder
	}

	key, value := s.schemaChanges.SchemaChange(debeziumChange(item), item.Created, shown, routing.RowKey(item.Table))
	event := newEvent(item, topic)
	event.Key = key
	event.Value = s.keep(value)
	s.add(item, event)
	return nil
}
