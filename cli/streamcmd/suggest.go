package streamcmd

import (
	"context"

	"github.com/waltrail/waltrail/cli"
	"github.com/waltrail/waltrail/streamer/privacy"
)

// surveyor is a source that has a catalog of its tables.
type surveyor interface {
	Survey(ctx context.Context) ([]*privacy.Facts, error)
}

type suggestion struct {
	Config string `json:"config"`
}

func (s suggestion) String() string { return s.Config }

// suggestConfig prints the configuration that a source's tables seem to need.
func suggestConfig(ctx context.Context, a *cli.App, source Source) error {
	catalog, hasCatalog := source.(surveyor)
	if !hasCatalog {
		return cli.Usagef("give --source the database that feeds them", "topics have no catalog to suggest rules from")
	}
	tables, err := catalog.Survey(ctx)
	if err != nil {
		return err
	}
	config, err := privacy.Suggest(tables)
	if err != nil {
		return err
	}
	return cli.PrintResult(a, suggestion{Config: config})
}
