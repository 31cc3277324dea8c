package postgres

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/connect/pgconnect"
)

// An extension's tables are treated as pg_dump treats them: CREATE EXTENSION makes them again, so they are left out,
// except for the rows that the extension marks as configuration.
//
// A table whose every row is configuration is streamed like any other, if it is published. But the stream cannot
// apply an SQL condition, and the role may be unable to publish the table. Such a table is polled: a checksum of its
// rows stands in for its membership of the publications, so any change makes it stale, and it is copied again.

// extensionFacts is what the catalog says about a table that belongs to an extension.
type extensionFacts struct {
	Name string `json:"name"`
	// Condition is nil if no row is configuration, empty if all are, and otherwise a WHERE clause.
	Condition *string `json:"condition,omitempty"`
	// Readable means that the role that asked can read every row.
	Readable bool `json:"readable,omitempty"`
}

// checksumPrefix starts the feeds of a polled table.
const checksumPrefix = "rows "

// polled reports whether the table's changes are found by its checksum, and not in the stream. It may be nil.
func (t *tableFacts) polled() bool {
	return t != nil && strings.HasPrefix(t.InsertFeed, checksumPrefix)
}

// streamsConfiguration reports whether an extension's table can be captured like any other.
func (t *tableFacts) streamsConfiguration() bool {
	everyRow := t.Extension.Condition != nil && *t.Extension.Condition == ""
	return everyRow && t.InsertFeed != "" && t.UpdateFeed != "" && !t.polled()
}

// rowSource returns what follows FROM in a query for the rows that the archive keeps.
func (t *tableFacts) rowSource() string {
	table := "ONLY " + pgconnect.Table(t.Name)
	if t.Extension == nil || t.Extension.Condition == nil || *t.Extension.Condition == "" {
		return table
	}
	// The line break ends any comment in the condition.
	return fmt.Sprintf("(SELECT ctid, * FROM %s %s\n) %s", table, *t.Extension.Condition,
		pgconnect.Identifier(t.Name.Name))
}

// settleExtensions moves the extensions' tables that are left out to c.LeftOut, and gives the polled ones checksums.
func (s *Source) settleExtensions(ctx context.Context, db rowQuerier, c *sourceCatalog) error {
	c.Tables = slices.DeleteFunc(c.Tables, func(t *tableFacts) bool {
		if t.Extension == nil {
			return false
		}
		isConfiguration := t.Extension.Condition != nil && !t.Partitioned && !t.Unlogged && !t.Foreign
		if isConfiguration && t.Extension.Readable {
			return false
		}
		c.LeftOut = append(c.LeftOut, t.OID)
		return true
	})

	for _, t := range c.Tables {
		if t.Extension == nil || t.streamsConfiguration() || !s.filter.Takes(t.names()...) {
			continue
		}
		checksum, err := checksumOf(ctx, db, t)
		if err != nil {
			return err
		}
		t.InsertFeed = checksum
		t.UpdateFeed = checksum
	}
	return nil
}

func checksumOf(ctx context.Context, db rowQuerier, t *tableFacts) (string, error) {
	query := fmt.Sprintf("SELECT count(*) || '.' || coalesce(sum(hashtextextended(ROW(%s)::text, 0)), 0) FROM %s",
		columnList(t.Columns), t.rowSource())
	var checksum string
	if err := db.QueryRow(ctx, query).Scan(&checksum); err != nil {
		return "", fmt.Errorf("read the configuration rows of %s: %w", t.Name, err)
	}
	return checksumPrefix + checksum, nil
}

// admitsReported reports whether the tracker may go by the event trigger's facts on a table. Those of an extension's
// table count only while it is streamed, since they lack its checksum and the streamer's own right to read it.
func (t *tracker) admitsReported(facts *tableFacts) bool {
	if facts.Extension == nil {
		return !t.isWorkTable(facts.OID, facts.Name)
	}
	e := t.entries[facts.OID]
	return e.captured() && !e.Facts.polled() && facts.streamsConfiguration()
}

var (
	repackTable  = regexp.MustCompile(`^(table|log)_\d+$`)
	squeezeTable = regexp.MustCompile(`^tmp_(\d+)$`)
)

// isWorkTable reports whether a table that the stream shows, and that is not captured, is one that pg_repack or
// pg_squeeze fills with another's rows. Both name it after that table's OID. A poll does not ask, since it knows
// pg_repack's by their schema and never sees pg_squeeze's. So it captures a user's table of such a name.
func (t *tracker) isWorkTable(oid uint32, name change.Name) bool {
	if t.entries[oid].captured() {
		return false
	}
	if match := squeezeTable.FindStringSubmatch(name.Name); match != nil {
		original, err := strconv.ParseUint(match[1], 10, 32)
		return err == nil && t.entries[uint32(original)] != nil
	}
	return name.Schema == "repack" && repackTable.MatchString(name.Name)
}
