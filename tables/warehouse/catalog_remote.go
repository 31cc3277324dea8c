package warehouse

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/apache/iceberg-go"
	icebergcatalog "github.com/apache/iceberg-go/catalog"
	"github.com/apache/iceberg-go/catalog/rest"
	"github.com/apache/iceberg-go/table"

	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
)

var errLost = errors.New("the table's metadata is gone")

// remoteCatalog is Glue or an Iceberg REST catalog.
type remoteCatalog struct {
	files
	server    icebergcatalog.Catalog
	namespace string
}

func openREST(ctx context.Context, f files, options Options) (catalog, error) {
	server, err := rest.NewCatalog(
		ctx,
		"waltrail",
		strings.TrimSpace(options.Catalog),
		rest.WithOAuthToken(
			options.Token,
		),
		rest.WithCredential(options.Credential),
		rest.WithWarehouseLocation(options.Name),
	)
	if err != nil {
		return nil, problem.Temporary(
			"check --catalog, and --catalog-token or --catalog-credential",
			fmt.Errorf("open the catalog: %w", err),
		)
	}
	return remoteCatalog{f, server, options.Namespace}, nil
}

// explainREST leaves the errors of Glue and of the store alone, which have their next step already.
func explainREST(err error) error {
	if errors.Is(err, rest.ErrRESTError) && !errors.Is(err, rest.ErrCommitFailed) {
		return problem.Temporary(
			"check that the catalog is up, lets these credentials manage tables in the namespace, and accepts locations in the archive",
			err,
		)
	}
	return err
}

func (c remoteCatalog) identifier(name Name) table.Identifier {
	if name.Schema == "public" {
		return table.Identifier{c.namespace, name.Name}
	}
	return table.Identifier{c.namespace + "_" + name.Schema, name.Name}
}

func (c remoteCatalog) load(ctx context.Context, name Name) (*version, error) {
	loaded, err := c.server.LoadTable(c.attach(ctx), c.identifier(name))
	switch {
	case errors.Is(err, icebergcatalog.ErrNoSuchTable), errors.Is(err, icebergcatalog.ErrNoSuchNamespace):
		return nil, nil
	case errors.Is(err, store.ErrNotFound):
		return nil, errLost
	case err != nil:
		return nil, explainREST(err)
	}
	// A table that is not ours must never be replaced.
	if _, err := c.key(loaded.Location()); err != nil {
		return nil, err
	}
	return &version{loaded.Metadata(), loaded.MetadataLocation()}, nil
}

func (c remoteCatalog) makeNamespace(ctx context.Context, name Name) error {
	namespace := c.identifier(name)[:1]
	exists, err := c.server.CheckNamespaceExists(ctx, namespace)
	if err == nil && !exists {
		err = c.server.CreateNamespace(ctx, namespace, iceberg.Properties{})
	}
	if errors.Is(err, icebergcatalog.ErrNamespaceAlreadyExists) {
		return nil
	}
	return explainREST(err)
}

func (c remoteCatalog) create(
	ctx context.Context,
	name Name,
	schema *iceberg.Schema,
	location string,
	properties iceberg.Properties,
) (*version, error) {
	if err := c.makeNamespace(ctx, name); err != nil {
		return nil, err
	}
	created, err := c.server.CreateTable(
		c.attach(ctx),
		c.identifier(name),
		schema,
		icebergcatalog.WithLocation(location),
		icebergcatalog.WithProperties(properties),
	)
	if err != nil {
		return nil, explainREST(err)
	}
	return &version{created.Metadata(), created.MetadataLocation()}, nil
}

func (c remoteCatalog) commit(
	ctx context.Context,
	name Name,
	_ *version,
	requirements []table.Requirement,
	updates []table.Update,
) (*version, error) {
	metadata, path, err := c.server.CommitTable(c.attach(ctx), c.identifier(name), requirements, updates)
	return &version{metadata, path}, explainREST(err)
}

func (c remoteCatalog) drop(ctx context.Context, name Name) error {
	if err := c.server.DropTable(c.attach(ctx), c.identifier(name)); !errors.Is(err, icebergcatalog.ErrNoSuchTable) {
		return explainREST(err)
	}
	return nil
}
