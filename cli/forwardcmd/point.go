package forwardcmd

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/waltrail/waltrail/functions/forward"
	"github.com/waltrail/waltrail/internal/filter/moment"
)

// bound says which end of a range a point is. The range includes the change or the time that is typed for either.
type bound int

const (
	rangeStart bound = iota
	rangeEnd
)

var seqSyntax = regexp.MustCompile(`^(?:seq[:= ]?\s*)?(\d{1,18})$`)

// parsePoint reads a word, a seq or a time, as the point before a range's first change or after its last.
// Only the setting start takes the word snapshot.
func parsePoint(setting, typed string, which bound) (forward.Point, error) {
	word := strings.ToLower(strings.TrimSpace(typed))
	switch {
	case word == "now", word == "" && which == rangeEnd:
		return forward.Point{End: true}, nil
	case word == "", word == "beginning":
		return forward.Point{}, nil
	case word == "snapshot" && setting == "start":
		return forward.Point{End: true, Snapshot: true}, nil
	}

	if match := seqSyntax.FindStringSubmatch(word); match != nil {
		seq, _ := strconv.ParseInt(match[1], 10, 64) // 18 digits always fit
		if which == rangeStart {
			seq = max(0, seq-1)
		}
		return forward.Point{Seq: seq}, nil
	}

	// A typed time stands for a period, such as a whole day.
	first, last, err := moment.ParseTime(typed, time.Now())
	if err != nil {
		return forward.Point{}, fmt.Errorf("%s takes a time or a seq: %w", setting, err)
	}
	if which == rangeStart {
		return forward.Point{Moment: moment.Moment{Time: first.Add(-time.Microsecond)}}, nil
	}
	return forward.Point{Moment: moment.Moment{Time: last}}, nil
}
