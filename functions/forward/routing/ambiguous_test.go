package routing

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/parquet/batchtest"
)

func TestAnAmbiguousNameIsRefusedEvenIfALaterSchemaHasIt(t *testing.T) {
	table := batchtest.Table(1, "t", "Code", "CODE")
	table.SchemaID = 1
	later := table
	later.SchemaID = 2

	names := tableNames{table: &table, schemas: []*parquet.Binding{{Table: &table}, {Table: &later}}}
	_, err := names.locate("code")
	require.ErrorContains(t, err, "code")
}
