package search

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/waltrail/waltrail/functions/forward/sink"
	"github.com/waltrail/waltrail/internal/problem"
)

// heritage is a document, and whether it still lacks a field.
type heritage struct {
	source  []byte
	lacking bool
}

// inherit returns the events' documents, with their unchanged fields as the index has them.
func (c *cluster) inherit(ctx context.Context, heirs []*sink.Event) (map[*sink.Event]heritage, error) {
	if len(heirs) == 0 {
		return nil, nil
	}
	var wanted []document
	for _, e := range heirs {
		wanted = append(wanted, documentOf(e))
	}
	query, _ := json.Marshal(map[string][]document{"docs": wanted}) // it has only strings
	answer, err := post[struct {
		Docs []struct {
			outcome
			Source map[string]json.RawMessage `json:"_source"`
		}
	}](ctx, c, "_mget", "application/json", query)
	if err == nil && len(answer.Docs) != len(heirs) {
		err = problem.Temporary("check the sink's address", errors.New("the answer is not that of a multi-get request"))
	}
	if err != nil {
		return nil, err
	}
	completed := map[*sink.Event]heritage{}
	for i, stored := range answer.Docs {
		if stored.Error != nil && stored.Error.Type != "index_not_found_exception" {
			return nil, problem.Temporary(
				"check the right to read it, and the cluster's health",
				fmt.Errorf("reading index %s gives %s", wanted[i].Index, stored.Error.Type),
			)
		}
		source := bytes.Clone(bytes.TrimSuffix(heirs[i].Value, []byte("}")))
		lacking := false
		for _, field := range heirs[i].Unchanged {
			if value, found := stored.Source[field]; found {
				// Marshal also removes the line breaks that another writer has stored, which would end the line of a bulk request.
				pair, _ := json.Marshal(map[string]json.RawMessage{field: value})
				source = append(append(source, ','), pair[1:len(pair)-1]...)
			} else {
				lacking = true
			}
		}
		completed[heirs[i]] = heritage{append(source, '}'), lacking}
	}
	return completed, nil
}
