package change

// Online migration tools give their work tables and columns names by which they can be told from the user's.

import (
	"regexp"
	"strings"
)

// maxMySQLName is the length at which the tools cut a working name.
const maxMySQLName = 64

// workTableName matches the names that gh-ost and pt-online-schema-change make. Its group is the original's name with
// one or more underscores before it.
var workTableName = regexp.MustCompile(`(?s)^(_.+?)(?:_gho|_ghc|_ghk|(?:_\d{14})?_del|_new|_old)$`)

func isCut(name Name) bool {
	return strings.HasPrefix(name.Name, "_") && len([]rune(name.Name)) == maxMySQLName
}

// IsWorkTableName reports whether a MySQL table's name has the form of a working name.
func IsWorkTableName(name Name) bool { return workTableName.MatchString(name.Name) || isCut(name) }

// OriginalsOf returns the names that a working name may have been made from, unless it was cut.
func OriginalsOf(work Name) (originals []Name) {
	match := workTableName.FindStringSubmatch(work.Name)
	if match == nil {
		return nil
	}
	for stem := match[1]; len(stem) > 1 && stem[0] == '_'; stem = stem[1:] {
		originals = append(originals, Name{Schema: work.Schema, Name: stem[1:]})
	}
	return originals
}

// IsWorkTableOf reports whether a working name is made from another name.
func IsWorkTableOf(work, original Name) bool {
	if work.Schema != original.Schema || work == original {
		return false
	}
	// gh-ost cuts the original's name, and pt-online-schema-change the whole.
	for _, stem := range OriginalsOf(work) {
		if stem == original || isCut(work) && strings.HasPrefix(original.Name, stem.Name) {
			return true
		}
	}
	rest := strings.TrimLeft(work.Name, "_")
	whole := strings.TrimLeft(original.Name, "_")
	return isCut(work) && (strings.HasPrefix(whole+"_new", rest) || strings.HasPrefix(whole+"_old", rest))
}

// pgroll alters a column by filling a new one beside it, which then takes its name.
const (
	workColumnPrefix = "_pgroll_"
	newColumnPrefix  = workColumnPrefix + "new_"
)

// IsWorkColumn reports whether a migration tool has added a column for its own use.
func IsWorkColumn(name string) bool { return strings.HasPrefix(name, workColumnPrefix) }

// FinalColumnName returns the name that a work column is to take over, or else the name itself.
func FinalColumnName(name string) string { return strings.TrimPrefix(name, newColumnPrefix) }
