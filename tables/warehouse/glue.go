package warehouse

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	icebergglue "github.com/apache/iceberg-go/catalog/glue"
	"github.com/aws/aws-sdk-go-v2/service/glue"
	"github.com/aws/smithy-go/middleware"

	"github.com/waltrail/waltrail/internal/connect/awsconfig"
	"github.com/waltrail/waltrail/internal/problem"
)

// Glue is the AWS Glue Data Catalog. Beside Iceberg tables it has plain entries: views, and a table of the batches.
type Glue struct {
	remoteCatalog
	// client is for the plain entries, which the library does not handle.
	client *glue.Client
}

func openGlue(ctx context.Context, files archiveFiles, namespace string) (*Glue, error) {
	config, err := awsconfig.Load(ctx)
	if err != nil {
		return nil, err
	}
	config.APIOptions = append(config.APIOptions, afterEachCall("explain", explainGlue))
	client := glue.NewFromConfig(config)

	// Only the library's client hides the properties. Ours needs them to recognise its entries.
	config.APIOptions = append(slices.Clone(config.APIOptions), afterEachCall("hide properties", hideProperties))
	server, err := icebergglue.NewCatalog(icebergglue.WithAwsConfig(config))
	if err != nil {
		return nil, err
	}
	remote := remoteCatalog{archiveFiles: files, server: server, namespace: namespace}
	return &Glue{remoteCatalog: remote, client: client}, nil
}

// callHook may change the output of a call to Glue, and returns the error that the caller gets.
type callHook func(output *middleware.InitializeOutput, err error) error

// afterEachCall returns an SDK option that runs a hook after every call, including those that the library makes.
func afterEachCall(id string, hook callHook) func(*middleware.Stack) error {
	handle := func(
		ctx context.Context,
		input middleware.InitializeInput,
		next middleware.InitializeHandler,
	) (middleware.InitializeOutput, middleware.Metadata, error) {
		output, metadata, err := next.HandleInitialize(ctx, input)
		err = hook(&output, err)
		return output, metadata, err
	}
	return func(stack *middleware.Stack) error {
		return stack.Initialize.Add(middleware.InitializeMiddlewareFunc(id, handle), middleware.Before)
	}
}

// explainGlue adds the next step to an error.
func explainGlue(_ *middleware.InitializeOutput, err error) error {
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	switch awsconfig.ErrorCode(err) {
	case "AccessDeniedException":
		const fix = "allow this action on the catalog, the database and its tables: " +
			"in IAM, and in Lake Formation if that governs them"
		return problem.Temporary(fix, err)
	case "ConcurrentModificationException", "AlreadyExistsException", "EntityNotFoundException":
		return problem.Temporary("another writer may have changed the catalog: load again", err)
	default:
		return problem.Temporary("check the network, AWS_REGION and the AWS credentials", err)
	}
}

// hideProperties deletes waltrail's properties from the Glue parameters that the library reads. Its commit writes
// those parameters back with the table's properties on top, so a removed property, such as StaleProperty, would
// otherwise stay in Glue for good.
func hideProperties(output *middleware.InitializeOutput, err error) error {
	if err != nil {
		return err
	}
	found, isGetTable := output.Result.(*glue.GetTableOutput)
	if isGetTable && found.Table != nil {
		maps.DeleteFunc(found.Table.Parameters, func(key, _ string) bool { return strings.HasPrefix(key, "waltrail.") })
	}
	return nil
}

// load also handles a name that belongs to a plain entry, which the library fails to load. One of ours counts as no
// table, and anyone else's is refused.
func (g *Glue) load(ctx context.Context, name Name) (*metadataFile, error) {
	metadata, err := g.remoteCatalog.load(ctx, name)
	if err == nil || errors.Is(err, errMetadataGone) {
		return metadata, err
	}

	// If this call fails too, the first error is the one to report.
	entry, _ := g.entry(ctx, name)
	switch {
	case entry == nil:
		return nil, err
	case g.owns(entry):
		return nil, nil
	case !strings.EqualFold(entry.Parameters["table_type"], "iceberg"):
		return nil, g.foreignEntryError(name)
	default:
		return nil, err
	}
}

// create first drops our view of the same name, which is there if the table's setting was "view" before.
func (g *Glue) create(ctx context.Context, name Name, definition tableDefinition) (*metadataFile, error) {
	if err := g.DropView(ctx, name); err != nil {
		return nil, err
	}
	return g.remoteCatalog.create(ctx, name, definition)
}
