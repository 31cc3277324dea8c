// Package warehouse keeps Iceberg tables under an archive's warehouse folder, in a catalog or in none.
package warehouse

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/manifests"
	"github.com/waltrail/waltrail/tables/history"
)

// Options choose the catalog.
type Options struct {
	// Catalog is "" or "none", "glue", or the URL of an Iceberg REST catalog.
	Catalog string
	// Namespace has the tables of the schema public. Those of schema s are in <Namespace>_s.
	Namespace string
	// Token, or else Credential (client_id:secret), signs in to a REST catalog. Name is its name for the warehouse.
	Token, Credential, Name string
}

// catalog finds a table's metadata, and swaps it atomically.
type catalog interface {
	// load returns nil if there is no such table, or errLost if its metadata is gone.
	load(ctx context.Context, name Name) (*version, error)
	// create makes a table. The catalog may renumber the fields.
	create(
		ctx context.Context,
		name Name,
		schema *iceberg.Schema,
		location string,
		properties iceberg.Properties,
	) (*version, error)
	commit(
		ctx context.Context,
		name Name,
		base *version,
		requirements []table.Requirement,
		updates []table.Update,
	) (*version, error)
	drop(ctx context.Context, name Name) error
}

// version is a table's metadata, and where that is stored.
type version struct {
	table.Metadata
	path string
}

// Warehouse is the tables of one archive.
type Warehouse struct {
	files
	catalog catalog
	// claim names the catalog.
	claim string
	// Glue is nil under any other catalog.
	Glue *Glue
}

func (o Options) kind() string {
	kind := strings.ToLower(strings.TrimSpace(o.Catalog))
	if strings.HasPrefix(kind, "http://") || strings.HasPrefix(kind, "https://") {
		return "rest"
	}
	return cmp.Or(kind, "none")
}

// Check refuses options that cannot work with an archive.
func (o Options) Check(archive store.Store) error {
	_, onS3 := archive.Bucket()
	switch kind := o.kind(); {
	case kind == "glue" && !onS3:
		return problem.Newf(
			"keep the archive at s3://bucket/prefix, or leave --catalog out",
			"Glue cannot read a directory",
		)
	case kind != "glue" && kind != "none" && !strings.Contains(o.Catalog, "://") || kind != "rest" && strings.Contains(o.Catalog, "://"):
		return problem.Newf(
			"give none, glue, or the https:// URL of an Iceberg REST catalog",
			"%.20q is not a catalog",
			o.Catalog,
		)
	}
	return nil
}

// Open connects to the catalog. The namespace defaults to the name of the source's database.
func Open(ctx context.Context, archive store.Store, database string, options Options) (_ *Warehouse, err error) {
	if err := options.Check(archive); err != nil {
		return nil, err
	}
	w := &Warehouse{files: files{archive}}
	options.Namespace = history.SafeName(cmp.Or(options.Namespace, database))
	switch options.kind() {
	case "glue":
		w.Glue, err = openGlue(ctx, w.files, options.Namespace)
		w.catalog = w.Glue
	case "rest":
		w.catalog, err = openREST(ctx, w.files, options)
	default:
		w.catalog = fileCatalog{w.files}
	}
	if err != nil {
		return nil, err
	}
	w.claim = "--catalog " + options.kind()
	if options.kind() != "none" {
		w.claim += " --namespace " + options.Namespace
	}
	return w, nil
}

const claimKey = manifests.WarehouseFolder + ".catalog"

// Exists reports whether an archive has ever been loaded.
func Exists(ctx context.Context, archive store.Store) (bool, error) {
	page, err := archive.List(ctx, manifests.WarehouseFolder, "")
	return len(page) > 0, err
}

// Claim refuses a warehouse that is loaded into another catalog: each would take the other's files for leftovers.
func (w *Warehouse) Claim(ctx context.Context) error {
	wanted := fmt.Sprintf("format %d, %s\n", store.Format, w.claim)
	stored, err := store.Read(ctx, w.archive, claimKey)
	if errors.Is(err, store.ErrNotFound) {
		return store.Commit(ctx, w.archive, claimKey, strings.NewReader(wanted), nil)
	}
	if err == nil && string(stored) != wanted {
		return problem.Newf(
			"give the same flags, or delete warehouse/ to load it anew",
			"the warehouse was loaded with %.100q, not with %q",
			strings.TrimSpace(string(stored)),
			w.claim,
		)
	}
	return err
}
