package diff

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/streamer"
	"github.com/waltrail/waltrail/tables/history"
	"github.com/waltrail/waltrail/tables/rowstore"
	"github.com/waltrail/waltrail/tables/state"
)

// The sides of a tally.
const (
	inSource = iota
	inArchive
)

// pair is a table that both sides have.
type pair struct {
	Table
	part  *state.Part
	tally *rowstore.Tally
	// key and columns say where the archive's rows have the key, and the columns that are compared.
	key, columns []int
	values       change.Row
	encoded      []byte
	// unsure has the keys that changed while the snapshot was being taken.
	unsure map[string]bool
}

// compare reads the source first, and closes the snapshot before the slower work on the archive.
// The snapshot may lack the changes behind the seq since.
func compare(
	ctx context.Context,
	snapshot streamer.Snapshot,
	view *history.View,
	since int64,
	cut state.Cut,
	wanted func(*change.Table) bool,
	options Options,
) (map[change.Name]Table, error) {
	rows, err := rowstore.Open(view)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	results := map[change.Name]Table{}
	live := map[change.Name]*change.Table{}
	for _, table := range snapshot.Tables() {
		if wanted(table) {
			live[table.Name] = table
			results[table.Name] = Table{
				Name:    table.Name,
				LSN:     snapshot.LSN(),
				Problem: "the archive does not have it",
				again:   true,
			}
		}
	}
	planned := state.Plan(view.Catalog, cut)
	pairs := map[int64]*pair{}
	for _, table := range planned {
		for _, part := range table.Parts {
			if !wanted(part.Table) {
				continue
			}
			p := &pair{
				Table: Table{Name: part.Name, LSN: snapshot.LSN(), InsertOnly: part.InsertOnly},
				part:  part,
				tally: rows.NewTally(),
			}
			if err := p.readSource(ctx, snapshot, live[part.Name], options); err != nil {
				return nil, fmt.Errorf("read table %s: %w", part.Name, err)
			}
			results[part.Name] = p.Table
			if p.Problem == "" {
				pairs[part.ID] = p
			}
		}
	}
	snapshot.Close()

	for _, table := range planned {
		if table.Parts = slices.DeleteFunc(
			table.Parts,
			func(part *state.Part) bool { return pairs[part.ID] == nil },
		); len(
			table.Parts,
		) == 0 {
			continue
		}
		if err := readArchive(ctx, rows, view, table, cut, pairs); err != nil {
			return nil, err
		}
		for _, part := range table.Parts {
			p := pairs[part.ID]
			err := p.findUnsure(ctx, view, since, cut)
			if err == nil {
				err = p.tally.Drain(func(m rowstore.Match) error {
					p.judge(m, options.Share < 1)
					return nil
				})
			}
			if err != nil {
				return nil, err
			}
			if p.repair != nil && int64(len(p.Keys)) < p.Missing+p.Extra+p.Different {
				p.repair.Keys = nil
			}
			results[part.Name] = p.Table
		}
	}
	return results, nil
}

func (p *pair) readSource(ctx context.Context, snapshot streamer.Snapshot, live *change.Table, options Options) error {
	switch {
	case p.part.Stale != "":
		p.Problem = "it waits for a copy, because " + p.part.Stale
		p.again = true
		return nil
	case live == nil:
		p.Problem = "the source does not have it, or does not capture it"
		p.again = true
		return nil
	}
	if documents, shaped := snapshot.(streamer.Documents); shaped {
		documents.Shape(live, p.part.Table)
	}
	p.repair = &request.Copy{Table: p.part.ID, Differs: true, KeyColumns: p.part.Key}
	var positions []int
	for i, column := range p.part.Columns {
		positions = append(
			positions,
			slices.IndexFunc(live.Columns, func(c change.Column) bool { return c.Name == column.Name }),
		)
		if !column.Unsent {
			p.columns = append(p.columns, i)
		}
	}
	if slices.Contains(positions, -1) || len(live.Columns) != len(p.part.Columns)+len(p.part.Omitted) {
		p.Problem = "its columns are not those that the archive has"
		p.again = true
		p.repair = nil
		return nil
	}
	for _, id := range p.part.Key {
		p.key = append(p.key, p.part.Position(id))
	}
	// The source's rows go through the rules that the archive has on record.
	if err := options.Keys.UnlockTable(ctx, p.part.Table, change.Hash, change.Encrypt); err != nil {
		return err
	}
	guard := rowfilter.NewGuard(p.part.Table, options.Keys)
	row := make(change.Row, len(positions))
	err := snapshot.Read(ctx, live, options.Share, func(values change.Row) error {
		for i, position := range positions {
			row[i] = values[position]
		}
		if !guard.Pass(row) {
			return nil
		}
		p.Rows++
		return p.add(inSource, row)
	})
	if errors.Is(err, streamer.ErrOutdated) {
		p.Problem = "it was not compared, because " + err.Error()
		p.again = true
		p.repair = nil
		err = nil
	}
	return err
}

func readArchive(
	ctx context.Context,
	rows *rowstore.Store,
	view *history.View,
	table state.Table,
	cut state.Cut,
	pairs map[int64]*pair,
) error {
	readers := map[*state.Part]*state.Reader{}
	for _, part := range table.Parts {
		readers[part] = state.NewReader(view.Descriptions.Describe, part.Table, part.Table)
	}
	rows.OnMisfit = func(part *state.Part) { pairs[part.ID].Problem = "some of its changes do not fit the rows before them" }
	return rows.PartRows(ctx, table, cut, func(part *state.Part, row state.Row) error {
		return pairs[part.ID].add(inArchive, readers[part].Read(row))
	})
}

func (p *pair) encode(row change.Row, positions []int) []byte {
	p.values = p.values[:0]
	for _, position := range positions {
		p.values = append(p.values, row[position])
	}
	p.encoded = change.AppendRow(p.encoded[:0], p.values)
	return p.encoded
}

// identify returns what a row is matched by, and what else of it is compared.
func (p *pair) identify(row change.Row) (key, rest []byte) {
	digest := sha256.Sum256(p.encode(row, p.columns))
	if p.part.Apply != change.Keyed {
		return digest[:16], nil
	}
	return p.encode(row, p.key), digest[:16]
}

func (p *pair) add(side byte, row change.Row) error {
	key, rest := p.identify(row)
	return p.tally.Add(side, key, rest)
}

func (p *pair) findUnsure(ctx context.Context, view *history.View, since int64, cut state.Cut) error {
	if since >= cut.Seq {
		return nil
	}
	reader := state.NewReader(view.Descriptions.Describe, p.part.Table, p.part.Table)
	p.unsure = map[string]bool{}
	return view.Scan(ctx, p.part.Shown().ID, since+1, cut.Seq, func(c *change.Change) error {
		if c.Op == change.Truncate {
			p.Problem = "it was not compared, because " + streamer.ErrOutdated.Error()
			p.again = true
			p.repair = nil
		}
		for _, row := range []change.Row{c.Before, c.After} {
			if len(row) > 0 && c.CopyID == 0 {
				key, _ := p.identify(reader.Project(c.Table.SchemaID, row))
				p.unsure[string(key)] = true
			}
		}
		return nil
	})
}

func (p *pair) judge(m rowstore.Match, sampled bool) {
	if p.again || p.unsure[string(m.Key)] {
		return
	}
	var how string
	switch surplus := m.Rows[inArchive] - m.Rows[inSource]; {
	case surplus < 0:
		how = "missing"
		p.Missing = p.Missing - surplus
	case surplus > 0 && !sampled:
		how = "extra"
		p.Extra += surplus
	case !m.Alike:
		how = "different"
		p.Different++
	}
	if how == "" || p.part.Apply != change.Keyed || len(p.Keys) == request.MaxKeys {
		return
	}
	values, _ := change.ReadRow(m.Key, nil)
	shown := map[string]string{}
	key := request.Key{}
	for i, value := range values {
		shown[p.part.Columns[p.key[i]].Name] = string(value.Text)
		key = append(key, append([]byte{}, value.Text...))
	}
	p.Keys, p.repair.Keys = append(p.Keys, Difference{how, shown}), append(p.repair.Keys, key)
}
