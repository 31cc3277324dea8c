package streamer

// Most of the source's state can be worked out again, but a privacy rule may be known nowhere else. So each batch
// repeats the rules, and what a batch changes in them is also stored apart from it, as a rule copy under its number.

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"maps"

	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/streamer/privacy"
)

// maxCarriedBytes bounds what each batch repeats. It is enough for the rules of some hundred tables.
const maxCarriedBytes = 64 << 10

// withRules returns a batch's part of the state with the privacy rules added, unless those are too large.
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

// ruleCopy has the entries of the privacy rules that one batch has changed or removed.
type ruleCopy struct {
	Format  int                        `json:"format"`
	Entries map[string]json.RawMessage `json:"entries"`
}

// ruleCopy returns the rule copy of the next batch, or nil if that changes no rule.
func (s *sourceState) ruleCopy() []byte {
	entries := map[string]json.RawMessage{}
	for key, value := range s.changed {
		if privacy.OwnsStateKey(key) {
			entries[key] = value
		}
	}
	if len(entries) == 0 {
		return nil
	}
	encoded, _ := json.Marshal(ruleCopy{Format: store.Format, Entries: entries}) // each entry is JSON
	return encoded
}

// putRuleCopy stores the rule copy of a committed batch. One that exists is this one, or that of a lost batch whose
// rules this session has recalled.
func putRuleCopy(ctx context.Context, archive store.Store, batch int64, content []byte) error {
	err := archive.Create(ctx, store.RuleCopies.Key(batch), bytes.NewReader(content), nil)
	if errors.Is(err, store.ErrExists) {
		return nil
	}
	return err
}

// copiedRule is the last value of an entry, and the batch that gave it that.
type copiedRule struct {
	batch int64
	value json.RawMessage
}

// readRuleCopies adds up the rule copies of the batches after one. It leaves out the entries that were removed.
func readRuleCopies(ctx context.Context, archive store.Store, after int64) (map[string]copiedRule, error) {
	rules := map[string]copiedRule{}
	for lastKey := store.RuleCopies.Key(after); ; {
		page, err := archive.List(ctx, store.RuleCopies.Folder, lastKey)
		if err != nil {
			return nil, err
		}
		for _, object := range page {
			lastKey = object.Key
			if err := addRuleCopy(ctx, archive, object.Key, rules); err != nil {
				return nil, err
			}
		}
		if len(page) < store.PageSize {
			return rules, nil
		}
	}
}

func addRuleCopy(ctx context.Context, archive store.Store, key string, rules map[string]copiedRule) error {
	batch, isCopy := store.RuleCopies.Number(key)
	if !isCopy {
		return nil
	}
	content, err := store.Read(ctx, archive, key)
	if err != nil {
		return err
	}
	var stored ruleCopy
	if err := json.Unmarshal(content, &stored); err != nil {
		return store.Damaged(key, err)
	}
	if err := store.CheckFormat(stored.Format); err != nil {
		return store.Damaged(key, err)
	}

	for name, value := range stored.Entries {
		rules[name] = copiedRule{batch: batch, value: value}
		if bytes.Equal(value, removed) {
			delete(rules, name)
		}
	}
	return nil
}

// recallLost restores the rules that lost batches had changed, and any others that the state lacks.
func (s *sourceState) recallLost(ctx context.Context, archive store.Store, isLost func(batch int64) bool) error {
	rules, err := readRuleCopies(ctx, archive, 0)
	for key, rule := range rules {
		if isLost(rule.batch) || s.entries[key] == nil {
			s.set(key, rule.value)
		}
	}
	return err
}

// recallUnnoticed restores the rules of any batches after head, which have gone without leaving another trace.
func (s *sourceState) recallUnnoticed(ctx context.Context, archive store.Store, head int64) error {
	rules, err := readRuleCopies(ctx, archive, head)
	for key, rule := range rules {
		s.set(key, rule.value)
	}
	return err
}
