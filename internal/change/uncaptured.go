package change

import "strings"

// Uncaptured is a table that is wanted, and that the source cannot capture.
type Uncaptured struct {
	Name
	// Reason continues a sentence that starts with the table, such as "is system-versioned".
	Reason string `json:"reason"`
}

// String returns the name and the reason.
func (u Uncaptured) String() string { return u.Name.String() + " " + u.Reason }

// ListUncaptured returns the names and reasons of some tables in one line.
func ListUncaptured(tables []Uncaptured) string {
	texts := make([]string, len(tables))
	for i, table := range tables {
		texts[i] = table.String()
	}
	return strings.Join(texts, "; ")
}
