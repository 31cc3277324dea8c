package search

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/waltrail/waltrail/functions/forward/sink"
	"github.com/waltrail/waltrail/internal/problem"
)

// outcome is the cluster's answer about one document.
type outcome struct {
	Error *struct{ Type, Reason string }
}

const indexNotFound = "index_not_found_exception"

var (
	// documentFaults are the types of error that no retry of the same document can mend.
	documentFaults = []string{
		"mapper_parsing_exception",
		"document_parsing_exception",
		"mapper_exception",
		"strict_dynamic_mapping_exception",
		"invalid_index_name_exception",
	}
	// documentReasons tells a document's illegal_argument_exception from that of an alias or a pipeline.
	documentReasons = regexp.MustCompile(
		`immense term|mapper \[|cannot be changed from type|Limit of (total fields|mapping depth)|can't merge`)
	// faultyField captures the part of a reason that is safe to store. What follows it quotes a value.
	faultyField = regexp.MustCompile(`^(?:\[\d+:\d+\] )?failed to parse( field \[[^]]{1,200}\] of type \[\w+\])`)
)

// mark marks an event as sent or rejected, or returns an error if it is to be tried again.
// incomplete means that its document was written without one of its TOAST values.
func (o outcome) mark(e *sink.Event, incomplete bool) error {
	switch {
	case o.Error == nil && incomplete && !e.Copying:
		e.Rejected = "it is stored without a large value that the source did not send again, and the index did not have"
	case o.Error == nil, o.isHarmless(e):
		e.Sent = true
	case o.blamesDocument():
		e.Rejected = "the cluster answers " + o.Error.Type
		if match := faultyField.FindStringSubmatch(o.Error.Reason); match != nil {
			e.Rejected += " for" + match[1]
		}
	default:
		const fix = "if this lasts, check that it exists or may be created, and the cluster's health and free space"
		return problem.Temporary(fix, fmt.Errorf("index %s answers %s", refOf(e).Index, o.Error.Type))
	}
	return nil
}

// isHarmless reports whether the error only means that the index has a newer version, or has nothing to delete.
func (o outcome) isHarmless(e *sink.Event) bool {
	isDelete := e.Value == nil
	return o.Error.Type == "version_conflict_engine_exception" || isDelete && o.Error.Type == indexNotFound
}

func (o outcome) blamesDocument() bool {
	if o.Error.Type == "illegal_argument_exception" {
		return documentReasons.MatchString(o.Error.Reason)
	}
	return slices.Contains(documentFaults, o.Error.Type)
}
