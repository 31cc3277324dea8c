package query

import (
	"context"

	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/tables/state"
)

// defineOnly adds the view "only <table>" for a parent under INHERITS, which has its rows without those of its heirs.
func (b *viewBuilder) defineOnly(ctx context.Context, table *manifests.Table, planned state.Table) error {
	if !b.needs("only") || len(planned.Heirs) == 0 && !planned.HeirsInDoubt {
		return nil
	}
	only := *table
	only.Name.Name = "only " + table.Name.Name
	planned.Heirs = nil
	planned.HeirsInDoubt = false
	return b.defineCurrent(ctx, &only, planned)
}
