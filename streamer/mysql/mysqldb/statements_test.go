package mysqldb

import (
	"errors"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
	"github.com/waltrail/waltrail/internal/request"
	"github.com/waltrail/waltrail/streamer"
	"github.com/waltrail/waltrail/streamer/capture"
)

func TestKeyRanges(t *testing.T) {
	table := &capture.Layout{
		Columns: []change.Column{
			NewColumn("b", "int", "int"), NewColumn("a", "int", "int"),
			NewColumn("e", "enum", "enum('x')"), NewColumn("z", "int", "int"),
		},
		Key: []string{"a", "b", "e", "z"},
	}
	columns := rangeColumns(table)
	require.Equal(t, "`a`, `b`", nameList(columns), "the columns from the enum on cannot be used")

	server := new(Server)
	split := request.Key{[]byte("1"), []byte("2")}
	require.Equal(t, "(`a`>1 OR `a`=1 AND `b`>2)", server.keyAfter(columns, split))
	require.Equal(t, "(`a`<1 OR `a`=1 AND `b`<=2)", server.keyUpTo(columns, split))
	require.Equal(t, "TRUE", server.keyAfter(columns, nil))
}

func TestWhoMayWaitForARead(t *testing.T) {
	for w, want := range map[waiter]bool{
		{database: "shop", statement: "ALTER TABLE `orders` ADD a int"}:     true,
		{database: "shop", statement: "ALTER TABLE users ADD a int"}:        false,
		{database: "other", statement: "ALTER TABLE orders ADD a int"}:      false,
		{database: "other", statement: "ALTER TABLE shop.orders ADD a int"}: true,
		{statement: "DROP DATABASE shop"}:                                   true,
		{statement: "DROP DATABASE other"}:                                  false,
		{state: waitingForFlush, statement: "FLUSH TABLES WITH READ LOCK"}:  true,
	} {
		require.Equal(t, want, w.mayWaitFor("shop", "orders"), w.statement)
	}
}

func TestCreateStatement(t *testing.T) {
	table := &change.Table{
		Name: change.Name{Schema: "shop", Name: "a`b"},
		Columns: []change.Column{
			{ID: 1, Name: "id", SourceType: "int unsigned", NotNull: true},
			{ID: 2, Name: "card", SourceType: "bigint", Mask: "hash", NotNull: true},
			{ID: 3, Name: "mood", SourceType: "enum('?','ok')"},
			{ID: 4, Name: "size", SourceType: "enum('it''s','b')"},
		},
		PrimaryKey: []int32{2, 1},
	}
	statement, err := createStatement(table)
	require.NoError(t, err)
	require.Equal(t, "CREATE TABLE `a``b` (`id` int unsigned NOT NULL, "+
		"`card` longtext CHARACTER SET ascii COLLATE ascii_bin NOT NULL, "+
		"`mood` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_bin NULL, "+
		"`size` enum('it''s','b') NULL, PRIMARY KEY (`card`(255), `id`)) ENGINE = InnoDB", statement)

	table.Columns[0].SourceType = "int, extra int"
	_, err = createStatement(table)
	require.ErrorContains(t, err, "create the table yourself")
}

func TestInserterLeavesOutGeneratedColumns(t *testing.T) {
	columns := []change.Column{NewColumn("a", "int", "int"), NewColumn("b", "int", "int"), NewColumn("c", "int", "int")}
	columns[1].Generated = "a + 1"
	target := &Target{server: new(Server), columns: map[string][]change.Column{"t": columns}}
	in := target.newInserter(&change.Table{Name: change.Name{Name: "t"}, Columns: columns})

	row := change.Row{change.Text([]byte("1")), change.Text([]byte("2")), {Presence: change.Null}}
	require.NoError(t, in.add(t.Context(), row))
	require.Equal(t, "INSERT INTO `t` (`a`, `c`) VALUES ", in.head)
	require.Equal(t, ",(1,NULL)", string(in.tuples))
}

func TestDigest(t *testing.T) {
	sum := func(base string, texts ...string) uint64 {
		d := digest{columns: []change.Column{{BaseType: base}}}
		for _, text := range texts {
			d.add(change.Row{change.Text([]byte(text))})
		}
		return d.sum
	}
	require.Equal(t, sum("text", "a", "b"), sum("text", "b", "a"))
	require.NotEqual(t, sum("text", "a", "a"), sum("text", "b", "b"))
	require.Equal(t, sum("json", "[1.50, 2.0]"), sum("json", "[1.5, 2.0]"))
	require.NotEqual(t, sum("text", "1.50"), sum("text", "1.5"))
}

func TestServerErrors(t *testing.T) {
	duplicate := &mysql.MyError{Code: mysql.ER_DUP_ENTRY, Message: "Duplicate entry 'secret'"}
	require.ErrorContains(t, withoutValues(duplicate), "error 1062")
	require.NotContains(t, withoutValues(duplicate).Error(), "secret")

	require.ErrorIs(t, explainRead(&mysql.MyError{Code: mysql.ER_TABLE_DEF_CHANGED}), streamer.ErrOutdated)
	require.ErrorContains(t, explainRead(&mysql.MyError{Code: mysql.ER_TABLEACCESS_DENIED_ERROR}), "grant SELECT")
	other := errors.New("connection reset")
	require.Equal(t, other, explainRead(other))
}
