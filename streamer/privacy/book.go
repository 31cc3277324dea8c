package privacy

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mask"
	"github.com/waltrail/waltrail/internal/config/tableconfig"
)

// existing is the rule of a column that was there when new ones began to be withheld.
const existing change.Mask = "existing"

var byStrength = []change.Mask{
	"",
	existing,
	tableconfig.Keep,
	change.Encrypt,
	change.Hash,
	change.Redact,
	change.Withhold,
	change.Drop,
}

func strongest(rules ...change.Mask) change.Mask {
	return slices.MaxFunc(
		rules,
		func(a, b change.Mask) int { return slices.Index(byStrength, a) - slices.Index(byStrength, b) },
	)
}

func hides(rule change.Mask) bool { return strongest(rule, tableconfig.Keep) != tableconfig.Keep }

// tableRules are those that a table has been given. They outlast renames and the settings, so that neither can uncover a column.
type tableRules struct {
	// Columns is by Column.Num. Names has every name that a hidden column has had, in lowercase.
	Columns    map[int32]change.Mask  `json:"columns,omitempty"`
	Names      map[string]change.Mask `json:"names,omitempty"`
	NewColumns change.Mask            `json:"new_columns,omitempty"`
	// Rows is empty, and not nil, if the filter was lifted.
	Rows []rowCondition `json:"rows,omitzero"`
	Tier string         `json:"tier,omitempty"`
}

type rowCondition struct {
	// Num is 0 while the table has no such column.
	Num    int32    `json:"num"`
	Name   string   `json:"name"`
	Values []string `json:"values"`
}

func (r *tableRules) hidesValues() bool {
	return r != nil && (len(r.Names)+len(r.Rows) > 0 || r.NewColumns == change.Withhold)
}

func (r *tableRules) set(num int32, name string, rule change.Mask) {
	if r.Columns == nil {
		r.Columns = map[int32]change.Mask{}
	}
	if r.Names == nil {
		r.Names = map[string]change.Mask{}
	}
	if num < GuessedIDs {
		r.Columns[num] = rule
	}
	name = strings.ToLower(name)
	if hides(rule) {
		r.Names[name] = strongest(r.Names[name], rule)
	}
}

// rulesKey has the archive's own part of the state, and rulesKey/ID each table's.
const rulesKey = "rules"

// Book joins the settings with the rules that the archive remembers.
type Book struct {
	// Lines are the settings that have been applied, and Locks the keys in use.
	Lines []string                  `json:"lines,omitempty"`
	Locks map[change.Mask]mask.Lock `json:"locks,omitempty"`
	// Former has, by a table's name, the Names of those that have had it.
	Former map[string]map[string]change.Mask `json:"former,omitempty"`

	settings *tableconfig.Settings
	keys     *mask.Keyring
	tables   map[uint32]*tableRules
	// store is told each entry of the state that may have changed.
	store func(key string, value json.RawMessage)
}

// NewBook returns a book that remembers nothing yet.
func NewBook(settings *tableconfig.Settings, keys *mask.Keyring) *Book {
	return &Book{
		Locks:    map[change.Mask]mask.Lock{},
		settings: settings,
		keys:     keys,
		tables:   map[uint32]*tableRules{},
		store:    func(string, json.RawMessage) {},
	}
}

// Load reads what a source's state remembers, and has store keep it from now on.
func (b *Book) Load(state map[string]json.RawMessage, store func(key string, value json.RawMessage)) error {
	b.store = store
	for key, value := range state {
		if !Owns(key) {
			continue
		}
		if err := b.read(key, value); err != nil {
			return fmt.Errorf("read the stored %s: %w", key, err)
		}
	}
	return nil
}

// Owns reports whether a key of the state is the book's.
func Owns(key string) bool { return strings.HasPrefix(key, rulesKey) }

func (b *Book) read(key string, value json.RawMessage) error {
	if key == rulesKey {
		return json.Unmarshal(value, b)
	}
	id, err := strconv.ParseUint(strings.TrimPrefix(key, rulesKey+"/"), 10, 32)
	if err != nil {
		return err
	}
	return json.Unmarshal(value, b.of(uint32(id)))
}

func (b *Book) of(id uint32) *tableRules {
	if b.tables[id] == nil {
		b.tables[id] = &tableRules{}
	}
	return b.tables[id]
}

// ofBoth returns a table's own rules, and those that it shares with its root. A partition keeps its own for when it is detached.
func (b *Book) ofBoth(facts *Facts) (own, shared *tableRules) {
	return b.of(facts.ID), b.of(cmp.Or(facts.RootID, facts.ID))
}

func (b *Book) put(key string, value json.RawMessage) {
	if string(value) == "{}" {
		value = nil
	}
	b.store(key, value)
}

func (b *Book) save(ids ...uint32) {
	for _, id := range ids {
		value, _ := json.Marshal(cmp.Or(b.tables[id], &tableRules{})) // rules hold nothing that JSON cannot
		b.put(fmt.Sprintf("%s/%d", rulesKey, id), value)
	}
}

func (b *Book) saveOwn() {
	value, _ := json.Marshal(b) // as in save
	b.put(rulesKey, value)
}

// Forget drops a table's rules.
func (b *Book) Forget(id uint32) {
	delete(b.tables, id)
	b.save(id)
}

// InUse reports whether there are any rules.
func (b *Book) InUse() bool {
	return len(b.settings.Entries)+len(b.tables)+len(b.Lines)+len(b.Former) > 0
}

// HidesValues reports whether any table may have values that must not be archived.
func (b *Book) HidesValues() bool {
	for _, rules := range b.tables {
		if rules.hidesValues() {
			return true
		}
	}
	return slices.ContainsFunc(b.settings.Entries, func(e tableconfig.Entry) bool {
		return len(e.Columns)+len(e.Rows) > 0 || e.NewColumns == change.Withhold
	})
}

// Unlock opens the key of each mask that is in use. An archive has one key for each, for ever, or its values would not join.
func (b *Book) Unlock(ctx context.Context) (err error) {
	used := map[change.Mask]bool{}
	for _, entry := range b.settings.Entries {
		for _, rule := range entry.Columns {
			used[rule] = true
		}
	}
	for _, rules := range b.tables {
		for _, rule := range slices.AppendSeq(slices.Collect(maps.Values(rules.Names)), maps.Values(rules.Columns)) {
			used[rule] = true
		}
	}
	for _, names := range b.Former {
		for _, rule := range names {
			used[rule] = true
		}
	}
	for _, m := range []change.Mask{change.Hash, change.Encrypt} {
		if !used[m] {
			continue
		}
		lock, known := b.Locks[m]
		if !known {
			if lock, err = b.keys.NewLock(ctx, m); err != nil {
				return err
			}
		}
		if err := b.keys.Unlock(ctx, m, lock); err != nil {
			return err
		}
		b.Locks[m] = lock
	}
	b.saveOwn()
	return nil
}

// Mention matches a name as a word of its own.
func Mention(name string) *regexp.Regexp {
	return regexp.MustCompile(`(?i)(^|[^\pL\pN_])` + regexp.QuoteMeta(name) + `($|[^\pL\pN_])`)
}
