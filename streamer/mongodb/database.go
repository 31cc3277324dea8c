package mongodb

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mongodoc"
	"github.com/waltrail/waltrail/internal/connect/mongoconnect"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/streamer"
	"github.com/waltrail/waltrail/streamer/capture"
)

// The server's codes.
const (
	unauthorized    = 13
	queryKilled     = 175
	snapshotTooOld  = 239
	snapshotMissing = 246
	streamFatal     = 280
	historyLost     = 286
	otherCollection = 361
)

const imagesFix = `run db.runCommand({collMod: NAME, changeStreamPreAndPostImages: {enabled: true}})`

// database implements capture.Database.
type database struct{ *Source }

// An LSN is a cluster time, whose counter stays far below 31 bits.
func lsnOf(t bson.Timestamp) int64 { return int64(t.T)<<31 | int64(t.I) }

func timeOf(lsn int64) bson.Timestamp {
	return bson.Timestamp{T: uint32(lsn >> 31), I: uint32(lsn & math.MaxInt32)}
}

func explain(err error) error {
	switch {
	case mongoconnect.HasCode(err, unauthorized):
		// The server's message quotes the command.
		return problem.Temporary("give it the role `read` there", errors.New("the user may not read the database"))
	case mongoconnect.HasCode(err, queryKilled, snapshotTooOld, snapshotMissing, otherCollection):
		return streamer.ErrOutdated
	}
	return err
}

// Horizon is exact, since every read is of what a majority has.
func (d database) Horizon(ctx context.Context) (capture.Horizon, error) {
	hello, err := d.database.RunCommand(ctx, bson.D{{Key: "hello", Value: 1}}).Raw()
	if err != nil {
		return capture.Horizon{}, err
	}
	if _, found := hello.Lookup("setName").StringValueOK(); !found {
		return capture.Horizon{}, problem.Newf(
			"start it with --replSet; of a sharded cluster, nothing can be archived",
			"the server is not a replica set",
		)
	}
	t, i, _ := hello.Lookup("lastWrite", "majorityOpTime", "ts").TimestampOK()
	if t == 0 {
		return capture.Horizon{}, problem.Temporary(
			"check its members",
			errors.New("a majority of the replica set has no write yet"),
		)
	}
	lsn := lsnOf(bson.Timestamp{T: t, I: i}) + 1
	for seen := d.seen.Load(); seen < lsn && !d.seen.CompareAndSwap(seen, lsn); {
		seen = d.seen.Load()
	}
	return capture.Horizon{Visible: lsn, End: lsn}, nil
}

// serversOwn also matches the collections that it fills and then renames, whose documents no rule would cover.
var serversOwn = regexp.MustCompile(
	`^(system\.|tmp\.(agg_out|mr)\.|tmp\w{5}\.(renameCollection|convertToCapped|create))`,
)

func (d database) wants(name change.Name) bool {
	return name.Schema == d.name && !serversOwn.MatchString(name.Name) && d.filter.Takes(name)
}

// fields returns those that the rules name.
func (d database) fields(name change.Name) (fields []string) {
	for _, entry := range d.options.Tables.Matching(name) {
		fields = slices.Concat(fields, slices.Sorted(maps.Keys(entry.Columns)), entry.Rows.Columns())
	}
	return fields
}

func (d database) layout(name change.Name, id bson.Binary) capture.Layout {
	return capture.Layout{
		Name:        name,
		Columns:     mongodoc.Columns(d.fields(name)),
		Key:         []string{mongodoc.IDColumn},
		Version:     hex.EncodeToString(id.Data),
		Accumulates: true,
	}
}

func (d database) Catalog(ctx context.Context) (catalog capture.Catalog, err error) {
	collections, err := d.database.ListCollectionSpecifications(ctx, bson.D{})
	slices.SortFunc(
		collections,
		func(a, b mongo.CollectionSpecification) int { return strings.Compare(a.Name, b.Name) },
	)
	for _, c := range collections {
		switch name := (change.Name{Schema: d.name, Name: c.Name}); {
		case !d.wants(name), c.Type == "view":
		case c.UUID == nil || c.Type != "collection":
			catalog.Uncaptured = append(
				catalog.Uncaptured,
				name.String()+" is a time series, which change streams leave out",
			)
		default:
			layout := d.layout(name, *c.UUID)
			if enabled, _ := c.Options.Lookup("changeStreamPreAndPostImages", "enabled").BooleanOK(); !enabled {
				layout.FilterFix = imagesFix
			}
			catalog.Tables = append(catalog.Tables, layout)
		}
	}
	return catalog, explain(err)
}

// find reads at a cluster time, or with 0 at any from the last horizon on.
func (d database) find(
	ctx context.Context,
	collection string,
	at int64,
	query bson.D,
	visit func(bson.Raw) error,
) error {
	concern := bson.D{{Key: "level", Value: "majority"}, {Key: "afterClusterTime", Value: timeOf(d.seen.Load() - 1)}}
	if at != 0 {
		concern = bson.D{{Key: "level", Value: "snapshot"}, {Key: "atClusterTime", Value: timeOf(at)}}
	}
	cursor, err := d.database.RunCommandCursor(
		ctx,
		append(bson.D{{Key: "find", Value: collection}, {Key: "readConcern", Value: concern}}, query...),
	)
	if err != nil {
		return explain(err)
	}
	defer cursor.Close(ctx)
	for err == nil && cursor.Next(ctx) {
		err = visit(cursor.Current)
	}
	return cmp.Or(err, explain(cursor.Err()))
}

func idOf(document bson.Raw) bsoncore.Value {
	return bsoncore.Document(document).Lookup(mongodoc.IDColumn)
}

func idDocument(id bsoncore.Value) bson.Raw {
	return bsoncore.BuildDocument(nil, bsoncore.AppendValueElement(nil, mongodoc.IDColumn, id))
}

// between goes by the index, since a comparison would match ids of one type only.
func between(from, to request.Key) (query bson.D, err error) {
	for bound, key := range map[string]request.Key{"min": from, "max": to} {
		if key != nil {
			id, err := mongodoc.Value(key[0])
			if err != nil {
				return nil, err
			}
			query = append(query, bson.E{Key: bound, Value: idDocument(id)})
		}
	}
	return append(query, bson.E{Key: "hint", Value: bson.D{{Key: mongodoc.IDColumn, Value: 1}}}), nil
}

func (d database) Split(
	ctx context.Context,
	table *capture.Layout,
	after request.Key,
	rows int64,
) (split request.Key, err error) {
	query, err := between(after, nil)
	if err != nil {
		return nil, err
	}
	query = append(
		query,
		bson.D{
			{Key: "projection", Value: bson.D{{Key: mongodoc.IDColumn, Value: 1}}},
			{Key: "skip", Value: rows},
			{Key: "limit", Value: 1},
		}...)
	err = d.find(ctx, table.Name.Name, 0, query, func(document bson.Raw) error {
		split = request.Key{mongodoc.Text(idOf(document))}
		return nil
	})
	return split, err
}

func asRows(table *capture.Layout, visit func(change.Row) error) func(bson.Raw) error {
	return func(document bson.Raw) error { return visit(mongodoc.Row(table.Columns, idOf(document), document)) }
}

func (d database) Read(
	ctx context.Context,
	table *capture.Layout,
	from, to request.Key,
	visit func(change.Row) error,
) error {
	query, err := between(from, to)
	if err != nil {
		return err
	}
	return d.find(ctx, table.Name.Name, 0, query, asRows(table, visit))
}

func (d database) Freeze(ctx context.Context, _ *capture.Layout) (capture.View, error) {
	horizon, err := d.Horizon(ctx)
	return view{d, horizon}, err
}

// view lasts for the server's minSnapshotHistoryWindowInSeconds.
type view struct {
	database
	horizon capture.Horizon
}

func (v view) Horizon() capture.Horizon { return v.horizon }
func (v view) Close()                   {}

func (v view) Read(ctx context.Context, table *capture.Layout, share float64, visit func(change.Row) error) error {
	return v.find(
		ctx,
		table.Name.Name,
		v.horizon.End-1,
		bson.D{{Key: "filter", Value: bson.D{{Key: "$sampleRate", Value: share}}}},
		asRows(table, visit),
	)
}
