package foldtest

import (
	"slices"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/parquet/batchtest"
)

// Cases returns the shared cases. In each, body stands for a column with TOAST values.
func Cases() []Case {
	return slices.Concat(keyCases, toastCases, truncateCases, keylessCases, schemaCases, copyCases, partitionCases)
}

var keyCases = []Case{
	{
		Name: "inserts, updates and deletes",
		Script: func(s *Script) {
			t := s.Filled(Keyed(), "1|a|x", "2|b|y", "3|c|z")
			s.Commit(Update(t, "", "1|a2|<null>"), Delete(t, "2|<unsent>|<unsent>"), Insert(t, "4||w"))
			s.Commit(Update(t, "", "4|d|"), Insert(t, "5|e|v"), Delete(t, "5|<unsent>|<unsent>"))
		},
		Want: []string{"1|a2|<null>", "3|c|z", "4|d|"},
	},
	{
		Name: "a key changes and is used again",
		Script: func(s *Script) {
			t := s.Filled(Keyed(), "1|a|x", "2|b|y")
			s.Commit(Update(t, "1|<unsent>|<unsent>", "7|a|x"), Insert(t, "1|new|w"))
			s.Commit(Delete(t, "2|<unsent>|<unsent>"), Insert(t, "2|again|<null>"))
		},
		Want: []string{"1|new|w", "2|again|<null>", "7|a|x"},
	},
	{
		Name: "two rows swap keys",
		Script: func(s *Script) {
			t := s.Filled(Keyed(), "1|a|x", "2|b|y")
			s.Commit(
				Update(t, "1|<unsent>|<unsent>", "0|a|x"),
				Update(t, "2|<unsent>|<unsent>", "1|b|y"),
				Update(t, "0|<unsent>|<unsent>", "2|a|x"),
			)
		},
		Want: []string{"1|b|y", "2|a|x"},
	},
	{
		Name: "a key of two columns",
		Script: func(s *Script) {
			schema := Keyed()
			schema.Key = []int32{1, 2}
			schema.PrimaryKey = schema.Key
			t := s.Filled(schema, "1|a|x", "1|b|y", "2|a|z")
			s.Commit(Delete(t, "1|a|<unsent>"), Update(t, "2|a|<unsent>", "2|b|z"), Update(t, "", "1|b|<unsent>"))
		},
		Want: []string{"1|b|y", "2|b|z"},
	},
}

var toastCases = []Case{
	{
		Name: "a TOAST value stays through updates",
		Script: func(s *Script) {
			t := s.Filled(Keyed(), "1|a|big")
			s.Commit(Update(t, "", "1|b|<unsent>"), Update(t, "", "1|c|<unsent>"))
			s.CatchUp()
			s.Commit(Update(t, "", "1|d|<unsent>"), Insert(t, "2|e|huge"), Update(t, "", "2|f|<unsent>"))
		},
		Want: []string{"1|d|big", "2|f|huge"},
	},
	{
		Name: "an unsent value is the latest one, even NULL",
		Script: func(s *Script) {
			t := s.Filled(Keyed(), "1|a|big", "2|b|big")
			s.Commit(Update(t, "", "1|a|<null>"), Update(t, "", "2|<unsent>|bigger"))
			s.Commit(Update(t, "", "1|a2|<unsent>"), Update(t, "", "2|<unsent>|<unsent>"))
		},
		Want: []string{"1|a2|<null>", "2|b|bigger"},
	},
	{
		Name: "a TOAST value follows its row through key changes",
		Script: func(s *Script) {
			t := s.Filled(Keyed(), "1|a|big")
			s.Commit(Update(t, "1|<unsent>|<unsent>", "2|a|<unsent>"), Insert(t, "1|other|small"))
			s.Commit(Update(t, "2|<unsent>|<unsent>", "3|b|<unsent>"))
		},
		Want: []string{"1|other|small", "3|b|big"},
	},
	{
		Name: "TOAST values follow a swap of keys",
		Script: func(s *Script) {
			t := s.Filled(Keyed(), "1|a|first", "2|b|second")
			s.Commit(
				Update(t, "1|<unsent>|<unsent>", "0|a|<unsent>"),
				Update(t, "2|<unsent>|<unsent>", "1|b|<unsent>"),
				Update(t, "0|<unsent>|<unsent>", "2|a|<unsent>"),
			)
		},
		Want: []string{"1|b|second", "2|a|first"},
	},
	{
		Name: "a moved TOAST value is overwritten",
		Script: func(s *Script) {
			t := s.Filled(Keyed(), "1|a|big")
			s.Commit(Update(t, "1|<unsent>|<unsent>", "2|a|<unsent>"))
			s.Commit(Update(t, "", "2|a|small"))
		},
		Want: []string{"2|a|small"},
	},
}

var truncateCases = []Case{
	{
		Name: "a truncate in the middle of a transaction",
		Script: func(s *Script) {
			t := s.Filled(Keyed(), "1|a|x", "2|b|y")
			s.Commit(Insert(t, "3|c|z"), batchtest.Truncate(t), Insert(t, "1|new|big"), Update(t, "", "1|b|<unsent>"))
		},
		Want:          []string{"1|b|big"},
		FollowRefills: true,
	},
	{
		Name: "a second truncate leaves nothing",
		Script: func(s *Script) {
			t := s.Filled(Keyed(), "1|a|x")
			s.Commit(batchtest.Truncate(t), Insert(t, "2|b|y"))
			s.CatchUp()
			s.Commit(batchtest.Truncate(t))
		},
		FollowRefills: true,
	},
}

var keylessCases = []Case{
	{
		Name: "equal rows are counted",
		Script: func(s *Script) {
			t := s.Filled(Keyless(), "1|a|x", "1|a|x", "1|a|x", "2|<null>|", "2|<null>|", "2||<null>")
			s.Commit(Delete(t, "1|a|x"), Update(t, "2|<null>|", "1|a|x"), Insert(t, "1|a|x"))
			s.CatchUp()
			s.Commit(Delete(t, "1|a|x"))
		},
		Want: []string{"1|a|x", "1|a|x", "1|a|x", "2|<null>|", "2||<null>"},
	},
	{
		Name: "a deferrable key is shared for a moment",
		Script: func(s *Script) {
			schema := Keyless()
			schema.PrimaryKey = []int32{1}
			schema.Deferrable = true
			t := s.Filled(schema, "1|a|x", "2|b|y")
			s.Commit(Update(t, "1|a|x", "2|a|x"), Update(t, "2|b|y", "1|b|y"))
		},
		Want: []string{"1|b|y", "2|a|x"},
	},
	{
		Name: "an insert-only table has equal rows",
		Script: func(s *Script) {
			schema := Keyless()
			schema.FullBefore = false
			schema.InsertOnly = true
			t := s.Filled(schema, "1|a|x")
			s.Commit(Insert(t, "1|a|x"), Insert(t, "2|b|y"))
		},
		Want: []string{"1|a|x", "1|a|x", "2|b|y"},
	},
	{
		Name: "rows with no key become equal when a column is dropped",
		Script: func(s *Script) {
			t := s.Filled(Keyless(), "1|a|x", "1|a|y", "1|a|z")
			t = s.DDL(WithoutColumn(t, 2), "ALTER TABLE items DROP body")
			s.Commit(Delete(t, "1|a"))
		},
		Want:          []string{"1|a", "1|a"},
		FollowRefills: true,
	},
	{
		Name: "a row with no key is found by an added column's default",
		Script: func(s *Script) {
			t := s.Filled(Keyless(), "1|a|x", "2|b|y")
			t = s.DDL(WithColumn(t, 4, "note", new("old")), "ALTER TABLE items ADD note text")
			s.Commit(Delete(t, "1|a|x|old"))
		},
		Want:          []string{"2|b|y|old"},
		FollowRefills: true,
	},
}

var schemaCases = []Case{
	{
		Name: "a column is added",
		Script: func(s *Script) {
			t := s.Filled(Keyed(), "1|a|x", "2|b|big")
			t = s.DDL(WithColumn(t, 4, "note", nil), "ALTER TABLE items ADD note text")
			s.Commit(Update(t, "", "2|b|<unsent>|n"), Insert(t, "3|c|z|m"))
		},
		Want:          []string{"1|a|x|<null>", "2|b|big|n", "3|c|z|m"},
		FollowRefills: true,
	},
	{
		Name: "a column is added with a default",
		Script: func(s *Script) {
			t := s.Filled(Keyed(), "1|a|x", "2|b|y")
			t = s.DDL(WithColumn(t, 4, "note", new("it's {old}")), "ALTER TABLE items ADD note text")
			s.Commit(Update(t, "", "2|b2|y|<unsent>"), Insert(t, "3|c|z|<null>"))
		},
		Want:          []string{"1|a|x|it's {old}", "2|b2|y|it's {old}", "3|c|z|<null>"},
		FollowRefills: true,
	},
	{
		Name: "a column is dropped, and another takes its name",
		Script: func(s *Script) {
			t := s.Filled(Keyed(), "1|secret|x", "2|secret|big")
			t = s.DDL(WithoutColumn(t, 1), "ALTER TABLE items DROP name")
			s.Commit(Update(t, "", "2|<unsent>"))
			s.CatchUp()
			t = s.DDL(WithColumn(t, 4, "name", nil), "ALTER TABLE items ADD name text")
			s.Commit(Insert(t, "3|z|c"))
		},
		Want:          []string{"1|x|<null>", "2|big|<null>", "3|z|c"},
		FollowRefills: true,
	},
	{
		Name: "two columns swap names",
		Script: func(s *Script) {
			t := s.Filled(Keyed(), "1|a|big")
			s.Commit(Update(t, "", "1|b|<unsent>"))
			swapped := Keyed()
			swapped.Columns[1].Name = "body"
			swapped.Columns[2].Name = "name"
			t = s.DDL(swapped, "ALTER TABLE items RENAME name TO old; "+
				"ALTER TABLE items RENAME body TO name; ALTER TABLE items RENAME old TO body")
			s.Commit(Update(t, "", "1|c|<unsent>"))
		},
		Want:          []string{"1|c|big"},
		FollowRefills: true,
	},
	{
		Name: "another column becomes the key, and the old one is dropped",
		Script: func(s *Script) {
			t := s.Filled(Keyed(), "1|a|big", "2|b|y", "3|c|z")
			s.Commit(Delete(t, "3|<unsent>|<unsent>"))
			rekeyed := WithoutColumn(t, 0)
			rekeyed.Key = []int32{2}
			rekeyed.PrimaryKey = rekeyed.Key
			t = s.DDL(rekeyed, "ALTER TABLE items DROP id, ADD PRIMARY KEY (name)")
			s.Commit(Update(t, "a|<unsent>", "d|<unsent>"), Delete(t, "b|<unsent>"))
		},
		Want:          []string{"d|big"},
		FollowRefills: true,
	},
}

var copyCases = []Case{
	{
		Name: "changes come between a copy's snapshot and its rows",
		Script: func(s *Script) {
			t := s.Uncopied(Keyed())
			s.Commit(Insert(t, "1|a|big"), Delete(t, "9|<unsent>|<unsent>"))
			snapshot := s.Snapshot()
			s.Commit(Update(t, "", "1|a2|<unsent>"), Delete(t, "2|<unsent>|<unsent>"), Insert(t, "4|d|w"))
			s.Chunk(t, change.Marker{FromSeq: snapshot}, "1|a|big", "2|b|y", "3|c|huge")
			s.CatchUp()
			s.Commit(Update(t, "", "3|c2|<unsent>"))
		},
		Want: []string{"1|a2|big", "3|c2|huge", "4|d|w"},
	},
	{
		Name: "a copy of equal rows, with a concurrent delete",
		Script: func(s *Script) {
			t := s.Uncopied(Keyless())
			snapshot := s.Snapshot()
			s.Commit(Delete(t, "1|a|x"))
			s.Chunk(t, change.Marker{FromSeq: snapshot}, "1|a|x", "1|a|x", "1|a|x")
		},
		Want: []string{"1|a|x", "1|a|x"},
	},
	{
		Name: "changes come between the chunks of a copy",
		Script: func(s *Script) {
			t := s.Uncopied(Keyed())
			first := s.Chunk(t, change.Marker{FromSeq: s.Snapshot(), More: true}, "1|a|big", "2|b|y")
			// Rows 5, 6 and 7 are not copied yet. Row 7 moves into the range that is, so the next chunk has it too.
			s.Commit(Update(t, "", "1|a2|<unsent>"), Update(t, "", "5|e2|<unsent>"), Delete(t, "6|<unsent>|<unsent>"))
			s.Commit(Update(t, "7|<unsent>|<unsent>", "0|g|<unsent>"), Insert(t, "8|h|u"))
			snapshot := s.Snapshot()
			s.Commit(Update(t, "", "5|e3|<unsent>"), Delete(t, "8|<unsent>|<unsent>"))
			s.Chunk(t, change.Marker{FromSeq: snapshot, Follows: first}, "0|g|moved", "5|e2|huge", "8|h|u")
		},
		Want: []string{"0|g|moved", "1|a2|big", "2|b|y", "5|e3|huge"},
	},
	{
		Name: "a truncate follows a copy's snapshot",
		Script: func(s *Script) {
			t := s.Uncopied(Keyed())
			snapshot := s.Snapshot()
			s.Commit(batchtest.Truncate(t), Insert(t, "2|new|w"))
			s.Chunk(t, change.Marker{FromSeq: snapshot}, "1|a|x", "2|b|y")
		},
		Want: []string{"2|new|w"},
	},
	{
		Name: "a copy that never ends does not count",
		Script: func(s *Script) {
			t := s.Filled(Keyed(), "1|a|x")
			s.CopyRows(t, s.BeginCopy(t), Row("1|wrong|wrong"), Row("2|wrong|wrong"))
			s.Commit(Update(t, "", "1|a2|<unsent>"))
		},
		Want: []string{"1|a2|x"},
	},
	{
		Name: "a copy heals a gap",
		Script: func(s *Script) {
			t := s.Filled(Keyed(), "1|a|x", "2|deleted in the gap|y")
			s.Gap()
			s.Commit(Update(t, "", "3|c|<unsent>"))
			s.Chunk(t, change.Marker{FromSeq: s.Snapshot()}, "1|a|changed in the gap", "3|c|z")
			s.Commit(Update(t, "", "1|a2|<unsent>"))
		},
		Want:          []string{"1|a2|changed in the gap", "3|c|z"},
		FollowRefills: true,
	},
	{
		Name: "a gap is not healed",
		Script: func(s *Script) {
			t := s.Filled(Keyed(), "1|a|x")
			s.Gap()
			s.Commit(Delete(t, "2|<unsent>|<unsent>"), Insert(t, "3|c|z"))
		},
		// The other folds give what they know, and leave it to their callers to ask whether the table is stale.
		Want:          []string{"1|a|x", "3|c|z"},
		SQLRefusal:    "the table is stale: changes were lost",
		FollowRefusal: "public.items is stale",
	},
	{
		Name: "a repair corrects, adds and removes rows",
		Script: func(s *Script) {
			t := s.Filled(Keyed(), "1|a|x", "2|wrong|wrong", "3|not in the source|z")
			snapshot := s.Snapshot()
			s.Commit(Update(t, "", "2|b2|<unsent>"))
			s.CatchUp()

			repair := s.BeginCopy(t)
			s.CopyRows(t, repair, Row("2|b|right"), Row("4|missing|w"))
			gone := Delete(t, "3|<unsent>|<unsent>")
			gone.CopyID = repair
			s.Append(gone)
			s.EndCopy(t, repair, change.Marker{FromSeq: snapshot, Rows: 3, Repair: true})
		},
		Want:          []string{"1|a|x", "2|b2|right", "4|missing|w"},
		FollowRefills: true,
	},
}

var partitionCases = []Case{
	{
		Name: "a row moves to another partition",
		Script: func(s *Script) {
			low, high := s.Partitioned()
			s.Commit(Insert(low, "1|a|x"), Insert(high, "11|b|big"))
			s.CatchUp()
			s.Commit(Delete(low, "1|<unsent>|<unsent>"), Insert(high, "12|a|x"), Update(high, "", "11|b2|<unsent>"))
		},
		Want: []string{"11|b2|big", "12|a|x"},
	},
	{
		Name: "one partition is truncated",
		Script: func(s *Script) {
			low, high := s.Partitioned()
			s.Commit(Insert(low, "1|a|x"), Insert(high, "11|b|y"))
			s.CatchUp()
			s.Commit(batchtest.Truncate(low), Insert(low, "2|c|z"))
		},
		Want:          []string{"2|c|z", "11|b|y"},
		FollowRefills: true,
	},
	{
		Name: "a partition is dropped",
		Script: func(s *Script) {
			low, high := s.Partitioned()
			s.Commit(Insert(low, "1|a|x"), Insert(high, "11|b|y"))
			s.CatchUp()
			s.Mark(change.Change{Op: change.Schema, Table: low}, change.Marker{Gone: change.Dropped})
		},
		Want:          []string{"11|b|y"},
		FollowRefills: true,
	},
}
