package mongodb

// Unless its collection keeps images, an update's event has only what changed. That is applied to the archived
// document. Where it cannot be, the server is asked for the document as it was just then, which it knows for minutes.

import (
	"context"
	"errors"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mongodoc"
	"github.com/waltrail/waltrail/streamer"
	"github.com/waltrail/waltrail/streamer/capture"
)

// A large collection with few updates is not worth reading from the archive. So one is read at once only up to
// smallBytes, and otherwise when the queries for its documents have taken about as long as that would.
const (
	smallBytes    = 64 << 20
	bytesPerQuery = 16 << 10
)

// errAhead is for a row that may come from a query. That shows the end of the transaction, so it may have the update
// already, and later ones too.
var errAhead = errors.New("its transaction has an earlier update that could not be applied")

// postImage is a document as an event left it. It has a document or a row, or neither, as after a delete.
type postImage struct {
	document bson.Raw
	// row is what an update has made of cached.
	row    change.Row
	cached capture.CachedRow
	// lost, if set, says why an update could not be applied, when the server no longer had its document either.
	lost error
}

// postImageOf returns an event's post-image. It may cut a batch.
func (f *follower) postImageOf(ctx context.Context, e *event) (postImage, error) {
	document := e.sentDocument()
	if e.Kind != "update" || document != nil || !f.wants(e.Namespace.name()) {
		return postImage{document: document}, nil
	}
	t, err := f.tableOf(ctx, e)
	if err != nil {
		return postImage{}, err
	}

	image := f.applyToCached(t, e)
	if f.couldLoad(t, image) && f.isWorthLoading(ctx, t) {
		if image, err = f.applyToArchived(ctx, t, e); err != nil {
			return postImage{}, err
		}
	}
	if image.lost == nil {
		return image, nil
	}

	document, err = f.documentAfter(ctx, e)
	switch {
	case err != nil && !errors.Is(err, streamer.ErrOutdated):
		return postImage{}, f.session.Interrupt(ctx, err)
	case document != nil:
		f.position.noteQuery(e.lsn(), f.session.Seq())
		return postImage{document: document}, nil
	case err == nil:
		// The update's own transaction went on to delete the document.
		return postImage{}, nil
	case f.couldLoad(t, image):
		return f.applyToArchived(ctx, t, e)
	}
	return image, nil
}

// sentDocument returns the new document as far as the event itself has it, or nil. The server's own post-image comes
// second, because in version 8.0 it has a field twice if a pipeline moved that.
func (e *event) sentDocument() bson.Raw {
	if before, found := e.Before.DocumentOK(); found {
		if after, err := mongodoc.Updated(before, e.Update); err == nil {
			return after
		}
	}
	after, _ := e.After.DocumentOK()
	return after
}

// couldLoad reports whether an update failed for want of a row that the archive may have.
func (f *follower) couldLoad(t *capture.Table, image postImage) bool {
	return errors.Is(image.lost, capture.ErrNotCached) && f.session.CanLoadCache(t)
}

// isWorthLoading counts one more query for a document of a table, and reports whether that is one too many.
func (f *follower) isWorthLoading(ctx context.Context, t *capture.Table) bool {
	left, known := f.queriesLeft[t]
	if !known {
		left = (f.sizeOf(ctx, t.Layout.Name.Name) - smallBytes) / bytesPerQuery
	}
	f.queriesLeft[t] = left - 1
	return left <= 0
}

func (f *follower) applyToArchived(ctx context.Context, t *capture.Table, e *event) (postImage, error) {
	if err := f.session.LoadCache(ctx, t); err != nil {
		return postImage{}, err
	}
	return f.applyToCached(t, e), nil
}

func (f *follower) applyToCached(t *capture.Table, e *event) postImage {
	key, _ := e.Key.DocumentOK()
	cached, err := f.session.Cached(t, mongodoc.Row(t.Layout.Columns, idOf(key), nil))
	if err != nil {
		return postImage{lost: err}
	}
	if e.lsn() == f.position.Queried && cached.Seq > f.position.QueriedAfter {
		return postImage{lost: errAhead}
	}
	update := mongodoc.Update{Columns: t.Layout.Columns, Masks: cached.Masks, ID: idOf(key), Description: e.Update}
	row, err := update.Apply(cached.Values)
	return postImage{row: row, cached: cached, lost: err}
}

// documentAfter reads an event's document as the event's transaction left it. It returns streamer.ErrOutdated if the
// server can no longer read that moment.
func (d database) documentAfter(ctx context.Context, e *event) (document bson.Raw, err error) {
	key, _ := e.Key.DocumentOK()
	filter := bson.D{{Key: mongodoc.IDColumn, Value: bson.D{{Key: "$eq", Value: key.Lookup(mongodoc.IDColumn)}}}}
	// Version 6.0 looks a collection up by its present name. After a rename the UUID makes it fail, where it would
	// otherwise just find nothing.
	query := bson.D{{Key: "filter", Value: filter}, {Key: "collectionUUID", Value: e.CollectionUUID}}
	err = d.find(ctx, e.Namespace.Collection, e.lsn(), query, func(found bson.Raw) error {
		document = slices.Clone(found)
		return nil
	})
	return document, err
}

// sizeOf returns the bytes of a collection's documents, or 0 if the server does not say.
func (d database) sizeOf(ctx context.Context, collection string) int64 {
	stage := bson.D{{Key: "$collStats", Value: bson.D{{Key: "storageStats", Value: bson.D{}}}}}
	cursor, err := d.db.Collection(collection).Aggregate(ctx, []bson.D{stage})
	if err != nil {
		return 0
	}
	defer cursor.Close(ctx)
	if !cursor.Next(ctx) {
		return 0
	}
	size, _ := cursor.Current.Lookup("storageStats", "size").AsInt64OK()
	return size
}
