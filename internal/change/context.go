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
	// ContextErrorKey says what was wrong with a context that could not be read.
	// In the Details of a message, it says why the content is missing.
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
	// CascadeKey marks a change that the log lacks, and that was worked out from a foreign key. It names the parent.
	CascadeKey = "cascade"
)

// MaxContext is the size limit of a context, in bytes. It is small because each change of the transaction repeats it.
const MaxContext = 2048

// ParseContext turns a JSON object into pairs, sorted by key. Values other than strings stay JSON, and nulls are left
// out. For any other message it returns one pair under ContextErrorKey, since a bad context must not stop the stream.
func ParseContext(message []byte) []Pair {
	if len(message) > MaxContext {
		return OversizedContext(len(message))
	}
	if !utf8.Valid(message) {
		return contextError("the context is not UTF-8")
	}
	var object map[string]json.RawMessage
	if err := json.Unmarshal(message, &object); err != nil {
		return contextError("the context is not a JSON object")
	}

	var pairs []Pair
	for _, key := range slices.Sorted(maps.Keys(object)) {
		if text := contextText(object[key]); text != nil {
			pairs = append(pairs, Pair{Key: key, Value: *text})
		}
	}
	return pairs
}

// OversizedContext returns what stands in place of a context of so many bytes, which is more than MaxContext.
func OversizedContext(size int) []Pair {
	return contextError(fmt.Sprintf("the context has %d bytes, over the limit of %d", size, MaxContext))
}

func contextError(reason string) []Pair { return []Pair{{Key: ContextErrorKey, Value: reason}} }

// contextText returns the content of a JSON string, nil for null, and compact JSON for any other value.
func contextText(value json.RawMessage) *string {
	var text *string
	if err := json.Unmarshal(value, &text); err == nil {
		return text
	}
	var compact bytes.Buffer
	_ = json.Compact(&compact, value) // it has just been parsed
	return new(compact.String())
}

// Lookup returns the value of a key, or "".
func Lookup(pairs []Pair, key string) string {
	if i := slices.IndexFunc(pairs, func(p Pair) bool { return p.Key == key }); i >= 0 {
		return pairs[i].Value
	}
	return ""
}
