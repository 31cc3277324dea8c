package tableconfig

import (
	"time"

	"github.com/spf13/pflag"

	"github.com/waltrail/waltrail/internal/config"
)

// Warehouse says how a table is loaded into the warehouse.
type Warehouse struct {
	// Current is how the current rows are offered: "table", "view" or "off". Empty means "table".
	Current string
	// Interval is the least time between two loads.
	Interval time.Duration
	// KeepDeleted keeps deleted rows, with the time of their deletion.
	KeepDeleted bool
	// KeepDroppedPartitions keeps the rows of partitions that the source has dropped.
	KeepDroppedPartitions bool
	// SoftDelete names a column that marks a row as deleted while it is neither NULL nor false.
	SoftDelete string
}

// AddDefaults defines flags for the settings that can be given for all tables at once.
func (w *Warehouse) AddDefaults(flags *pflag.FlagSet) {
	current := config.OneOf(&w.Current, "table", "view", "off")
	flags.Var(current, "current", "how the current rows are offered: table (the default), view or off")
	flags.Var((*config.Duration)(&w.Interval), "load-interval", "the least time between two loads of a table")
	flags.BoolVar(&w.KeepDeleted, "keep-deleted", w.KeepDeleted, "keep deleted rows, with the time in _deleted_at")
}

// flags returns a new flag set through which an entry's keys set w.
func (w *Warehouse) flags() *pflag.FlagSet {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	w.AddDefaults(flags)
	flags.StringVar(&w.SoftDelete, "soft-delete", w.SoftDelete, "")
	flags.BoolVar(&w.KeepDroppedPartitions, "keep-dropped-partitions", w.KeepDroppedPartitions, "")
	return flags
}
