package rowhistory

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/codec/mask"
	"github.com/waltrail/waltrail/internal/codec/mongodoc"
	"github.com/waltrail/waltrail/internal/filter/rowfilter"
	"github.com/waltrail/waltrail/internal/problem"
	"github.com/waltrail/waltrail/parquet"
	"github.com/waltrail/waltrail/tables/history"
)

// Condition asks for one of some values in a column, which goes by its latest name.
type Condition struct {
	Column string
	// Typed values must suit the column. Linked ones come from another column, and of Hashed ones only the hashes are known.
	Typed, Linked, Hashed []string
}

// Conditions returns those of a filter.
func Conditions(filter rowfilter.Filter) (conditions []Condition) {
	for _, name := range filter.Columns() {
		conditions = append(conditions, Condition{Column: name, Typed: filter[name]})
	}
	return conditions
}

// Selector tells the rows that meet all of some conditions, under each description that a table has had.
type Selector struct {
	// Hidden names the columns that a rule has at times redacted or left out, so that some rows cannot be told.
	Hidden []string
	// Keys is Query.Keys, if the conditions give one key.
	Keys []*change.Change

	tests map[int64][]*test
}

// test is a condition under one description.
type test struct {
	// position is -1 if the description lacks the column, and then always is the answer.
	position int
	always   bool
	column   change.Column
	masker   *mask.Masker
	// values and lower, which has the typed ones in lowercase, are under the column's mask.
	values, lower rowfilter.Values
	hashed        map[string]bool
	// field, if set, is still inside the document at the position.
	field string
}

// Positions returns, by schema id, where each of a table's descriptions has the column with a latest name. Dropped columns count.
func Positions(view *history.View, table int64, name string) (map[int64]int, error) {
	named := &change.Table{Name: view.Tables[table].Source}
	ids := map[string][]int32{}
	for _, field := range view.Tables[table].Fields {
		if ids[field.Source] = append(ids[field.Source], field.Column); len(ids[field.Source]) == 1 {
			named.Columns = append(named.Columns, change.Column{Name: field.Source})
		}
	}
	bindings := view.BindingsOf(table)
	named.Omitted = bindings[len(bindings)-1].Omitted
	at, err := rowfilter.Locate(named, name)
	if err != nil {
		return nil, err
	}
	positions := map[int64]int{}
	wanted := ids[named.Columns[at].Name]
	for _, b := range bindings {
		positions[b.SchemaID] = slices.IndexFunc(
			b.Columns,
			func(c change.Column) bool { return slices.Contains(wanted, c.ID) },
		)
		if i := slices.IndexFunc(
			b.Omitted,
			func(o change.Omitted) bool { return slices.Contains(wanted, o.ID) },
		); i >= 0 {
			positions[b.SchemaID] = omitted
		}
	}
	return positions, nil
}

// omitted is the position of a column that a rule leaves out.
const omitted = -2

// NewSelector binds conditions to the table's family. A relative that lacks a column has no rows that meet them.
func NewSelector(
	ctx context.Context,
	view *history.View,
	table int64,
	conditions []Condition,
	keys *mask.Keyring,
) (*Selector, error) {
	s := &Selector{tests: map[int64][]*test{}}
	for _, condition := range conditions {
		for _, relative := range Family(view, table) {
			positions, err := Positions(view, relative, condition.Column)
			if err != nil && relative == table {
				return nil, err
			}
			b := binder{Condition: condition, keys: keys, own: relative == table, known: map[columnForm]*test{}}
			if err := s.bind(ctx, &b, view.BindingsOf(relative), positions); err != nil {
				return nil, err
			}
		}
	}
	s.Keys = s.keysOf(view)
	return s, nil
}

// columnForm is what decides how a column holds a value.
type columnForm struct {
	sourceType, baseType string
	mask                 change.Mask
}

type binder struct {
	Condition
	keys *mask.Keyring
	own  bool
	// known saves spelling many values for each of many partitions.
	known map[columnForm]*test
	// fits has the typed values that suit some type of the column, and misfit is why one did not.
	fits   map[string]bool
	misfit error
}

func (s *Selector) bind(ctx context.Context, b *binder, bindings []*parquet.Binding, positions map[int64]int) error {
	b.fits = map[string]bool{}
	// filled says, by part, whether the rows that are older than the column meet the condition.
	filled := map[int64]bool{}
	for _, binding := range slices.Backward(bindings) {
		t := &test{position: -1, always: filled[binding.ID]}
		switch at, found := positions[binding.SchemaID]; {
		case at == omitted, found && at >= 0 && binding.Columns[at].Mask == change.Redact:
			t.always = false
			if !slices.Contains(s.Hidden, b.Column) {
				s.Hidden = append(s.Hidden, b.Column)
			}
		case found && at < 0 && binding.Dialect == change.MongoDB && len(binding.Find(mongodoc.DocumentColumn)) == 1:
			made, err := b.test(
				ctx,
				binding.Table,
				change.Column{Name: b.Column, Type: change.Type{Kind: change.String}, SourceType: change.BSONValue},
			)
			if err != nil {
				return err
			}
			*t = *made
			t.position = binding.Find(mongodoc.DocumentColumn)[0]
			t.field = b.Column
		case found && at >= 0:
			made, err := b.test(ctx, binding.Table, binding.Columns[at])
			if err != nil {
				return err
			}
			*t = *made
			fill := binding.Columns[at].Fill
			t.position, filled[binding.ID] = at, fill != nil && t.has([]byte(*fill))
		}
		s.tests[binding.SchemaID] = append(s.tests[binding.SchemaID], t)
	}
	switch {
	case !b.own:
	case len(b.known) == 0:
		return problem.Newf("use another column", "column %q of %s is redacted", b.Column, bindings[0].Shown().Name)
	case slices.ContainsFunc(b.Typed, func(typed string) bool { return !b.fits[typed] }):
		return b.misfit
	}
	return nil
}

func (b *binder) test(ctx context.Context, table *change.Table, column change.Column) (*test, error) {
	form := columnForm{column.SourceType, column.BaseType, column.Mask}
	if b.known[form] != nil {
		return b.known[form], nil
	}
	var texts, lower []string
	for i, text := range slices.Concat(b.Typed, b.Linked) {
		if _, err := rowfilter.Spell(column, text); err != nil {
			b.misfit = cmp.Or(b.misfit, err)
		} else if texts = append(texts, text); i < len(b.Typed) {
			b.fits[text] = true
			lower = append(lower, strings.ToLower(text))
		}
	}
	if len(texts) > 0 || column.Mask == change.Encrypt {
		if err := b.keys.UnlockColumn(ctx, table, column); err != nil {
			return nil, err
		}
	}
	t := &test{column: column, masker: b.keys.Masker(), hashed: map[string]bool{}}
	for _, hash := range b.Hashed {
		t.hashed[hash] = true
	}
	// Each of these has just been spelt.
	t.values, _ = rowfilter.NewValues(column, texts)
	t.values = t.values.Masked(t.masker, column.Mask)
	if column.Type == (change.Type{Kind: change.String}) {
		t.lower, _ = rowfilter.NewValues(column, lower)
		t.lower = t.lower.Masked(t.masker, column.Mask)
	}
	b.known[form] = t
	return t, nil
}

func (t *test) has(text []byte) bool {
	if t.values.Has(text) || len(t.hashed) == 0 {
		return t.values.Has(text)
	}
	if t.column.Mask == change.Encrypt {
		text, _ = t.masker.Decrypt(text)
	}
	if t.column.Mask != change.Hash {
		text = t.masker.Text(change.Hash, text)
	}
	return t.hashed[string(text)]
}

func (t *test) resembles(text []byte) bool {
	var elements []json.RawMessage
	if t.column.SourceType == change.BSONValue && json.Unmarshal(text, &elements) == nil &&
		slices.ContainsFunc(
			elements,
			func(element json.RawMessage) bool { return t.resembles(bytes.Trim(element, `"`)) },
		) {
		return true
	}
	if t.column.Mask == "" && !t.has(text) {
		text = bytes.ToLower(bytes.TrimSpace(text))
	}
	return t.has(text) || t.lower.Has(text)
}

func (s *Selector) meets(c *change.Change, image change.Row, has func(*test, []byte) bool) bool {
	for _, t := range s.tests[c.Table.SchemaID] {
		if len(image) == 0 || t.position < 0 && !t.always {
			return false
		} else if t.position < 0 {
			continue
		}
		value := image[t.position]
		if t.field != "" {
			value = mongodoc.Field(value.Text, t.field)
		}
		if value.Presence != change.Present || !has(t, value.Text) {
			return false
		}
	}
	return true
}

// Takes is a Query.Wants.
func (s *Selector) Takes(c *change.Change, image change.Row) bool {
	return s.meets(c, image, (*test).has)
}

// Resembles is Takes, whatever the letter case and the spaces around a value, and also inside a document's array.
func (s *Selector) Resembles(c *change.Change, image change.Row) bool {
	return s.meets(c, image, (*test).resembles)
}

// keysOf returns nil unless the conditions give one value for each key column of each description.
func (s *Selector) keysOf(view *history.View) (keys []*change.Change) {
	for id, tests := range s.tests {
		c := &change.Change{Op: change.Insert, Table: view.Descriptions.Describe(id)}
		c.After = make(change.Row, len(c.Table.Columns))
		for _, t := range tests {
			if only, one := t.values.Only(); one && t.position >= 0 && len(t.hashed) == 0 {
				c.After[t.position] = change.Text(only)
			}
		}
		if c.Table.Partitioned {
			continue
		}
		if !c.Table.HasKey() ||
			slices.ContainsFunc(
				c.Table.Key,
				func(id int32) bool { return c.After[c.Table.Position(id)].Presence == change.Absent },
			) {
			return nil
		}
		keys = append(keys, c)
	}
	return keys
}
