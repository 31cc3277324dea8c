package search

// Each write carries an external version made from the event's seq and step, so the cluster itself ignores an old event
// that arrives after a newer one. Order matters only for a document that takes TOAST values from its stored version.

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"math"
	"net/http"
	"slices"
	"strings"

	"github.com/waltrail/waltrail/functions/forward/sink"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
)

// limits stays well below the 10 MiB that Amazon's smallest instances take in a request.
var limits = sink.Limits{Count: 2000, Bytes: 5 << 20}

const bulkEndpoint = "_bulk"

// maxIDSize is the longest id that a document may have. A longer or empty key is replaced by its hash.
const maxIDSize = 512

// documentRef names a document.
type documentRef struct {
	Index string `json:"_index"`
	ID    string `json:"_id"`
}

func indexOf(e *sink.Event) string { return strings.ToLower(e.Topic) }

func refOf(e *sink.Event) documentRef {
	ref := documentRef{Index: indexOf(e), ID: string(e.Key)}
	if len(ref.ID) > maxIDSize || ref.ID == "" {
		ref.ID = "sha256:" + store.Hash(e.Key)
	}
	return ref
}

// Send implements sink.Sink.
func (c *cluster) Send(ctx context.Context, events []*sink.Event) error {
	for len(events) > 0 {
		ready, deferred := splitReady(events)
		for _, batch := range limits.Calls(ready) {
			if err := c.writeOrSplit(ctx, batch); err != nil {
				return err
			}
		}
		events = deferred
	}
	return nil
}

// splitReady defers each event that lacks TOAST values while an earlier version of its document is not stored yet,
// and with it that document's later events.
func splitReady(events []*sink.Event) (ready, deferred []*sink.Event) {
	hasReady := map[documentRef]bool{}
	hasDeferred := map[documentRef]bool{}
	for _, e := range events {
		ref := refOf(e)
		if hasDeferred[ref] || hasReady[ref] && len(e.Unchanged) > 0 {
			hasDeferred[ref] = true
			deferred = append(deferred, e)
		} else {
			hasReady[ref] = true
			ready = append(ready, e)
		}
	}
	return ready, deferred
}

// maxFetched bounds the stored documents that one call fetches, since their size is not known beforehand.
const maxFetched = 64

// writeOrSplit writes events in one request, or in halves if that is too large. It rejects one that is too large alone.
func (c *cluster) writeOrSplit(ctx context.Context, events []*sink.Event) error {
	incomplete := slices.DeleteFunc(slices.Clone(events), func(e *sink.Event) bool { return len(e.Unchanged) == 0 })
	if len(incomplete) <= maxFetched {
		err := c.write(ctx, events, incomplete)
		if !errors.Is(err, errTooLarge) {
			return err
		}
		if len(events) == 1 {
			events[0].Rejected = err.Error()
			return nil
		}
	}

	half := len(events) / 2
	if err := c.writeOrSplit(ctx, events[:half]); err != nil {
		return err
	}
	return c.writeOrSplit(ctx, events[half:])
}

// bulkAnswer has an item for each action, with the action's verb as its one key.
type bulkAnswer struct{ Items []map[string]outcome }

// write makes one bulk request, and marks its events. incomplete lists those of them that lack TOAST values.
func (c *cluster) write(ctx context.Context, events, incomplete []*sink.Event) error {
	filled, err := c.fillFromIndex(ctx, incomplete)
	if err != nil {
		return err
	}
	body, err := bulkBody(events, filled)
	if err != nil {
		return err
	}
	answer, err := call[bulkAnswer](ctx, c, http.MethodPost, bulkEndpoint, body)
	if err != nil {
		return err
	}
	if len(answer.Items) != len(events) {
		return problem.Temporary("check the sink's address", errors.New("the answer is not that of a bulk request"))
	}

	// A document's events after a failed one stay unmarked, and so follow its retry. Versions alone would not do, since
	// the cluster soon forgets that of a delete.
	var failure error
	failed := map[documentRef]bool{}
	for i, item := range answer.Items {
		e := events[i]
		ref := refOf(e)
		for _, result := range item {
			if failed[ref] {
				continue
			}
			err := result.mark(e, filled[e].stillIncomplete)
			failed[ref] = err != nil
			if failure == nil {
				failure = err
			}
		}
	}
	return failure
}

// bulkAction is the line that precedes a document in a bulk request.
type bulkAction struct {
	documentRef
	Version     int64  `json:"version"`
	VersionType string `json:"version_type"`
}

// versionOf puts the step into the low 16 bits. Higher steps share a version, and then the last to arrive wins.
func versionOf(e *sink.Event) int64 { return e.Seq<<16 | min(e.Step, math.MaxUint16) }

func bulkBody(events []*sink.Event, filled map[*sink.Event]filledDocument) ([]byte, error) {
	var body bytes.Buffer
	encoder := json.NewEncoder(&body)
	for _, e := range events {
		verb := "index"
		source := e.Value
		if e.Value == nil {
			verb = "delete"
		} else if len(e.Unchanged) > 0 {
			source = filled[e].source
		}

		action := bulkAction{documentRef: refOf(e), Version: versionOf(e), VersionType: "external_gte"}
		if err := encoder.Encode(map[string]bulkAction{verb: action}); err != nil {
			return nil, err
		}
		if source != nil {
			body.Write(source)
			body.WriteByte('\n')
		}
	}
	return body.Bytes(), nil
}
