package scaffold

import (
	"log/slog"
	"slices"
	"time"

	"github.com/waltrail/waltrail/internal/pace"
	"github.com/waltrail/waltrail/streamer"
)

// The pause before a table with too large a value is copied again doubles from the first to the longest.
const (
	firstPause   = time.Second
	longestPause = 15 * time.Minute
	// pauseFactor stretches the pause after a copy that failed late, since the rows that it read are archived in vain.
	pauseFactor = 10
)

// Oversized has the tables that a value over the limit has made stale. It names them in the log and the vitals, and
// paces their copies, which fail for as long as the value is there. Only the loop may use it.
//
// Nothing of it is stored, so a new session, which may have a higher limit, tries each copy at once.
type Oversized struct {
	log      *streamer.Log
	logger   *slog.Logger
	wantCopy pace.Signal
	// tables is keyed by table id. A healed table stays in it, so that one that keeps relapsing is paced too.
	tables map[int64]*oversizedTable
}

type oversizedTable struct {
	// reason is empty once the table has healed, and needsCopy reports false from then on.
	reason    string
	needsCopy func() bool
	pause     time.Duration
	notBefore time.Time
}

// NewOversized returns an empty list. It raises wantCopy whenever a pause ends.
func NewOversized(log *streamer.Log, logger *slog.Logger, wantCopy pace.Signal) *Oversized {
	log.ReportOversized(nil)
	return &Oversized{log: log, logger: logger, wantCopy: wantCopy, tables: map[int64]*oversizedTable{}}
}

// Note records that the stream has skipped a change of a table, or that its copy has failed after some time.
// The table counts as oversized for as long as needsCopy reports true.
func (o *Oversized) Note(tableID int64, cause *TooLargeError, copiedFor time.Duration, needsCopy func() bool) {
	t := o.tables[tableID]
	if t == nil || t.reason == "" && time.Since(t.notBefore) > longestPause {
		t = &oversizedTable{}
		o.tables[tableID] = t
	}
	t.needsCopy = needsCopy

	// A pause that has begun is not extended, or a busy table would never get its copy.
	if !time.Now().Before(t.notBefore) {
		t.pause = min(max(2*t.pause, firstPause), longestPause)
		pause := max(t.pause, pauseFactor*copiedFor)
		t.notBefore = time.Now().Add(pause)
		time.AfterFunc(pause, o.wantCopy.Raise)
	}

	if t.reason == "" {
		o.logger.Error("a table is stale because a value is too large", "error", cause.Problem())
		t.reason = cause.Error()
		o.report()
	}
}

// Due reports whether a table may be copied now.
func (o *Oversized) Due(tableID int64) bool {
	t := o.tables[tableID]
	return t == nil || t.reason == "" || !time.Now().Before(t.notBefore)
}

// Hasten ends a table's pause, because someone has asked for its copy.
func (o *Oversized) Hasten(tableID int64) {
	if t := o.tables[tableID]; t != nil {
		t.pause = 0
		t.notBefore = time.Now()
	}
}

// Review stops naming the tables that need no copy any more.
func (o *Oversized) Review() {
	for _, t := range o.tables {
		if t.reason != "" && !t.needsCopy() {
			t.reason = ""
			o.report()
		}
	}
}

// report has the next batch name the tables, for the status command.
func (o *Oversized) report() {
	var reasons []string
	for _, t := range o.tables {
		if t.reason != "" {
			reasons = append(reasons, t.reason)
		}
	}
	slices.Sort(reasons)
	o.log.ReportOversized(reasons)
	o.log.Hurry()
}
