// Package sources lists those other than PostgreSQL, which the smallest image leaves out.
package sources

import (
	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/streamer"
	"github.com/waltrail/waltrail/streamer/kafka"
	"github.com/waltrail/waltrail/streamer/mongodb"
	"github.com/waltrail/waltrail/streamer/mysql"
)

// Others has them by scheme.
var Others = map[string]cli.OpenSource{
	"mysql":   func(options streamer.SourceOptions, _ string) (cli.Source, error) { return mysql.New(options) },
	"mongodb": func(options streamer.SourceOptions, _ string) (cli.Source, error) { return mongodb.New(options) },
	"kafka": func(options streamer.SourceOptions, registry string) (cli.Source, error) {
		return kafka.New(kafka.Options{SourceOptions: options, Registry: registry})
	},
}
