// Package sources lists the sources other than PostgreSQL, in Others. It is a package of its own so that
// cmd/waltrail-streamer, the smallest image, need not link them. cli/commands and cmd/waltrail-streamer-all use it.
package sources

import (
	"context"

	"github.com/waltrail/waltrail/cli/streamcmd"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/streamer"
	"github.com/waltrail/waltrail/streamer/capture"
	"github.com/waltrail/waltrail/streamer/kafka"
	"github.com/waltrail/waltrail/streamer/mongodb"
	"github.com/waltrail/waltrail/streamer/mysql"
	"github.com/waltrail/waltrail/tables/replay"
)

// Others opens each source other than PostgreSQL.
var Others = streamcmd.Openers{
	"mysql": func(options streamer.SourceOptions, _ string) (streamcmd.Source, error) {
		return mysql.New(options, openHistory)
	},
	"mongodb": func(options streamer.SourceOptions, _ string) (streamcmd.Source, error) {
		return mongodb.New(options, openHistory)
	},
	"kafka": func(options streamer.SourceOptions, registry string) (streamcmd.Source, error) {
		return kafka.New(kafka.Options{SourceOptions: options, Registry: registry})
	},
}

func openHistory(ctx context.Context, archive store.Store) (capture.History, error) {
	return replay.Open(ctx, archive)
}
