// Package moment reads a point in a database's past as people type it: a time or an LSN.
package moment

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/waltrail/waltrail/internal/problem"
)

// Moment is a time or an LSN. The zero value is the archive's end.
type Moment struct {
	Time time.Time
	LSN  int64
}

// IsZero reports whether the moment is the archive's end.
func (m Moment) IsZero() bool { return m.Time.IsZero() && m.LSN == 0 }

// Compare places the moment before (-1), at (0) or after (1) a point that has both a time and an LSN.
func (m Moment) Compare(at time.Time, lsn int64) int {
	switch {
	case m.IsZero(), m.LSN > lsn:
		return 1
	case m.LSN == 0:
		return m.Time.Compare(at)
	case m.LSN < lsn:
		return -1
	}
	return 0
}

func (m Moment) String() string {
	switch {
	case m.IsZero():
		return "the archive's end"
	case m.LSN != 0:
		return "LSN " + FormatLSN(m.LSN)
	}
	return m.Time.UTC().Format(time.RFC3339Nano)
}

// FormatLSN spells a position as its two halves in hex.
func FormatLSN(lsn int64) string { return fmt.Sprintf("%X/%X", uint64(lsn)>>32, uint32(lsn)) }

var (
	lsnHalves = regexp.MustCompile(`^(?i)([0-9a-f]{1,8})/([0-9a-f]{1,8})$`)
	lsnPrefix = regexp.MustCompile(`^(?i)lsn[:= ]\s*`)
	dayOrLSN  = regexp.MustCompile(`^\d\d?/(\d\d?|20\d\d)$`)
	digits    = regexp.MustCompile(`^\d+$`)
)

// Parse reads an LSN such as 0/16B3748 or lsn:23803720, or a time as ParseTime does.
func Parse(text string, now time.Time) (Moment, error) {
	text = strings.TrimSpace(text)
	position := lsnPrefix.ReplaceAllString(text, "")
	if position == text && (digits.MatchString(text) || dayOrLSN.MatchString(text)) {
		return Moment{}, problem.Newf(
			"write a time as 2026-03-04 15:00 UTC, or an LSN as lsn:"+text[:min(len(text), 20)],
			"%.20s is ambiguous: it could be a time or an LSN",
			text,
		)
	}
	var lsn int64
	if halves := lsnHalves.FindStringSubmatch(position); halves != nil {
		lsn, _ = strconv.ParseInt(fmt.Sprintf("%s%08s", halves[1], halves[2]), 16, 64)
	} else if position != text {
		lsn, _ = strconv.ParseInt(position, 10, 64)
	} else {
		start, _, err := ParseTime(text, now)
		return Moment{Time: start}, err
	}
	if lsn <= 0 {
		return Moment{}, problem.Newf("write it as 0/16B3748 or lsn:23803720", "%.30s is not an LSN", text)
	}
	return Moment{LSN: lsn}, nil
}
