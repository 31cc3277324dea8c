package streamer

import (
	"cmp"
	"context"
	"log/slog"

	"github.com/waltrail/waltrail/internal/codec/mask"
	"github.com/waltrail/waltrail/internal/config/tableconfig"
)

// Defaults of SourceOptions.
const (
	DefaultCopyWorkers  = 2
	DefaultMaxValueSize = 256 << 20
	DefaultMaxTables    = 20000
)

// SourceOptions are those that every source takes. Zero values mean the defaults.
type SourceOptions struct {
	URL string
	// RootCA has certificates as PEM. With it, only a TLS connection to a host that they vouch for is accepted.
	RootCA []byte
	// Login, if set, gives the user and password, given a host:port and the user in URL. It is asked again after a refusal.
	Login func(ctx context.Context, address, user string) (name, password string, err error)
	// Include and Exclude are table patterns.
	Include, Exclude []string
	// Tables has the rules for personal data, and Keys what they mask with.
	Tables      *tableconfig.Settings
	Keys        *mask.Keyring
	CopyWorkers int
	// CopyRate limits copies to so many bytes a second.
	CopyRate int64
	// StopAtGap makes lost changes an error, instead of a recorded gap and new copies.
	StopAtGap bool
	// MaxValueSize is in bytes of text, and MaxTables counts partitions too.
	MaxValueSize int64
	MaxTables    int
	// CopyProgress is told how many of the bytes being copied are done. Calls never overlap, and the last has done == total.
	CopyProgress func(done, total int64)
	Logger       *slog.Logger
}

// WithDefaults fills in the zero values.
func (o SourceOptions) WithDefaults() SourceOptions {
	o.CopyWorkers = cmp.Or(o.CopyWorkers, DefaultCopyWorkers)
	o.Logger = cmp.Or(o.Logger, slog.Default())
	o.MaxValueSize = cmp.Or(o.MaxValueSize, DefaultMaxValueSize)
	o.MaxTables = cmp.Or(o.MaxTables, DefaultMaxTables)
	o.Tables = cmp.Or(o.Tables, &tableconfig.Settings{})
	o.Keys = cmp.Or(o.Keys, &mask.Keyring{})
	return o
}
