package warehouse

// This file keeps Glue's plain entries, those that are not Iceberg tables: the views, and the table of batches.

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/glue"
	"github.com/aws/aws-sdk-go-v2/service/glue/types"

	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/store"
	"github.com/waltrail/waltrail/tables/viewsql"
)

// Parameters of our plain entries.
const (
	// ownerParameter has the location of the archive that made the entry. No other archive may change it.
	ownerParameter = "waltrail.location"
	// definitionParameter has a hash of the entry, so that an unchanged one is not written again.
	definitionParameter = "waltrail.definition"
)

// entry returns what Glue has under a name, or nil.
func (g *Glue) entry(ctx context.Context, name Name) (*types.Table, error) {
	input := &glue.GetTableInput{DatabaseName: aws.String(g.namespaceOf(name)), Name: aws.String(name.Name)}
	found, err := g.client.GetTable(ctx, input)
	if isEntityNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return found.Table, nil
}

func isEntityNotFound(err error) bool {
	var notFound *types.EntityNotFoundException
	return errors.As(err, &notFound)
}

// owns reports whether an entry is a plain one that this archive made.
func (g *Glue) owns(entry *types.Table) bool { return entry.Parameters[ownerParameter] == g.Path("") }

func (g *Glue) foreignEntryError(name Name) error {
	return problem.Newf("give this archive a --namespace of its own, or drop that table",
		"Glue has a %s.%s that this archive did not make", g.namespaceOf(name), name.Name)
}

// putEntry creates or updates a plain entry, unless it is as wanted already.
func (g *Glue) putEntry(ctx context.Context, name Name, input *types.TableInput) error {
	definition, err := json.Marshal(input)
	if err != nil {
		return err
	}
	input.Name = aws.String(name.Name)
	input.Parameters[ownerParameter] = g.Path("")
	input.Parameters[definitionParameter] = store.Hash(definition)
	database := aws.String(g.namespaceOf(name))

	existing, err := g.entry(ctx, name)
	if err != nil {
		return err
	}
	if existing == nil {
		if err := g.ensureNamespace(ctx, name); err != nil {
			return err
		}
		_, err = g.client.CreateTable(ctx, &glue.CreateTableInput{DatabaseName: database, TableInput: input})
		return err
	}

	if !g.owns(existing) {
		return g.foreignEntryError(name)
	}
	if existing.Parameters[definitionParameter] == input.Parameters[definitionParameter] {
		return nil
	}
	_, err = g.client.UpdateTable(ctx, &glue.UpdateTableInput{
		DatabaseName: database,
		TableInput:   input,
		VersionId:    existing.VersionId,
		SkipArchive:  aws.Bool(true),
	})
	return err
}

// DropView removes the view with a name, if this archive made one.
func (g *Glue) DropView(ctx context.Context, name Name) error {
	existing, err := g.entry(ctx, name)
	if err != nil {
		return err
	}
	if existing == nil || !g.owns(existing) {
		return nil
	}

	_, err = g.client.DeleteTable(ctx, &glue.DeleteTableInput{DatabaseName: existing.DatabaseName, Name: existing.Name})
	if isEntityNotFound(err) {
		return nil
	}
	return err
}

// prestoView is the JSON in which Athena and Trino store a view.
type prestoView struct {
	SQL          string         `json:"originalSql"`
	Catalog      string         `json:"catalog"`
	Schema       string         `json:"schema"`
	Columns      []prestoColumn `json:"columns"`
	Comment      string         `json:"comment"`
	RunAsInvoker bool           `json:"runAsInvoker"`
}

type prestoColumn struct {
	Name string `json:"name"`
	Type string `json:"type"`
}

// PutView registers a view as Athena and Trino store theirs. Its SQL may name the other tables of its schema.
func (g *Glue) PutView(ctx context.Context, name Name, view viewsql.View, comment string) error {
	stored := prestoView{
		SQL:          view.SQL,
		Catalog:      "awsdatacatalog",
		Schema:       g.namespaceOf(name),
		Comment:      comment,
		RunAsInvoker: true,
	}
	descriptor := &types.StorageDescriptor{SerdeInfo: &types.SerDeInfo{}, NumberOfBuckets: -1}
	for _, column := range view.Columns {
		trinoType := viewsql.Trino.TypeName(column.Type)
		stored.Columns = append(stored.Columns, prestoColumn{Name: column.Name, Type: trinoType})
		descriptor.Columns = append(descriptor.Columns, glueColumn(column.Name, viewsql.Hive.TypeName(column.Type)))
	}
	text, err := json.Marshal(stored)
	if err != nil {
		return err
	}

	// The entry gets no Description. Trino would read that as the parameter "comment", by which it knows a view.
	return g.putEntry(ctx, name, &types.TableInput{
		TableType:         aws.String("VIRTUAL_VIEW"),
		StorageDescriptor: descriptor,
		ViewOriginalText:  aws.String("/* Presto View: " + base64.StdEncoding.EncodeToString(text) + " */"),
		ViewExpandedText:  aws.String("/* Presto View */"),
		Parameters:        map[string]string{"presto_view": "true", "comment": "Presto View"},
	})
}

// spareBatchFolders is how many folders after the newest the table of batches covers. A folder lasts half a day at
// the default flush interval, so the table stays complete for weeks if load stops.
const spareBatchFolders = 50

// PutBatches registers the batches from first on as a Hive table, partitioned by folder. With partition projection,
// Athena works out the folders by itself, so the table also has the batches that are written after last.
func (g *Glue) PutBatches(ctx context.Context, name Name, first, last int64) error {
	const javaPackage = "org.apache.hadoop.hive.ql.io.parquet."
	location := g.Path(store.Batches.Folder)
	folders := fmt.Sprintf("%d,%d", first/store.PerFolder, last/store.PerFolder+spareBatchFolders)

	return g.putEntry(ctx, name, &types.TableInput{
		TableType:     aws.String("EXTERNAL_TABLE"),
		Description:   aws.String("Every change in the batches, as text"),
		PartitionKeys: []types.Column{glueColumn("folder", "string")},
		StorageDescriptor: &types.StorageDescriptor{
			Columns:         batchColumns(),
			Location:        aws.String(location),
			NumberOfBuckets: -1,
			InputFormat:     aws.String(javaPackage + "MapredParquetInputFormat"),
			OutputFormat:    aws.String(javaPackage + "MapredParquetOutputFormat"),
			SerdeInfo:       &types.SerDeInfo{SerializationLibrary: aws.String(javaPackage + "serde.ParquetHiveSerDe")},
		},
		Parameters: map[string]string{
			"EXTERNAL":                  "TRUE",
			"classification":            "parquet",
			"storage.location.template": location + "${folder}/",
			"projection.enabled":        "true",
			"projection.folder.type":    "integer",
			"projection.folder.digits":  "8",
			"projection.folder.range":   folders,
		},
	})
}

// batchColumns returns the columns of a batch, with Hive's types.
func batchColumns() []types.Column {
	return []types.Column{
		glueColumn("seq", "bigint"),
		glueColumn("op", "string"),
		glueColumn("schema_name", "string"),
		glueColumn("table_name", "string"),
		glueColumn("table_id", "bigint"),
		glueColumn("schema_id", "bigint"),
		glueColumn("copy_id", "bigint"),
		glueColumn("lsn", "bigint"),
		glueColumn("tx_id", "bigint"),
		glueColumn("commit_time", "timestamp"),
		glueColumn("before", "map<string,string>"),
		glueColumn("after", "map<string,string>"),
		glueColumn("context", "map<string,string>"),
		glueColumn("source", "map<string,string>"),
	}
}

func glueColumn(name, hiveType string) types.Column {
	return types.Column{Name: aws.String(name), Type: aws.String(hiveType)}
}
