package postgres

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/connect/pgconnect"
	"github.com/waltrail/waltrail/streamer/privacy"
)

func (t *tableFacts) forRules() *privacy.Facts {
	facts := &privacy.Facts{
		ID:       t.OID,
		Name:     t.Name,
		Full:     t.Full,
		Describe: func() *change.Table { return description(t, nil, nil, false) },
		FullFix: fmt.Sprintf(
			"ALTER TABLE %s REPLICA IDENTITY FULL, or USING INDEX one that has the column",
			pgconnect.Table(t.Name),
		),
	}
	if t.Root != nil {
		facts.RootID = t.Root.OID
		facts.Root = &t.Root.Name
	}
	for _, c := range t.Columns {
		facts.Columns = append(facts.Columns, privacy.Column{
			Num:       c.Num,
			ID:        c.ID,
			Name:      c.Name,
			Generated: c.Generated,
			Type:      logicalType(c),
			Address:   c.Base == pgtype.InetOID || c.Base == pgtype.MacaddrOID,
			Unsure:    c.Unsure,
		})
	}
	for i := 0; i < len(t.Identity) && !t.Partitioned; i++ {
		facts.Identity = append(facts.Identity, cmp.Or(t.column(t.Identity[i]), &columnFacts{}).Name)
	}
	return facts
}

func (s *Source) taken(c *catalog) (tables []*privacy.Facts) {
	for _, table := range c.Tables {
		if s.filter.Takes(table.names()...) {
			tables = append(tables, table.forRules())
		}
	}
	return tables
}

// reviewRules reads the catalog only if there are rules.
func (s *Source) reviewRules(ctx context.Context, book *privacy.Book) error {
	if !book.InUse() {
		return nil
	}
	catalog, err := s.describe(ctx, s.pool, nil)
	if err != nil {
		return err
	}
	return book.Review(s.taken(catalog), s.logger)
}

// checkRules refuses rules that a new archive would refuse, before a slot is made for it.
func (s *Source) checkRules(ctx context.Context) error {
	book := privacy.NewBook(s.options.Tables, s.options.Keys)
	if err := book.Unlock(ctx); err != nil {
		return err
	}
	return s.reviewRules(ctx, book)
}

func (e *examination) checkPersonalData(ctx context.Context) error {
	book := privacy.NewBook(e.options.Tables, e.options.Keys)
	catalog, err := e.describe(ctx, e.pool, nil)
	if err == nil {
		err = book.Review(e.taken(catalog), e.logger)
	}
	if err == nil {
		e.findings = append(e.findings, book.Unclassified(e.taken(catalog))...)
	}
	return err
}

// scrubbed returns facts that may be stored: without the defaults of the columns that a rule hides.
func (t *tracker) scrubbed(oid uint32, facts *tableFacts) *tableFacts {
	if facts == nil || !t.rules.HidesAny(oid) {
		return facts
	}
	clean := *facts
	clean.Columns = slices.Clone(facts.Columns)
	for i, c := range clean.Columns {
		if c.Missing != "" && (t.rules.Hides(oid, c.Num) || c.Unsure) {
			clean.Columns[i].Missing = "{NULL}"
		}
	}
	return &clean
}

// placesOf returns where a description has each of the source's columns, or -1 for one that it leaves out.
func placesOf(table *change.Table, columns []columnFacts) (positions []int) {
	byName := map[string]int{}
	for i, column := range table.Columns {
		byName[column.Name] = i + 1
	}
	for _, column := range columns {
		positions = append(positions, byName[column.Name]-1)
	}
	return positions
}

// noteEntry asks for a copy, once in a transaction, if a row came into the filter without its large values.
func (s *session) noteEntry(r *relation, c *change.Change) {
	if r.enteredIn != s.tx.id && lacksValues(c) {
		r.enteredIn = s.tx.id
		s.emit(change.Schema, r.table, change.Marker{What: staleEntered, Stale: staleEntered})
		s.tracker.owe(r.entry)
		s.tracker.save(r.RelationID)
	}
}

func lacksValues(c *change.Change) bool {
	for i, value := range c.After {
		if value.Presence == change.Absent && !c.Table.Columns[i].Unsent {
			return true
		}
	}
	return false
}
