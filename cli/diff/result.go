package diff

import (
	"maps"
	"slices"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/request"
)

// Result is the outcome of a comparison.
type Result struct {
	// Equal means that every table is equal, and none is uncaptured.
	Equal bool `json:"equal"`
	// Sampled means that only a share of the source's rows was read.
	Sampled bool `json:"sampled"`
	// Tables are in order of name. A partition is a table of its own.
	Tables []Table `json:"tables"`
	// Uncaptured says which tables the streamer should capture and cannot.
	Uncaptured string `json:"uncaptured,omitempty"`
}

// Table is the outcome for one table.
type Table struct {
	change.Name
	// LSN is the position at which the table was compared.
	LSN int64 `json:"lsn"`
	// Rows counts the rows that were read from the source and pass the table's filter.
	Rows int64 `json:"rows"`
	// Missing rows are in the source only, Extra ones in the archive only, and Different ones differ under one key.
	Missing   int64 `json:"missing"`
	Extra     int64 `json:"extra"`
	Different int64 `json:"different"`
	// Keys has the first 1,000 of those rows, if the table has a key.
	Keys []Difference `json:"keys,omitempty"`
	// Problem is what is wrong with the table as a whole.
	Problem    string `json:"problem,omitempty"`
	InsertOnly bool   `json:"insert_only"`

	// repair is the copy that would remove the differences, or nil if none would.
	repair *request.Copy
	// retry means that the table could not be compared, and that a later snapshot may do better.
	retry bool
}

// Difference is one row that is not the same on both sides.
type Difference struct {
	// How is "missing", "extra" or "different".
	How string `json:"how"`
	// Key has the row's key values, by column name.
	Key map[string]string `json:"key"`
}

// Equal reports whether the table was compared and nothing differs.
func (t Table) Equal() bool { return t.Problem == "" && t.differingRows() == 0 }

func (t Table) differingRows() int64 { return t.Missing + t.Extra + t.Different }

// skip records why the table cannot be compared in this snapshot.
func (t *Table) skip(problem string) {
	t.Problem = problem
	t.retry = true
	t.repair = nil
}

// Repairs returns the copies that would remove the differences.
func (r Result) Repairs() []request.Copy {
	var copies []request.Copy
	for _, table := range r.Tables {
		if table.repair != nil && !table.Equal() {
			copies = append(copies, *table.repair)
		}
	}
	return copies
}

func newResult(tables map[change.Name]Table, options Options) Result {
	sorted := slices.SortedFunc(maps.Values(tables), func(a, b Table) int {
		return strings.Compare(a.Name.String(), b.Name.String())
	})
	anyDiffers := slices.ContainsFunc(sorted, func(table Table) bool { return !table.Equal() })
	return Result{Equal: !anyDiffers, Sampled: options.sampled(), Tables: sorted}
}
