package foldtest

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/parquet/batchtest"
)

// Random returns a case of seeded changes to a keyed table: inserts, deletes, updates that change keys and leave TOAST
// values unsent, truncates, added columns, and copies with concurrent changes. The wanted rows are those of a map that
// plays the source. The case says nothing about restore --follow.
func Random(seed uint64) Case {
	schema := Keyed()
	source := &randomSource{random: rand.New(rand.NewPCG(seed, 0)), table: &schema, rows: map[int][]string{}}
	const rounds = 4
	for range rounds {
		source.round()
	}

	script := func(s *Script) {
		table := s.Create(Keyed())
		for _, step := range source.steps {
			table = step(s, table)
		}
	}
	return Case{Name: fmt.Sprint("seed ", seed), Script: script, Want: source.lines()}
}

// randomSource changes its rows at random, and records what a streamer would write.
type randomSource struct {
	random *rand.Rand
	table  *change.Table
	rows   map[int][]string
	// steps each write something under the table's present schema, and return its schema afterwards.
	steps []func(*Script, *change.Table) *change.Table
}

func (r *randomSource) lines() []string {
	var lines []string
	for _, key := range slices.Sorted(maps.Keys(r.rows)) {
		lines = append(lines, Line(batchtest.Row(r.rows[key]...)))
	}
	return lines
}

// round adds one batch. It has a transaction, and perhaps a new column before that or a copy around it.
func (r *randomSource) round() {
	if r.random.IntN(4) == 0 {
		r.addColumn()
	}
	copies := r.random.IntN(4) == 0
	snapshotRows := r.lines()
	var changes []change.Change
	for range 25 {
		changes = append(changes, r.change())
	}

	r.steps = append(r.steps, func(s *Script, table *change.Table) *change.Table {
		snapshot := s.Snapshot()
		transaction := slices.Clone(changes)
		for i := range transaction {
			transaction[i].Table = table
		}
		s.Commit(transaction...)
		if copies {
			s.Chunk(table, change.Marker{FromSeq: snapshot}, snapshotRows...)
		}
		s.CatchUp()
		return table
	})
}

func (r *randomSource) addColumn() {
	id := int32(len(r.table.Columns) + 1)
	var fill *string
	value := batchtest.Null
	if r.random.IntN(2) == 0 {
		value = "default"
		fill = &value
	}
	for key, row := range r.rows {
		r.rows[key] = append(row, value)
	}

	altered := WithColumn(r.table, id, fmt.Sprint("c", id), fill)
	r.table = &altered
	r.steps = append(r.steps, func(s *Script, _ *change.Table) *change.Table {
		return s.Alter(altered, change.Marker{What: "add column"})
	})
}

// change makes one change to the rows, and returns it as PostgreSQL would send it.
func (r *randomSource) change() change.Change {
	const keys = 10
	if r.random.IntN(80) == 0 {
		clear(r.rows)
		return batchtest.Truncate(nil)
	}

	key := r.random.IntN(keys)
	old := r.rows[key]
	if old == nil {
		r.rows[key] = r.newRow(key)
		return batchtest.Insert(nil, batchtest.Row(r.rows[key]...))
	}

	delete(r.rows, key)
	before := make(change.Row, len(old))
	before[0] = change.Text([]byte(old[0]))
	if r.random.IntN(5) == 0 {
		return batchtest.Delete(nil, before)
	}

	newKey := r.random.IntN(keys)
	if r.rows[newKey] != nil {
		newKey = key
	}
	if newKey == key {
		before = nil
	}
	row := r.newRow(newKey)
	sent := slices.Clone(row)
	for i := 1; i < len(row); i++ {
		if r.random.IntN(3) > 0 {
			row[i] = old[i]
			sent[i] = batchtest.Unsent
		}
	}
	r.rows[newKey] = row
	return batchtest.Update(nil, before, batchtest.Row(sent...))
}

func (r *randomSource) newRow(key int) []string {
	row := []string{strconv.Itoa(key)}
	for len(row) < len(r.table.Columns) {
		value := fmt.Sprint("v", r.random.IntN(1000))
		if r.random.IntN(8) == 0 {
			value = batchtest.Null
		}
		row = append(row, value)
	}
	return row
}

// WithRandom returns Cases, followed by Random for the first seeds.
func WithRandom(seeds uint64) []Case {
	cases := Cases()
	for seed := range seeds {
		cases = append(cases, Random(seed))
	}
	return cases
}
