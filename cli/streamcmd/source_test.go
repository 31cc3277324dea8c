package streamcmd

import (
	"errors"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/streamer"
)

func TestOpenChoosesTheSourceByItsScheme(t *testing.T) {
	errOpened := errors.New("opened")
	others := Openers{"mysql": func(streamer.SourceOptions, string) (Source, error) { return nil, errOpened }}
	open := func(flags SourceFlags, url string) error {
		flags.URL = url
		_, err := flags.open()
		return err
	}

	require.ErrorIs(t, open(SourceFlags{OtherSources: others}, "mariadb://db/shop"), errOpened)
	require.ErrorContains(t, open(SourceFlags{OtherSources: others}, "oracle://db/shop"), `unknown scheme "oracle"`)
	require.ErrorContains(t, open(SourceFlags{}, "mysql://db/shop"), "reads only PostgreSQL")

	withStandby := SourceFlags{OtherSources: others}
	withStandby.Standby = "mysql://replica/shop"
	require.ErrorContains(t, open(withStandby, "mysql://db/shop"), "are for PostgreSQL")
}

func TestStreamFlagsHaveRanges(t *testing.T) {
	for argument, allowed := range map[string]bool{
		"--once":                   true,
		"--flush-interval=1ms":     true,
		"--flush-interval=61m":     false,
		"--batch-size=128MiB":      true,
		"--batch-size=129MiB":      false,
		"--copy-workers=64":        true,
		"--copy-workers=0":         false,
		"--copy-snapshot-age=99ms": false,
	} {
		var flags Flags
		set := pflag.NewFlagSet("", pflag.ContinueOnError)
		flags.Add(set)
		require.NoError(t, set.Parse([]string{argument}))
		require.Equal(t, allowed, flags.check() == nil, argument)
	}
}
