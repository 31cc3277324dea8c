package cli

import (
	"strings"
)

// Scheme returns the kind of database that a URL names, in lower case and with one spelling for each kind.
// It returns "" for PostgreSQL, whether that is given as a URL or as a keyword string.
func Scheme(url string) string {
	scheme, _, isURL := strings.Cut(strings.ToLower(strings.TrimSpace(url)), "://")
	// A keyword string can have "://" inside a value, such as its password.
	if !isURL || strings.ContainsAny(scheme, "= ") {
		return ""
	}
	switch scheme {
	case "postgres", "postgresql":
		return ""
	case "mariadb":
		return "mysql"
	case "mongodb+srv":
		return "mongodb"
	}
	return scheme
}
