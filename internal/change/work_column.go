package change

import "strings"

// pgroll alters a column by filling a new one beside it, which then takes its name.
const (
	workColumnPrefix = "_pgroll_"
	newColumnPrefix  = workColumnPrefix + "new_"
)

// IsWorkColumn reports whether a migration tool has added a column for its own use.
func IsWorkColumn(name string) bool { return strings.HasPrefix(name, workColumnPrefix) }

// FinalColumnName returns the name that a work column is to take over, or else the name itself.
func FinalColumnName(name string) string { return strings.TrimPrefix(name, newColumnPrefix) }
