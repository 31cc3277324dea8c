package tableconfig

import (
	"slices"

	"github.com/spf13/pflag"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/config"
)

// insertOnlyKey is the setting that leaves a PostgreSQL table's updates and deletes out of the archive.
const insertOnlyKey = "insert-only"

// addInsertOnly defines the flag that sets e.InsertOnly, if the entry has that key.
func (e *Entry) addInsertOnly(flags *pflag.FlagSet) {
	for key := range config.Pairs(e.node) {
		if config.Canonical(key.Value) == insertOnlyKey && e.InsertOnly == nil {
			e.InsertOnly = flags.Bool(insertOnlyKey, false, "")
		}
	}
}

// HasInsertOnly reports whether any entry asks for only the inserts of its tables. The settings may be nil.
func (s *Settings) HasInsertOnly() bool {
	asks := func(e Entry) bool { return e.InsertOnly != nil && *e.InsertOnly }
	return s != nil && slices.ContainsFunc(s.Entries, asks)
}

// InsertOnly reports whether the user wants only the inserts of the table with these names.
func (s *Settings) InsertOnly(names ...change.Name) bool {
	chosen := false
	for _, entry := range s.Matching(names...) {
		if entry.InsertOnly != nil {
			chosen = *entry.InsertOnly
		}
	}
	return chosen
}
