package mongodb

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/connect/mongoconnect"
	"github.com/waltrail/waltrail/internal/problem"
)

// idleAfter is how long the server waits for a change before it answers that it has none. Only such an answer, or a
// later event, shows that the last transaction is whole.
const idleAfter = 100 * time.Millisecond

// event is a change event.
type event struct {
	Kind        string         `bson:"operationType"`
	ClusterTime bson.Timestamp `bson:"clusterTime"`
	WallTime    time.Time      `bson:"wallTime"`
	Namespace   namespace      `bson:"ns"`
	// To is the new name of a renamed collection.
	To             namespace   `bson:"to"`
	CollectionUUID bson.Binary `bson:"collectionUUID"`
	// Key is a document with only the _id. Before and After are the pre-image and the post-image, if there are any.
	Key    bson.RawValue `bson:"documentKey"`
	Before bson.RawValue `bson:"fullDocumentBeforeChange"`
	After  bson.RawValue `bson:"fullDocument"`
	// Update describes what an update changed. It is nil if the server does not give it.
	Update bson.Raw `bson:"rawUpdateDescription"`
	// Options are those of a new collection.
	Options bson.Raw `bson:"operationDescription"`
	// Split numbers the fragments of an event that is too large for one document. It is zero for any other.
	Split struct {
		Fragment int `bson:"fragment"`
		Of       int `bson:"of"`
	} `bson:"splitEvent"`

	// size counts the bytes of all fragments.
	size int
}

func (e *event) lsn() int64 { return lsnOf(e.ClusterTime) }

// namespace names a collection, or with no Collection a database.
type namespace struct {
	Database   string `bson:"db"`
	Collection string `bson:"coll"`
}

func (n namespace) name() change.Name { return change.Name{Schema: n.Database, Name: n.Collection} }

// stream is an open change stream.
type stream struct {
	*mongo.ChangeStream
	// start is where it was opened. Its Seen counts down the events that are left to skip.
	start position
}

// watch opens the change stream at a position.
func (d database) watch(ctx context.Context, p position, batchSize int32) (*stream, error) {
	settings := options.ChangeStream().
		SetFullDocument(options.WhenAvailable).
		SetFullDocumentBeforeChange(options.WhenAvailable).
		SetShowExpandedEvents(true).
		SetMaxAwaitTime(idleAfter).
		SetBatchSize(batchSize).
		SetStartAtOperationTime(new(clusterTimeOf(p.From)))
	pipeline := mongo.Pipeline{{{Key: "$changeStreamSplitLargeEvent", Value: bson.D{}}}}
	// Only the raw form of an update's description has the order of the fields. The manual does not list that option,
	// so a server may refuse it.
	rawUpdates := options.ChangeStream().SetCustomPipeline(bson.M{"showRawUpdateDescription": true})
	opened, err := d.db.Watch(ctx, pipeline, settings, rawUpdates)
	if mongoconnect.HasCode(err, codeUnknownField, codeAtlasRefusal) {
		opened, err = d.db.Watch(ctx, pipeline, settings)
	}
	return &stream{ChangeStream: opened, start: p}, explain(err)
}

// next returns the next event after the stream's start, or nil if the server has none for now.
func (s *stream) next(ctx context.Context) (*event, error) {
	for {
		e, err := s.receive(ctx)
		if e == nil {
			return nil, err
		}
		alreadyRead := s.start.Seen != 0 && e.lsn() == s.start.From
		if !alreadyRead {
			return e, nil
		}
		s.start.Seen--
	}
}

// receive returns one whole event, or nil. It waits for all fragments of a split one.
func (s *stream) receive(ctx context.Context) (*event, error) {
	e := new(event)
	for more := s.TryNext(ctx); more; more = s.Next(ctx) {
		// Each fragment has other fields, so decoding them all into one event joins them.
		if err := bson.Unmarshal(slices.Clone(s.Current), e); err != nil {
			// The driver's error is left out, since it may quote a document.
			cause := errors.New("a change event cannot be decoded")
			return nil, problem.Temporary("report this as a bug, with the server's version", cause)
		}
		e.size += len(s.Current)
		if e.Split.Fragment == e.Split.Of {
			return e, nil
		}
	}
	if s.Err() == nil && s.ID() == 0 {
		return nil, errors.New("the change stream has ended, as it does when its database is dropped")
	}
	return nil, explain(s.Err())
}

// scannedLSN returns how far the server has searched its oplog for events, or 0 if that is unknown.
func (s *stream) scannedLSN() int64 {
	token, _ := s.ResumeToken().Lookup("_data").StringValueOK()
	return lsnOfResumeToken(token)
}

// lsnOfResumeToken reads the start of a token, which is in hex: a type byte, and a cluster time's seconds and counter.
func lsnOfResumeToken(text string) int64 {
	token, _ := hex.DecodeString(text)
	if len(token) < 9 {
		return 0
	}
	seconds := binary.BigEndian.Uint32(token[1:])
	counter := binary.BigEndian.Uint32(token[5:])
	return lsnOf(bson.Timestamp{T: seconds, I: counter})
}

// firstEvent returns the first event from an LSN on, or nil.
func (d database) firstEvent(ctx context.Context, from int64) (*event, error) {
	s, err := d.watch(ctx, position{From: from}, 1)
	if err != nil {
		return nil, err
	}
	defer s.Close(ctx)
	e, err := s.next(ctx)
	if e == nil && err == nil {
		// The answer that opens a stream does not wait for events, so it proves nothing.
		return s.next(ctx)
	}
	return e, err
}
