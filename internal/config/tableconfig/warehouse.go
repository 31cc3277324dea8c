package tableconfig

import (
	"time"

	"github.com/spf13/pflag"

	"github.com/waltrail/waltrail/internal/config"
)

// Warehouse says how a table is loaded.
type Warehouse struct {
	Current                            string
	Interval                           time.Duration
	KeepDeleted, KeepDroppedPartitions bool
	SoftDelete                         string
}

// AddDefaults defines the flags of the settings that can be given for all tables.
func (w *Warehouse) AddDefaults(flags *pflag.FlagSet) {
	flags.Var(
		config.OneOf(&w.Current, "table", "view", "off"),
		"current",
		"how the current rows are offered: table (the default), view or off",
	)
	flags.Var((*config.Duration)(&w.Interval), "load-interval", "the least time between two loads of a table")
	flags.BoolVar(&w.KeepDeleted, "keep-deleted", w.KeepDeleted, "keep deleted rows, with the time in _deleted_at")
}

func (w *Warehouse) flags() *pflag.FlagSet {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	w.AddDefaults(flags)
	flags.StringVar(&w.SoftDelete, "soft-delete", w.SoftDelete, "")
	flags.BoolVar(&w.KeepDroppedPartitions, "keep-dropped-partitions", w.KeepDroppedPartitions, "")
	return flags
}
