package search

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/waltrail/waltrail/functions/forward/sink"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
)

// Amazon's smallest instances take requests of 10 MiB.
var limits = sink.Limits{Count: 2000, Bytes: 5 << 20}

const maxID = 512

// document names one.
type document struct {
	Index string `json:"_index"`
	ID    string `json:"_id"`
}

func documentOf(e *sink.Event) document {
	d := document{strings.ToLower(e.Topic), string(e.Key)}
	if len(d.ID) > maxID || d.ID == "" {
		d.ID = "sha256:" + store.Hash(e.Key)
	}
	return d
}

// Send needs no order but for a document that inherits fields, which waits until its earlier versions are stored.
func (c *cluster) Send(ctx context.Context, events []*sink.Event) error {
	for len(events) > 0 {
		var now, later []*sink.Event
		seen := map[document]bool{}
		waiting := map[document]bool{}
		for _, e := range events {
			if d := documentOf(e); waiting[d] || seen[d] && len(e.Unchanged) > 0 {
				waiting[d] = true
				later = append(later, e)
			} else {
				seen[d] = true
				now = append(now, e)
			}
		}
		for _, call := range limits.Calls(now) {
			if err := c.bulk(ctx, call); err != nil {
				return err
			}
		}
		events = later
	}
	return nil
}

// inheritedAtOnce bounds the memory of stored documents, whose size is not known before they are fetched.
const inheritedAtOnce = 64

func (c *cluster) bulk(ctx context.Context, events []*sink.Event) error {
	heirs := slices.DeleteFunc(slices.Clone(events), func(e *sink.Event) bool { return len(e.Unchanged) == 0 })
	err := errTooLarge
	if len(heirs) <= inheritedAtOnce {
		err = c.write(ctx, events, heirs)
	}
	switch {
	case !errors.Is(err, errTooLarge):
		return err
	case len(events) == 1:
		events[0].Rejected = err.Error()
		return nil
	}
	if err := c.bulk(ctx, events[:len(events)/2]); err != nil {
		return err
	}
	return c.bulk(ctx, events[len(events)/2:])
}

type action struct {
	document
	Version     int64  `json:"version"`
	VersionType string `json:"version_type"`
}

func (c *cluster) write(ctx context.Context, events, heirs []*sink.Event) (failure error) {
	completed, err := c.inherit(ctx, heirs)
	if err != nil {
		return err
	}
	var body bytes.Buffer
	for _, e := range events {
		// The late steps of one seq share a version, and then only their order tells.
		verb := "index"
		version := e.Seq<<16 | min(e.Step, math.MaxUint16)
		source := e.Value
		if e.Value == nil {
			verb = "delete"
		} else if len(e.Unchanged) > 0 {
			source = completed[e].source
		}
		if err := json.NewEncoder(&body).
			Encode(map[string]action{verb: {documentOf(e), version, "external_gte"}}); err != nil {
			return err
		}
		if source != nil {
			body.Write(source)
			body.WriteByte('\n')
		}
	}
	answer, err := post[struct{ Items []map[string]outcome }](ctx, c, "_bulk", "application/x-ndjson", body.Bytes())
	if err != nil {
		return err
	}
	if len(answer.Items) != len(events) {
		return problem.Temporary("check the sink's address", errors.New("the answer is not that of a bulk request"))
	}
	// The cluster soon forgets a delete's version, so what follows a failure is sent again with it.
	failed := map[document]bool{}
	for i, item := range answer.Items {
		for _, result := range item {
			if d := documentOf(events[i]); !failed[d] {
				err := result.mark(events[i], completed[events[i]].lacking)
				failure = cmp.Or(failure, err)
				failed[d] = err != nil
			}
		}
	}
	return failure
}

type outcome struct {
	Error *struct{ Type, Reason string }
}

var (
	documentFaults = []string{
		"mapper_parsing_exception",
		"document_parsing_exception",
		"mapper_exception",
		"strict_dynamic_mapping_exception",
		"invalid_index_name_exception",
	}
	// These tell a document's illegal_argument_exception from that of an alias or a pipeline.
	documentArguments = regexp.MustCompile(
		`immense term|mapper \[|cannot be changed from type|Limit of (total fields|mapping depth)|can't merge`,
	)
	// Only the start of a reason is safe to keep: a value follows.
	faultyField = regexp.MustCompile(`^(?:\[\d+:\d+\] )?failed to parse( field \[[^]]{1,200}\] of type \[\w+\])`)
)

func (o outcome) mark(e *sink.Event, lacking bool) error {
	switch {
	case o.Error == nil && lacking && !e.Copying:
		e.Rejected = "it is stored without a large value that the source did not send again, and the index did not have"
	case o.Error == nil,
		o.Error.Type == "version_conflict_engine_exception",
		o.Error.Type == "index_not_found_exception" && e.Value == nil:
		e.Sent = true
	case slices.Contains(documentFaults, o.Error.Type),
		o.Error.Type == "illegal_argument_exception" && documentArguments.MatchString(o.Error.Reason):
		e.Rejected = "the cluster answers " + o.Error.Type
		if field := faultyField.FindStringSubmatch(o.Error.Reason); field != nil {
			e.Rejected += " for" + field[1]
		}
	default:
		return problem.Temporary(
			"if this lasts, check that it exists or may be created, and the cluster's health and free space",
			fmt.Errorf("index %s answers %s", documentOf(e).Index, o.Error.Type),
		)
	}
	return nil
}
