package mongodb

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/waltrail/waltrail/internal/connect/mongoconnect"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/streamer/capture"
)

// counterBits is the room in an LSN for a cluster time's counter, which stays far below that. The seconds come above
// it, and leave the sign bit free.
const counterBits = 31

func lsnOf(t bson.Timestamp) int64 { return int64(t.T)<<counterBits | int64(t.I) }

func clusterTimeOf(lsn int64) bson.Timestamp {
	return bson.Timestamp{T: uint32(lsn >> counterBits), I: uint32(lsn & math.MaxInt32)}
}

// position is how far the change stream has been read. The server's resume token cannot be stored in its stead, because
// that holds a document's _id, which a rule or an erasure may cover.
type position struct {
	// From is the LSN at which reading goes on.
	From int64 `json:"from"`
	// Seen counts the events at From that have been read already.
	Seen int64 `json:"seen,omitempty"`
	// Last is the LSN of the newest event. From moves past it while the stream is idle.
	Last int64 `json:"last,omitempty"`
	// Queried is the LSN of the last transaction for which a document was read from the server. QueriedAfter is the
	// seq of the last change before the first such document.
	Queried      int64 `json:"queried,omitempty"`
	QueriedAfter int64 `json:"queried_after,omitempty"`
}

func (p position) encode() json.RawMessage {
	encoded, _ := json.Marshal(p) // it holds nothing that JSON cannot
	return encoded
}

// count moves the position past one more event.
func (p *position) count(lsn int64) {
	if lsn != p.From {
		p.From = lsn
		p.Seen = 0
	}
	p.Seen++
}

// noteQuery records that the change after a seq has a document that was read from the server.
func (p *position) noteQuery(lsn, seq int64) {
	if lsn != p.Queried {
		p.Queried = lsn
		p.QueriedAfter = seq
	}
}

// skipTo moves the position forward over a stretch with no events, so that it does not fall out of the oplog.
func (p *position) skipTo(lsn int64) {
	if lsn > p.From {
		p.From = lsn
		p.Seen = 0
	}
}

// locate decodes a stored position. If the cluster does not continue it, gap says why.
func (d database) locate(ctx context.Context, stored json.RawMessage) (p position, gap string, err error) {
	if err := json.Unmarshal(stored, &p); err != nil {
		return p, "", fmt.Errorf("read the checkpoint: %w", err)
	}

	// Any cluster accepts any time to start at, so only finding the last event again shows that this is the same one.
	if p.Last != 0 {
		e, err := d.firstEvent(ctx, p.Last)
		switch {
		case mongoconnect.HasCode(err, codeChangeStreamHistoryLost):
			// The event has left the oplog, which is fine as long as From has not.
		case err != nil:
			return p, "", err
		case e == nil || e.lsn() != p.Last:
			return p, "the cluster lacks the archive's last change, as after a restore", nil
		}
	}

	_, err = d.firstEvent(ctx, p.From)
	if mongoconnect.HasCode(err, codeChangeStreamHistoryLost, codeChangeStreamFatal) {
		return p, "the oplog no longer reaches back to the archive's end", nil
	}
	return p, "", err
}

// resume returns a follower that goes on from a stored position. If the cluster does not continue that, it records a
// gap and goes on from the present.
func (d database) resume(
	ctx context.Context, session *capture.Session, stored json.RawMessage,
) (capture.Follower, error) {
	var p position
	gap := session.Recovery.PositionGap()
	if gap == "" {
		var err error
		if p, gap, err = d.locate(ctx, stored); err != nil {
			return nil, err
		}
	}

	if gap != "" {
		window, err := d.Visibility(ctx)
		if err != nil {
			return nil, err
		}
		if err := session.Gap(gap, window.End, time.Now()); err != nil {
			return nil, err
		}
		p = position{From: window.End}
	} else if session.InTransaction {
		// The archive ends inside the last event's transaction, which may go on.
		committed := time.Unix(int64(clusterTimeOf(p.Last).T), 0)
		session.Begin(capture.Transaction{LSN: p.Last, Time: committed.UnixMicro()})
	}

	return &follower{
		database:    d,
		session:     session,
		pushedLSN:   p.Last,
		position:    p,
		described:   map[*capture.Table]bool{},
		queriesLeft: map[*capture.Table]int64{},
	}, nil
}

// Quiet reports whether the change stream has nothing about the captured collections from a stored position up to
// endLSN.
func (d database) Quiet(ctx context.Context, stored json.RawMessage, endLSN int64) (bool, error) {
	p, gap, err := d.locate(ctx, stored)
	if err != nil {
		return false, err
	}
	if gap != "" {
		const fix = "start the streamer, which records the gap and copies every collection again"
		return false, problem.Newf(fix, "%s", gap)
	}
	s, err := d.watch(ctx, p, 100)
	if err != nil {
		return false, err
	}
	defer s.Close(ctx)

	// It takes two empty answers, because the one that opens a stream does not wait for events.
	emptyAnswers := 0
	for emptyAnswers < 2 || s.scannedLSN() < endLSN-1 {
		e, err := s.next(ctx)
		switch {
		case err != nil:
			return false, err
		case e == nil:
			emptyAnswers++
		case e.lsn() >= endLSN:
			return true, nil
		case d.concerns(e):
			return false, nil
		default:
			// Its transaction may go on with a captured collection.
			emptyAnswers = 0
		}
	}
	return true, nil
}

// concerns reports whether an event is about a wanted collection, or about the whole database.
func (d database) concerns(e *event) bool {
	return e.Namespace.Collection == "" || d.wants(e.Namespace.name()) || d.wants(e.To.name())
}
