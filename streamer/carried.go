package streamer

import (
	"encoding/json"
	"maps"

	"github.com/waltrail/waltrail/streamer/privacy"
)

// maxCarriedBytes bounds what each batch repeats. It is enough for the rules of some hundred tables.
const maxCarriedBytes = 64 << 10

// withRules returns a batch's part of the state with the privacy rules added, unless those are too large. The other
// entries can be worked out again from the source, but a rule may be known nowhere else. With the rules in every batch,
// no loss of an earlier one makes the streamer forget any.
func (s *sourceState) withRules(part map[string]json.RawMessage) map[string]json.RawMessage {
	carried := map[string]json.RawMessage{}
	size := 0
	for key, value := range s.entries {
		if privacy.OwnsStateKey(key) {
			carried[key] = value
			size += len(value)
		}
	}
	if size == 0 || size > maxCarriedBytes {
		return part
	}
	maps.Copy(carried, part)
	return carried
}
