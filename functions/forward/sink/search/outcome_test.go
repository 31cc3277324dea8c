package search

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/functions/forward/sink"
)

func TestOutcomes(t *testing.T) {
	const badField = `{"error": {"type": "mapper_parsing_exception",
		"reason": "failed to parse field [age] of type [long] in document 1. Preview: 'secret'"}}`
	for _, test := range []struct {
		answer   string
		sent     bool
		rejected string
	}{
		{answer: `{}`, sent: true},
		{answer: `{"error": {"type": "version_conflict_engine_exception"}}`, sent: true},
		{answer: badField, rejected: "the cluster answers mapper_parsing_exception for field [age] of type [long]"},
		{answer: `{"error": {"type": "illegal_argument_exception", "reason": "no write index is defined"}}`},
		{answer: `{"error": {"type": "index_not_found_exception"}}`},
	} {
		var result outcome
		require.NoError(t, json.Unmarshal([]byte(test.answer), &result))
		event := &sink.Event{Value: []byte("{}")}
		err := result.mark(event, false)
		require.Equal(t, test.sent, event.Sent, test.answer)
		require.Equal(t, test.rejected, event.Rejected, test.answer)
		require.Equal(t, event.Done(), err == nil, test.answer)
	}
}

func TestADocumentThatLacksAValueWaitsForItsEarlierVersion(t *testing.T) {
	first := &sink.Event{Seq: 1, Key: []byte("a")}
	lacking := &sink.Event{Seq: 2, Key: []byte("a"), Unchanged: []string{"body"}}
	other := &sink.Event{Seq: 3, Key: []byte("b"), Unchanged: []string{"body"}}
	last := &sink.Event{Seq: 4, Key: []byte("a")}

	ready, deferred := splitReady([]*sink.Event{first, lacking, other, last})
	require.Equal(t, []*sink.Event{first, other}, ready)
	require.Equal(t, []*sink.Event{lacking, last}, deferred)
}
