package audit

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/functions/compact"
	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/gzjson"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/internal/testenv/storetest"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet/batchtest"
	"github.com/waltrail/waltrail/tables/foldtest"
)

const literalsFolder = manifests.HistoryFolder + "literals/"

// addDefaults compacts one manifest for each of so many new columns, which all have a default.
func addDefaults(t *testing.T, archive store.Store, count int, afterEach func()) {
	source := batchtest.New(t, archive)
	users := source.Create(batchtest.Table(usersID, "users", "name"))
	compactor := compact.New(archive, compact.Options{KeepMerged: time.Nanosecond})
	for i := range count {
		fill := fmt.Sprint("SECRET-", i)
		schema := foldtest.WithColumn(users, int32(10+i), fmt.Sprint("c", i), &fill)
		users = source.Alter(schema, change.Marker{What: "add column", DDL: "ALTER TABLE users ADD c text DEFAULT '" + fill + "'"})
		source.Cut()
		_, err := compactor.Run(t.Context())
		require.NoError(t, err)
		afterEach()
	}
}

func TestNoManifestHoldsALiteral(t *testing.T) {
	archive := storetest.NewMemory()
	auditor := New(archive, newOptions(t))
	addDefaults(t, archive, 22, func() {
		_, err := auditor.Run(t.Context())
		require.NoError(t, err)
	})

	for _, key := range archive.Keys(store.Manifests.Folder) {
		file, err := store.Read(t.Context(), archive, key)
		require.NoError(t, err)
		require.NotContains(t, string(file), "SECRET", key)
	}
	var checkpoint map[string]any
	require.NoError(t, gzjson.Decode(readManifest(t, archive, 20).Checkpoint, &checkpoint))
	require.NotContains(t, fmt.Sprint(checkpoint), "SECRET")
	require.Equal(t, "ALTER TABLE users ADD c text DEFAULT ?", readManifest(t, archive, 2).Markers[0].DDL)

	catalog, err := manifests.Open(t.Context(), archive)
	require.NoError(t, err)
	for _, schema := range catalog.TableSchemas {
		for i, column := range schema.Columns[2:] {
			require.Equal(t, fmt.Sprint("SECRET-", i), *column.Fill)
		}
	}
	require.LessOrEqual(t, len(archive.Keys(literalsFolder)), 3, "replaced files are purged")
}

func TestAManifestThatChangesLiteralsGetsNoSeal(t *testing.T) {
	for name, forge := range map[string]func(t *testing.T, archive *storetest.Memory, m *manifests.Manifest){
		"it leaves out a new one": func(_ *testing.T, _ *storetest.Memory, m *manifests.Manifest) { m.Literals = nil },
		"it alters an old one": func(t *testing.T, archive *storetest.Memory, m *manifests.Manifest) {
			catalog, err := manifests.Open(t.Context(), archive)
			require.NoError(t, err)
			catalog.Literals = nil
			catalog.TableSchemas[m.TableSchemas[0].SchemaID-1].Columns[2].Fill = new("forged")
			m.TableSchemas[0] = catalog.TableSchemas[m.TableSchemas[0].SchemaID]
			require.NoError(t, catalog.StoreLiterals(t.Context(), archive, m))
		},
	} {
		t.Run(name, func(t *testing.T) {
			archive := storetest.NewMemory()
			addDefaults(t, archive, 2, func() {})
			m := readManifest(t, archive, 2)
			forge(t, archive, m)
			putManifest(t, archive, m)

			_, err := New(archive, newOptions(t)).Run(t.Context())
			require.ErrorContains(t, err, "manifest 2 gets no seal")
			require.Len(t, sealsIn(archive), 1)
		})
	}
}
