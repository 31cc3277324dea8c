package warehouse

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"
	icebergglue "github.com/apache/iceberg-go/catalog/glue"
	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/glue"
	"github.com/aws/aws-sdk-go-v2/service/glue/types"
	"github.com/aws/smithy-go/middleware"

	"github.com/waltrail/waltrail/internal/connect/awsconfig"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/tables/viewsql"
)

// Glue also keeps what is not an Iceberg table: views, and the batches.
type Glue struct {
	remoteCatalog
	client *glue.Client
}

func openGlue(ctx context.Context, f files, namespace string) (*Glue, error) {
	config, err := awsconfig.Load(ctx)
	if err != nil {
		return nil, err
	}
	config.APIOptions = append(config.APIOptions, afterEachCall("explain", explainGlue))
	client := glue.NewFromConfig(config)
	config.APIOptions = append(slices.Clone(config.APIOptions), afterEachCall("hide properties", hideProperties))
	server, err := icebergglue.NewCatalog(icebergglue.WithAwsConfig(config))
	return &Glue{remoteCatalog{f, server, namespace}, client}, err
}

// afterEachCall also reaches the calls that the library makes.
func afterEachCall(id string, amend func(output any, err error) error) func(*middleware.Stack) error {
	return func(stack *middleware.Stack) error {
		return stack.Initialize.Add(middleware.InitializeMiddlewareFunc(
			id,
			func(ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler) (middleware.InitializeOutput, middleware.Metadata, error) {
				out, metadata, err := next.HandleInitialize(ctx, in)
				return out, metadata, amend(out.Result, err)
			},
		), middleware.Before)
	}
}

func explainGlue(_ any, err error) error {
	switch code := awsconfig.ErrorCode(err); {
	case err == nil, errors.Is(err, context.Canceled):
		return err
	case code == "AccessDeniedException":
		return problem.Temporary(
			"allow this action on the catalog, the database and its tables: in IAM, and in Lake Formation if that governs them",
			err,
		)
	case code == "ConcurrentModificationException", code == "AlreadyExistsException", code == "EntityNotFoundException":
		return problem.Temporary("another writer may have changed the catalog: load again", err)
	}
	return problem.Temporary("check the network, AWS_REGION and the AWS credentials", err)
}

// hideProperties keeps a removed property, such as StaleProperty, from staying in Glue:
// the library's commit lays the table's properties over the parameters that it has read.
func hideProperties(output any, err error) error {
	if found, ok := output.(*glue.GetTableOutput); ok && err == nil && found.Table != nil {
		maps.DeleteFunc(found.Table.Parameters, func(key, _ string) bool { return strings.HasPrefix(key, "waltrail.") })
	}
	return err
}

// An entry of ours names its archive, and has a hash of its definition.
const (
	ownerParameter      = "waltrail.location"
	definitionParameter = "waltrail.definition"
)

// get returns nil if there is no such entry.
func (g *Glue) get(ctx context.Context, name Name) (*types.Table, error) {
	id := g.identifier(name)
	found, err := g.client.GetTable(ctx, &glue.GetTableInput{DatabaseName: &id[0], Name: &id[1]})
	if errors.As(err, new(*types.EntityNotFoundException)) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return found.Table, nil
}

func (g *Glue) owns(entry *types.Table) bool { return entry.Parameters[ownerParameter] == g.Path("") }

func (g *Glue) taken(name Name) error {
	return problem.Newf(
		"give this archive a --namespace of its own, or drop that table",
		"Glue has a %s that this archive did not make",
		strings.Join(g.identifier(name), "."),
	)
}

// load finds no table where the name is that of one of our views.
func (g *Glue) load(ctx context.Context, name Name) (*version, error) {
	v, err := g.remoteCatalog.load(ctx, name)
	if err != nil && !errors.Is(err, errLost) {
		if entry, _ := g.get(ctx, name); entry != nil && g.owns(entry) {
			return nil, nil
		} else if entry != nil && !strings.EqualFold(entry.Parameters["table_type"], "iceberg") {
			return nil, g.taken(name)
		}
	}
	return v, err
}

// create replaces such a view.
func (g *Glue) create(
	ctx context.Context,
	name Name,
	schema *iceberg.Schema,
	location string,
	properties iceberg.Properties,
) (*version, error) {
	if err := g.DropView(ctx, name); err != nil {
		return nil, err
	}
	return g.remoteCatalog.create(ctx, name, schema, location, properties)
}

// put creates or updates an entry, unless it is as wanted already.
func (g *Glue) put(ctx context.Context, name Name, input *types.TableInput) error {
	id := g.identifier(name)
	definition, err := json.Marshal(input)
	if err != nil {
		return err
	}
	input.Name = &id[1]
	maps.Copy(
		input.Parameters,
		map[string]string{ownerParameter: g.Path(""), definitionParameter: store.Hash(definition)},
	)
	switch existing, err := g.get(ctx, name); {
	case err != nil:
		return err
	case existing == nil:
		if err := g.makeNamespace(ctx, name); err != nil {
			return err
		}
		_, err = g.client.CreateTable(ctx, &glue.CreateTableInput{DatabaseName: &id[0], TableInput: input})
		return err
	case !g.owns(existing):
		return g.taken(name)
	case existing.Parameters[definitionParameter] != input.Parameters[definitionParameter]:
		_, err = g.client.UpdateTable(
			ctx,
			&glue.UpdateTableInput{
				DatabaseName: &id[0],
				TableInput:   input,
				VersionId:    existing.VersionId,
				SkipArchive:  aws.Bool(true),
			},
		)
		return err
	}
	return nil
}

// DropView removes a view of ours, if there is one.
func (g *Glue) DropView(ctx context.Context, name Name) error {
	existing, err := g.get(ctx, name)
	if err == nil && existing != nil && g.owns(existing) {
		_, err = g.client.DeleteTable(
			ctx,
			&glue.DeleteTableInput{DatabaseName: existing.DatabaseName, Name: existing.Name},
		)
	}
	if errors.As(err, new(*types.EntityNotFoundException)) {
		return nil
	}
	return err
}

// PutView registers a view as Athena and Trino store theirs. Its SQL may name the other tables of its schema.
func (g *Glue) PutView(ctx context.Context, name Name, view viewsql.View, comment string) error {
	type column struct {
		Name string `json:"name"`
		Type string `json:"type"`
	}
	stored := struct {
		SQL          string   `json:"originalSql"`
		Catalog      string   `json:"catalog"`
		Schema       string   `json:"schema"`
		Columns      []column `json:"columns"`
		Comment      string   `json:"comment"`
		RunAsInvoker bool     `json:"runAsInvoker"`
	}{SQL: view.SQL, Catalog: "awsdatacatalog", Schema: g.identifier(name)[0], Comment: comment, RunAsInvoker: true}
	descriptor := &types.StorageDescriptor{SerdeInfo: &types.SerDeInfo{}, NumberOfBuckets: -1}
	for _, c := range view.Columns {
		stored.Columns = append(stored.Columns, column{c.Name, viewsql.Trino.TypeName(c.Type)})
		descriptor.Columns = append(
			descriptor.Columns,
			types.Column{Name: &c.Name, Type: aws.String(viewsql.Hive.TypeName(c.Type))},
		)
	}
	text, err := json.Marshal(stored)
	if err != nil {
		return err
	}
	// Trino would take a description for the parameter "comment", by which it knows its views.
	return g.put(ctx, name, &types.TableInput{
		TableType:         aws.String("VIRTUAL_VIEW"),
		StorageDescriptor: descriptor,
		ViewOriginalText: aws.String(
			"/* Presto View: " + base64.StdEncoding.EncodeToString(text) + " */",
		),
		ViewExpandedText: aws.String("/* Presto View */"),
		Parameters:       map[string]string{"presto_view": "true", "comment": "Presto View"},
	})
}

// PutBatches registers the batches from first to last as a table. Partition projection finds those that follow.
func (g *Glue) PutBatches(ctx context.Context, name Name, first, last int64) error {
	const text, number, textMap = "string", "bigint", "map<string,string>"
	var columns []types.Column
	for _, c := range [][2]string{
		{"seq", number}, {"op", text}, {"schema_name", text}, {"table_name", text}, {"table_id", number}, {"schema_id", number}, {"copy_id", number},
		{"lsn", number}, {"tx_id", number}, {"commit_time", "timestamp"}, {"before", textMap}, {"after", textMap}, {"context", textMap}, {"source", textMap},
	} {
		columns = append(columns, types.Column{Name: &c[0], Type: &c[1]})
	}
	// A folder lasts half a day at the default flush interval, so this leaves weeks of room if load stops.
	const spareFolders = 50
	location := g.Path(store.Batches.Folder)
	hive := "org.apache.hadoop.hive.ql.io.parquet."
	return g.put(ctx, name, &types.TableInput{
		TableType: aws.String("EXTERNAL_TABLE"), Description: aws.String("Every change in the batches, as text"),
		PartitionKeys: []types.Column{{Name: aws.String("folder"), Type: aws.String(text)}},
		StorageDescriptor: &types.StorageDescriptor{
			Columns:         columns,
			Location:        &location,
			NumberOfBuckets: -1,
			InputFormat: aws.String(
				hive + "MapredParquetInputFormat",
			),
			OutputFormat: aws.String(hive + "MapredParquetOutputFormat"),
			SerdeInfo:    &types.SerDeInfo{SerializationLibrary: aws.String(hive + "serde.ParquetHiveSerDe")},
		},
		Parameters: map[string]string{
			"EXTERNAL": "TRUE", "classification": "parquet", "storage.location.template": location + "${folder}/",
			"projection.enabled": "true", "projection.folder.type": "integer", "projection.folder.digits": "8",
			"projection.folder.range": fmt.Sprintf("%d,%d", first/store.PerFolder, last/store.PerFolder+spareFolders),
		},
	})
}
