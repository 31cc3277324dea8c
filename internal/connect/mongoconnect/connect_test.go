package mongoconnect

import (
	"testing"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
)

func TestParseAlwaysReadsFromThePrimary(t *testing.T) {
	client, database, err := Parse(" MongoDB://127.0.0.1/shop?readPreference=secondary\n")
	require.NoError(t, err)
	require.Equal(t, "shop", database)
	require.Equal(t, readpref.PrimaryMode, client.ReadPreference.Mode())
}

func TestParseDoesNotQuoteABadAddress(t *testing.T) {
	for url, want := range map[string]string{
		"mongodb://ann:secret@127.0.0.1":         "names no database",
		"mongodb://ann:secret%zz@127.0.0.1/shop": "not a valid MongoDB connection string",
	} {
		_, _, err := Parse(url)
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "secret")
	}
}
