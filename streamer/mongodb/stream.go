package mongodb

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/connect/mongoconnect"
	"github.com/waltrail/waltrail/internal/problem"
)

// idleAfter is how long the server waits for a change. Only then is the last transaction known to be whole.
const idleAfter = 100 * time.Millisecond

// place is how far the change stream has been read. The server's resume token will not do, since it holds a document's id,
// whatever the rules say.
type place struct {
	// From is the LSN at which it goes on, behind so many events of that cluster time as have been Seen.
	From int64 `json:"from"`
	Seen int64 `json:"seen,omitempty"`
	// Last is the LSN of the newest event.
	Last int64 `json:"last,omitempty"`
}

func (p place) encode() json.RawMessage {
	encoded, _ := json.Marshal(p) // it holds nothing that JSON cannot
	return encoded
}

type event struct {
	Kind        string         `bson:"operationType"`
	ClusterTime bson.Timestamp `bson:"clusterTime"`
	WallTime    time.Time      `bson:"wallTime"`
	Where       namespace      `bson:"ns"`
	To          namespace      `bson:"to"`
	Collection  bson.Binary    `bson:"collectionUUID"`
	Key         bson.RawValue  `bson:"documentKey"`
	After       bson.RawValue  `bson:"fullDocument"`
	Before      bson.RawValue  `bson:"fullDocumentBeforeChange"`
	Description bson.Raw       `bson:"operationDescription"`
	Split       struct {
		Fragment int `bson:"fragment"`
		Of       int `bson:"of"`
	} `bson:"splitEvent"`

	size int
}

type namespace struct {
	Schema string `bson:"db"`
	Name   string `bson:"coll"`
}

type stream struct {
	*mongo.ChangeStream
	// start counts down the events that are left to pass over.
	start place
}

func (d database) watch(ctx context.Context, p place, batch int32) (*stream, error) {
	settings := options.ChangeStream().
		SetFullDocument(options.WhenAvailable).
		SetFullDocumentBeforeChange(options.WhenAvailable).
		SetShowExpandedEvents(true).
		SetMaxAwaitTime(idleAfter).
		SetBatchSize(batch).
		SetStartAtOperationTime(new(timeOf(p.From)))
	opened, err := d.database.Watch(ctx, mongo.Pipeline{
		{{Key: "$unset", Value: "updateDescription"}}, {{Key: "$changeStreamSplitLargeEvent", Value: bson.D{}}},
	}, settings)
	return &stream{opened, p}, explain(err)
}

// next returns nil if the server has no event for now.
func (s *stream) next(ctx context.Context) (*event, error) {
	for {
		e, err := s.receive(ctx)
		if e == nil || s.start.Seen == 0 || lsnOf(e.ClusterTime) != s.start.From {
			return e, err
		}
		s.start.Seen--
	}
}

func (s *stream) receive(ctx context.Context) (*event, error) {
	e := new(event)
	for more := s.TryNext(ctx); more; more = s.Next(ctx) {
		// The fragments of a large event have different fields.
		if err := bson.Unmarshal(slices.Clone(s.Current), e); err != nil {
			return nil, problem.Temporary(
				"report this as a bug, with the server's version",
				errors.New("a change event cannot be decoded"),
			)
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

// scanned returns the LSN up to which the server has searched its log. A token starts with a type byte and a cluster time.
func (s *stream) scanned() int64 {
	text, _ := s.ResumeToken().Lookup("_data").StringValueOK()
	token, _ := hex.DecodeString(text)
	if len(token) < 9 {
		return 0
	}
	return lsnOf(bson.Timestamp{T: binary.BigEndian.Uint32(token[1:]), I: binary.BigEndian.Uint32(token[5:])})
}

// first returns the first event from an LSN on, or nil.
func (d database) first(ctx context.Context, from int64) (*event, error) {
	s, err := d.watch(ctx, place{From: from}, 1)
	if err != nil {
		return nil, err
	}
	defer s.Close(ctx)
	e, err := s.next(ctx)
	if e == nil && err == nil {
		// The first answer comes without a wait.
		return s.next(ctx)
	}
	return e, err
}

// locate says why the cluster does not continue a place, if so.
func (d database) locate(ctx context.Context, stored json.RawMessage) (p place, lost string, err error) {
	if err := json.Unmarshal(stored, &p); err != nil {
		return p, "", fmt.Errorf("read the checkpoint: %w", err)
	}
	if p.Last != 0 {
		// Any cluster accepts a time to start at.
		e, err := d.first(ctx, p.Last)
		if err == nil && (e == nil || lsnOf(e.ClusterTime) != p.Last) {
			return p, "the cluster lacks the archive's last change, as after a restore", nil
		} else if err != nil && !mongoconnect.HasCode(err, historyLost) {
			return p, "", err
		}
	}
	if _, err = d.first(ctx, p.From); mongoconnect.HasCode(err, historyLost, streamFatal) {
		return p, "the oplog no longer reaches back to the archive's end", nil
	}
	return p, "", err
}

func (d database) Quiet(ctx context.Context, stored json.RawMessage, before int64) (bool, error) {
	p, lost, err := d.locate(ctx, stored)
	if lost != "" {
		err = problem.Newf("start the streamer, which records the gap and copies every collection again", "%s", lost)
	}
	if err != nil {
		return false, err
	}
	s, err := d.watch(ctx, p, 100)
	if err != nil {
		return false, err
	}
	defer s.Close(ctx)
	for idle := 0; idle < 2 || s.scanned() < before-1; {
		switch e, err := s.next(ctx); {
		case err != nil:
			return false, err
		case e == nil:
			idle++
		case lsnOf(e.ClusterTime) >= before:
			return true, nil
		case e.Where.Name == "" || d.wants(change.Name(e.Where)) || d.wants(change.Name(e.To)):
			return false, nil
		default:
			// Its transaction may go on with a captured collection.
			idle = 0
		}
	}
	return true, nil
}
