package mongodb

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mongodoc"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/streamer/capture"
)

// latest has find read the present documents, no older than the newest visibility window.
const latest = 0

// find visits documents as they were at an LSN, or at latest. The query has the further fields of a find command.
func (d database) find(
	ctx context.Context, collection string, lsn int64, query bson.D, visit func(bson.Raw) error,
) error {
	command := bson.D{{Key: "find", Value: collection}, {Key: "readConcern", Value: d.readConcern(lsn)}}
	cursor, err := d.db.RunCommandCursor(ctx, append(command, query...))
	if err != nil {
		return explain(err)
	}
	defer cursor.Close(ctx)

	for cursor.Next(ctx) {
		if err := visit(cursor.Current); err != nil {
			return err
		}
	}
	return explain(cursor.Err())
}

func (d database) readConcern(lsn int64) bson.D {
	if lsn == latest {
		lastVisible := clusterTimeOf(d.visibleLSN.Load() - 1)
		return bson.D{{Key: "level", Value: "majority"}, {Key: "afterClusterTime", Value: lastVisible}}
	}
	return bson.D{{Key: "level", Value: "snapshot"}, {Key: "atClusterTime", Value: clusterTimeOf(lsn)}}
}

func idOf(document bson.Raw) bsoncore.Value {
	return bsoncore.Document(document).Lookup(mongodoc.IDColumn)
}

// idRange returns a query for the ids from one key up to, but not including, another. A nil key leaves that end open.
// It bounds the scan of the index, because a filter with $gte and $lt would match ids of one type only.
func idRange(from, to request.Key) (bson.D, error) {
	query, err := appendBound(nil, "min", from)
	if err != nil {
		return nil, err
	}
	query, err = appendBound(query, "max", to)
	if err != nil {
		return nil, err
	}
	return append(query, bson.E{Key: "hint", Value: bson.D{{Key: mongodoc.IDColumn, Value: 1}}}), nil
}

func appendBound(query bson.D, bound string, key request.Key) (bson.D, error) {
	if key == nil {
		return query, nil
	}
	id, err := mongodoc.Value(key[0])
	if err != nil {
		return nil, err
	}
	document := bsoncore.BuildDocument(nil, bsoncore.AppendValueElement(nil, mongodoc.IDColumn, id))
	return append(query, bson.E{Key: bound, Value: bson.Raw(document)}), nil
}

// Split returns the id that comes so many documents after another, or after the start. It returns nil if there is
// none.
func (d database) Split(
	ctx context.Context, table *capture.Layout, after request.Key, rows int64,
) (request.Key, error) {
	query, err := idRange(after, nil)
	if err != nil {
		return nil, err
	}
	query = append(query,
		bson.E{Key: "projection", Value: bson.D{{Key: mongodoc.IDColumn, Value: 1}}},
		bson.E{Key: "skip", Value: rows},
		bson.E{Key: "limit", Value: 1},
	)

	var split request.Key
	err = d.find(ctx, table.Name.Name, latest, query, func(document bson.Raw) error {
		split = request.Key{mongodoc.Text(idOf(document))}
		return nil
	})
	return split, err
}

// Read visits the documents between two splits, as rows.
func (d database) Read(
	ctx context.Context, table *capture.Layout, from, to request.Key, visit func(change.Row) error,
) error {
	query, err := idRange(from, to)
	if err != nil {
		return err
	}
	return d.find(ctx, table.Name.Name, latest, query, asRows(table, visit))
}

// asRows turns a visitor of rows into one of documents.
func asRows(table *capture.Layout, visit func(change.Row) error) func(bson.Raw) error {
	return func(document bson.Raw) error {
		return visit(mongodoc.Row(table.Columns, idOf(document), document))
	}
}

// Freeze takes a snapshot. It need lock no collection, because its visibility window is empty.
func (d database) Freeze(ctx context.Context, _ *capture.Layout) (capture.View, error) {
	window, err := d.Visibility(ctx)
	return view{database: d, window: window}, err
}

// view is a snapshot. It is only a cluster time, which the server can read at for minSnapshotHistoryWindowInSeconds.
type view struct {
	database database
	window   capture.VisibilityWindow
}

// Visibility returns the snapshot's visibility window.
func (v view) Visibility() capture.VisibilityWindow { return v.window }

// Read visits a random share of a collection's documents, from 0 to 1.
func (v view) Read(ctx context.Context, table *capture.Layout, share float64, visit func(change.Row) error) error {
	query := bson.D{{Key: "filter", Value: bson.D{{Key: "$sampleRate", Value: share}}}}
	return v.database.find(ctx, table.Name.Name, v.window.End-1, query, asRows(table, visit))
}

// Close does nothing, since a view holds nothing on the server.
func (v view) Close() {}
