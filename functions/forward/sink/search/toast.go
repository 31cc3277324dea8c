package search

// The source does not send a TOAST value that an update leaves unchanged, but a write replaces the whole document.
// This file takes such values from the version that the index has.

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/waltrail/waltrail/functions/forward/sink"
	"github.com/waltrail/waltrail/internal/problem"
)

// filledDocument is an event's document with the TOAST values that the index had.
type filledDocument struct {
	source []byte
	// stillIncomplete means that the index lacked one of them.
	stillIncomplete bool
}

type multiGetAnswer struct {
	Docs []struct {
		outcome
		Source map[string]json.RawMessage `json:"_source"`
	}
}

// fillFromIndex returns the events' documents, with their unchanged fields as the index has them.
func (c *cluster) fillFromIndex(ctx context.Context, events []*sink.Event) (map[*sink.Event]filledDocument, error) {
	if len(events) == 0 {
		return nil, nil
	}
	var refs []documentRef
	for _, e := range events {
		refs = append(refs, refOf(e))
	}
	query, _ := json.Marshal(map[string][]documentRef{"docs": refs}) // strings cannot fail
	answer, err := call[multiGetAnswer](ctx, c, http.MethodPost, "_mget", query)
	if err != nil {
		return nil, err
	}
	if len(answer.Docs) != len(events) {
		return nil, problem.Temporary("check the sink's address",
			errors.New("the answer is not that of a multi-get request"))
	}

	filled := map[*sink.Event]filledDocument{}
	for i, stored := range answer.Docs {
		if stored.Error != nil && stored.Error.Type != indexNotFound {
			return nil, problem.Temporary("check the right to read it, and the cluster's health",
				fmt.Errorf("reading index %s gives %s", refs[i].Index, stored.Error.Type))
		}
		filled[events[i]] = fill(events[i], stored.Source)
	}
	return filled, nil
}

// fill appends an event's unchanged fields to its JSON object.
func fill(e *sink.Event, stored map[string]json.RawMessage) filledDocument {
	document := filledDocument{source: bytes.Clone(bytes.TrimSuffix(e.Value, []byte("}")))}
	for _, field := range e.Unchanged {
		value, found := stored[field]
		if !found {
			document.stillIncomplete = true
			continue
		}
		// Marshal also removes line breaks that another writer has stored, which would end a bulk request's line.
		object, _ := json.Marshal(map[string]json.RawMessage{field: value})
		withoutBraces := object[1 : len(object)-1]
		document.source = append(document.source, ',')
		document.source = append(document.source, withoutBraces...)
	}
	document.source = append(document.source, '}')
	return document
}
