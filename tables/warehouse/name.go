package warehouse

import (
	"strings"

	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/tables/warehouse/filename"
)

// Name is a table's in the warehouse. A catalog does not see the tier, which only chooses the folder.
type Name struct {
	Tier, Schema, Name string
}

func (n Name) String() string { return n.Schema + "." + n.Name }

// With returns the name with a suffix.
func (n Name) With(suffix string) Name { return Name{n.Tier, n.Schema, n.Name + suffix} }

// The kinds of table.
const (
	History = "history"
	Current = "current"
)

// NameOf returns where a table's history or current rows are. The history of events is the table schema_changes.
func NameOf(catalog *manifests.Catalog, kind string, id int64) Name {
	if id == parquet.EventsTable {
		return Name{Schema: "public", Name: "schema_changes"}
	}
	table := catalog.Tables[id]
	name := Name{table.Tier, table.Name.Schema, table.Name.Name}
	if kind == History {
		return name.With("_history")
	}
	return name
}

// Folder returns where a table's files are.
func Folder(name Name) string {
	return manifests.WarehouseFolder + store.TierFolder(name.Tier) + name.Schema + "/" + name.Name + "/"
}

// nameAt reverses Folder for any key in one.
func nameAt(key string) (Name, bool) {
	tier := store.TierOf(key)
	parts := strings.Split(strings.TrimPrefix(key, manifests.WarehouseFolder+store.TierFolder(tier)), "/")
	if len(parts) < 3 {
		return Name{}, false
	}
	return Name{tier, parts[0], parts[1]}, true
}

func (t *Table) newKey(subfolder, extension string) string {
	return Folder(t.name) + subfolder + "/" + filename.New(t.id, t.manifest, extension)
}

// NewDataFile returns the key and the path of a new file in the table's folder.
func (t *Table) NewDataFile() (key, path string) {
	key = t.newKey("data", ".parquet")
	return key, t.warehouse.Path(key)
}
