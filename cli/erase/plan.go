// Package erase finds every change to some rows, and has those changes removed from the archive, for the command erase.
//
// Search returns its main type, Plan. Plan.Send stores it as a request, which the compactor carries out, and Finish
// waits until that is done and returns the receipts.
package erase

import (
	"context"
	"fmt"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/internal/store"
)

// Plan says what an erasure removes. It holds no row values.
type Plan struct {
	Tables []Table `json:"tables"`
	// Notes tell the user what the erasure may miss.
	Notes []string `json:"notes"`

	request request.Erase
}

// Table is one table's part of a Plan.
type Table struct {
	ID int64 `json:"table_id"`
	change.Name
	// Rows counts the rows to erase, Live those of them that the source still has, and Changes their changes.
	Rows    int64 `json:"rows"`
	Live    int64 `json:"live"`
	Changes int64 `json:"changes"`
}

// Send stores the request that asks the compactor to carry out the plan.
func (p *Plan) Send(ctx context.Context, archive store.Store) error {
	return p.request.Send(ctx, archive)
}

// note adds a note, unless the plan has it already.
func (p *Plan) note(format string, args ...any) {
	note := fmt.Sprintf(format, args...)
	if !slices.Contains(p.Notes, note) {
		p.Notes = append(p.Notes, note)
	}
}
