package warehouse

import (
	"context"
	"errors"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
)

// errMetadataGone means that the catalog has the table, but the metadata file that it points to has been deleted.
var errMetadataGone = errors.New("the table's metadata is gone")

// icebergCatalog finds a table's current metadata, and replaces it atomically.
type icebergCatalog interface {
	// load returns nil if there is no such table. It may fail with errMetadataGone.
	load(ctx context.Context, name Name) (*metadataFile, error)
	// create makes a table. The catalog may renumber the schema's fields.
	create(ctx context.Context, name Name, definition tableDefinition) (*metadataFile, error)
	// commit applies a change, or fails if another writer's commit conflicts with it.
	commit(ctx context.Context, name Name, change metadataChange) (*metadataFile, error)
	// drop removes a table, if it exists, and leaves its data files and Iceberg manifests.
	drop(ctx context.Context, name Name) error
}

// metadataFile is one version of a table's metadata, and the path at which it is stored.
type metadataFile struct {
	table.Metadata
	path string
}

// tableDefinition is what a new table starts with.
type tableDefinition struct {
	schema     *iceberg.Schema
	location   string
	properties iceberg.Properties
}

// metadataChange is one commit to a table.
type metadataChange struct {
	// base is the version that the updates were worked out from, and requirements say what must be unchanged since.
	base         *metadataFile
	requirements []table.Requirement
	updates      []table.Update
}
