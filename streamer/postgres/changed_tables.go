package postgres

import (
	"context"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

// Describing every table can take megabytes. So a poll keeps a fingerprint of each table's catalog rows, and describes
// only the tables whose fingerprints have changed.

// sharedRows is the key of the fingerprint of the catalog rows that may concern any table, such as those of types.
const sharedRows = 0

// catalogMemory is what one poll leaves for the next.
type catalogMemory struct {
	fingerprints map[uint32]int64
	// dependent are the tables whose facts can change although their own catalog rows do not.
	dependent []*tableFacts
}

// describeChanged fills in a poll, and returns what to remember once it is applied. With no memory it describes all.
func (s *Source) describeChanged(ctx context.Context, p *poll, last *catalogMemory) (*catalogMemory, error) {
	// The fingerprints say which tables exist, so they must come from the same snapshot as the facts.
	tx, err := s.pool.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.RepeatableRead})
	if err != nil {
		return nil, err
	}
	defer func() { _ = tx.Rollback(ctx) }()

	memory := &catalogMemory{}
	memory.fingerprints, err = s.readFingerprints(ctx, tx)
	if err != nil {
		return nil, err
	}
	changed := last.changedIn(memory.fingerprints)
	p.catalog, err = s.describe(ctx, tx, changed)
	if err != nil {
		return nil, err
	}

	switch {
	case changed == nil:
	case mayAffectOthers(changed, p.catalog):
		p.catalog, err = s.describe(ctx, tx, nil)
		if err != nil {
			return nil, err
		}
	default:
		p.unchanged = withoutTables(memory.fingerprints, changed)
	}
	memory.dependent = slices.DeleteFunc(slices.Clone(p.catalog.Tables), (*tableFacts).standsAlone)
	return memory, nil
}

func (s *Source) readFingerprints(ctx context.Context, db rowQuerier) (map[uint32]int64, error) {
	var oids []uint32
	var sums []int64
	if err := db.QueryRow(ctx, s.sql.tableFingerprints).Scan(&oids, &sums); err != nil {
		return nil, err
	}
	fingerprints := make(map[uint32]int64, len(oids))
	for i, oid := range oids {
		fingerprints[oid] = sums[i]
	}
	return fingerprints, nil
}

// changedIn returns the tables that must be described again, or nil for all.
func (m *catalogMemory) changedIn(fingerprints map[uint32]int64) []uint32 {
	if m == nil || m.fingerprints[sharedRows] != fingerprints[sharedRows] {
		return nil
	}
	changed := []uint32{}
	for oid, fingerprint := range fingerprints {
		if before, known := m.fingerprints[oid]; !known || before != fingerprint {
			changed = append(changed, oid)
		}
	}
	for _, facts := range m.dependent {
		if _, exists := fingerprints[facts.OID]; exists {
			changed = append(changed, facts.OID)
		}
	}
	slices.Sort(changed)
	return slices.Compact(changed)
}

// mayAffectOthers reports whether a changed table has partitions or heirs, whose facts name it. A partition in the
// middle of a tree is not described, and so counts by its absence. Under TimescaleDB, any new table may mean that
// a hypertable is now compressed.
func mayAffectOthers(changed []uint32, c *sourceCatalog) bool {
	isParent := func(t *tableFacts) bool { return t.Partitioned || t.HasChildren }
	return c.Timescale || len(c.Tables)+len(c.LeftOut) < len(changed) || slices.ContainsFunc(c.Tables, isParent)
}

func withoutTables(fingerprints map[uint32]int64, changed []uint32) map[uint32]bool {
	rest := make(map[uint32]bool, len(fingerprints))
	for oid := range fingerprints {
		rest[oid] = true
	}
	for _, oid := range changed {
		delete(rest, oid)
	}
	return rest
}

// standsAlone reports whether the table's facts follow from its own catalog rows and the shared ones. They do not if
// it is polled, or has a column of a composite type, which may be the row type of another table.
func (t *tableFacts) standsAlone() bool {
	isComposite := func(shape string) bool { return strings.Contains(shape, ":") }
	hasComposite := func(c columnFacts) bool { return slices.ContainsFunc(c.Shape, isComposite) }
	return !t.polled() && !slices.ContainsFunc(t.Columns, hasComposite)
}

// polledRowsChanged reports whether a polled table's checksum differs from the remembered one, or cannot be read.
func (m *catalogMemory) polledRowsChanged(ctx context.Context, db rowQuerier) bool {
	if m == nil {
		return false
	}
	return slices.ContainsFunc(m.dependent, func(t *tableFacts) bool {
		if !t.polled() {
			return false
		}
		checksum, err := checksumOf(ctx, db, t)
		return err != nil || checksum != t.InsertFeed
	})
}
