package change

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"unicode/utf8"
)

// Keys of Change.Context, which the application claims.
const (
	ActorKey = "actor"
	// ContextErrorKey stands in for a claim that could not be read.
	ContextErrorKey = "waltrail.error"
)

// Keys of Change.Source, which the database vouches for.
const (
	PartitionKey   = "partition"
	UserKey        = "db_user"
	RoleKey        = "db_role"
	ApplicationKey = "application_name"
	ClientKey      = "client_addr"
	// FilterKey marks an update that is archived as an insert or a delete, because it crossed the row filter.
	FilterKey = "filter"
)

// MaxContext is in bytes. A context is repeated on each change of its transaction.
const MaxContext = 2048

// ParseContext flattens a JSON object, with nested values as JSON. For anything else it says what is wrong.
func ParseContext(message []byte) (pairs []Pair) {
	var object map[string]json.RawMessage
	switch {
	case len(message) > MaxContext:
		return []Pair{
			{ContextErrorKey, fmt.Sprintf("the context has %d bytes, over the limit of %d", len(message), MaxContext)},
		}
	case !utf8.Valid(message):
		return []Pair{{ContextErrorKey, "the context is not UTF-8"}}
	case json.Unmarshal(message, &object) != nil:
		return []Pair{{ContextErrorKey, "the context is not a JSON object"}}
	}
	for _, key := range slices.Sorted(maps.Keys(object)) {
		var text *string
		if json.Unmarshal(object[key], &text) != nil {
			var compact bytes.Buffer
			_ = json.Compact(&compact, object[key]) // it has just been parsed
			text = new(compact.String())
		}
		if text != nil {
			pairs = append(pairs, Pair{key, *text})
		}
	}
	return pairs
}

// Lookup returns the value of a key, or "".
func Lookup(pairs []Pair, key string) string {
	if i := slices.IndexFunc(pairs, func(p Pair) bool { return p.Key == key }); i >= 0 {
		return pairs[i].Value
	}
	return ""
}
