package postgres

// A session streams from the slot's own position, which may be before the archive's end. What the server repeats is
// not just skipped but compared with the archive: a server that was restored from a copy of its disk keeps its system
// id and uses the same LSNs again, for other transactions.

// transaction identifies a transaction well enough to tell it from one with the same LSN on a restored server.
type transaction struct {
	LSN  int64  `json:"lsn"`
	XID  uint32 `json:"xid"`
	Time int64  `json:"time"`
}

// resumePoint is the source's part of a batch's footer. It only counts transactions that had a change in them,
// since servers differ in whether they send the others.
type resumePoint struct {
	// Last is the archive's last whole transaction.
	Last transaction `json:"last,omitzero"`
	// Open is the transaction that the batch ends in, after Messages of its changes.
	// They are counted because rows can share an LSN.
	Open     transaction `json:"open,omitzero"`
	Messages int64       `json:"messages,omitempty"`
	// EpochStart is the epoch's first LSN. A slot that is behind it repeats transactions that are not wanted.
	EpochStart int64 `json:"floor,omitempty"`
	trackerPosition
}

// overlap follows the part of the stream that the archive has already, and checks that it is the same history.
type overlap struct {
	resumePoint
	// end is the archive's LSN.
	end int64
	// expectsLast means that the stream must still repeat Last.
	expectsLast bool
}

// newOverlap takes the archive's resume point and LSN, and the LSN that the slot streams from.
func newOverlap(stored resumePoint, end, slot int64) *overlap {
	return &overlap{resumePoint: stored, end: end, expectsLast: stored.Last.LSN >= slot}
}

// verdict says how a point in the stream relates to the archive.
type verdict int

const (
	// archived points are in the archive already.
	archived verdict = iota
	// fresh points continue the archive.
	fresh
	// diverged points show that the server's history is not the archive's.
	diverged
)

// judge returns the verdict on a transaction that has changes.
func (o *overlap) judge(tx transaction) verdict {
	switch {
	case tx.LSN < max(o.Last.LSN, o.EpochStart):
		return archived
	case tx == o.Last:
		o.expectsLast = false
		return archived
	case tx.LSN < o.end, o.expectsLast, o.Messages > 0 && tx != o.Open:
		return diverged
	}
	return fresh
}

// reach returns the verdict on a position between transactions.
func (o *overlap) reach(lsn int64) verdict {
	switch {
	case o.expectsLast && lsn >= o.end, o.Messages > 0 && lsn > o.Open.LSN:
		return diverged
	case lsn < o.end, o.Messages > 0:
		return archived
	}
	return fresh
}
