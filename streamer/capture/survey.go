package capture

import (
	"context"

	"github.com/waltrail/waltrail/streamer/privacy"
)

// Survey returns the tables that the table patterns take. It changes nothing.
func (source *Source) Survey(ctx context.Context) ([]*privacy.Facts, error) {
	catalog, err := source.Database.ListTables(ctx)
	if err != nil {
		return nil, err
	}
	return source.newSession().factsOf(catalog), nil
}
