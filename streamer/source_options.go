package streamer

import (
	"cmp"
	"context"
	"log/slog"

	"github.com/waltrail/waltrail/internal/codec/mask"
	"github.com/waltrail/waltrail/internal/config/tableconfig"
	"github.com/waltrail/waltrail/internal/filter/tablefilter"
	"github.com/waltrail/waltrail/internal/health/memory"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/streamer/privacy"
)

// Defaults of SourceOptions.
const (
	DefaultCopyWorkers = 2
	DefaultMaxTables   = 20000
)

// SourceOptions are the options that every source takes. Zero values mean the defaults.
type SourceOptions struct {
	URL string
	// RootCA has certificates as PEM. With it, only a TLS connection to a host that they vouch for is accepted.
	RootCA []byte
	// Login, if set, returns the user and password for a host:port and the user in URL.
	// It is called again after the server has refused them.
	Login func(ctx context.Context, address, user string) (name, password string, err error)
	// Include and Exclude are table patterns.
	Include, Exclude []string
	// Tables has the rules for personal data, and Keys the keys that masks use.
	Tables *tableconfig.Settings
	Keys   *mask.Keyring
	// CopyWorkers is how many ranges of rows are read at once.
	CopyWorkers int
	// CopyRate limits copies to so many bytes a second.
	CopyRate int64
	// StopAtGap makes lost changes an error, instead of a recorded gap and new copies.
	StopAtGap bool
	// MaxValueSize is in bytes of text, and MaxTables counts partitions too.
	MaxValueSize int64
	MaxTables    int
	// CopyProgress is told how many of the bytes being copied are done.
	// Calls never overlap, and the last has done == total.
	CopyProgress func(done, total int64)
	Logger       *slog.Logger
}

// WithDefaults fills in the zero values.
func (o SourceOptions) WithDefaults() SourceOptions {
	o.CopyWorkers = cmp.Or(o.CopyWorkers, DefaultCopyWorkers)
	o.Logger = cmp.Or(o.Logger, slog.Default())
	o.MaxValueSize = cmp.Or(o.MaxValueSize, DefaultMaxValueSize(memory.Budget()))
	o.MaxTables = cmp.Or(o.MaxTables, DefaultMaxTables)
	o.Tables = cmp.Or(o.Tables, &tableconfig.Settings{})
	o.Keys = cmp.Or(o.Keys, &mask.Keyring{})
	return o
}

// NewSelection returns the choice of tables that the patterns make, before an archive adds what it remembers.
func (o SourceOptions) NewSelection() (*privacy.Selection, error) {
	given, err := tablefilter.New(o.Include, o.Exclude)
	return privacy.NewSelection(given, o.Logger), err
}

// ReadSelection returns the choice of tables that an archive remembers. It stores nothing.
func ReadSelection(ctx context.Context, archive store.Store) (*privacy.Selection, error) {
	selection := privacy.NewSelection(tablefilter.Filter{}, slog.Default())
	head, err := readHead(ctx, archive, 0)
	if err != nil || head == nil {
		return selection, err
	}
	state, err := readState(ctx, archive, head)
	if err != nil {
		return nil, err
	}
	return selection, selection.Load(state.entries, nil)
}
