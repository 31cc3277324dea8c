package query

import (
	"context"
	"fmt"

	"github.com/waltrail/waltrail/internal/store"
)

func defineViews(_ context.Context, archive store.Store, _ string, _ Options) (string, error) {
	return fmt.Sprintf("CREATE VIEW changes AS SELECT * FROM read_parquet(%s, hive_partitioning = false);\n",
		literal(notPattern.Replace(archive.Location("batches"))+"/*/*.parquet")), nil
}
