package mysqlddl

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func parseOne(t *testing.T, statement string, mode Mode) Effect {
	t.Helper()
	effects := Parse(statement, mode, "shop", "shop")
	require.Len(t, effects, 1, statement)
	return effects[0]
}

func TestHarmlessClausesLeaveATableCurrent(t *testing.T) {
	for _, clause := range []string{
		"ADD INDEX i (a), DROP INDEX j, ALGORITHM = INPLACE",
		"ADD CONSTRAINT u UNIQUE KEY (a)",
		"ALTER COLUMN a SET DEFAULT 5",
		"ADD a int",
		"ADD a int DEFAULT NULL AFTER b",
		"ADD a timestamp NULL",
		"RENAME COLUMN a TO b",
		"DROP COLUMN IF EXISTS a",
		"engine = innodb",
		"COMMENT 'DROP PARTITION p'",
		"WAIT 5 FORCE",
		"REORGANIZE PARTITION p INTO (PARTITION q VALUES LESS THAN (5))",
	} {
		require.Empty(t, parseOne(t, "ALTER TABLE t "+clause, 0).Stale, clause)
	}
}

func TestOtherClausesMakeATableStale(t *testing.T) {
	for _, clause := range []string{
		"ADD a datetime NOT NULL",
		"ADD a int AS (b + 1)",
		"ADD a int NULL DEFAULT (b)",
		"ADD a serial",
		"ADD PRIMARY KEY (a)",
		"DROP PARTITION p",
		"TRUNCATE PARTITION p",
		"REORGANIZE PARTITION p INTO (PARTITION q VALUES IN (1))",
		"ADD SYSTEM VERSIONING",
		"DISCARD TABLESPACE",
		"ADD INDEX i (a), SOME FUTURE CLAUSE",
	} {
		require.NotEmpty(t, parseOne(t, "ALTER TABLE t "+clause, 0).Stale, clause)
	}
}

func TestStatementsWithNoEffect(t *testing.T) {
	for _, statement := range []string{
		"", "/* nothing */", "CREATE INDEX i ON t (a)", "CREATE VIEW v AS SELECT * FROM t", "GRANT ALL ON shop.* TO ann",
		"OPTIMIZE TABLE t", "SAVEPOINT s", "RENAME USER a TO b", "CREATE TEMPORARY TABLE t (a int)",
	} {
		require.Empty(t, Parse(statement, 0, "shop", "shop"), statement)
	}
}

func TestAWriteFromAnotherDatabaseCountsIfItNamesOurs(t *testing.T) {
	effects := Parse("DELETE FROM `Shop`.t", 0, "other", "shop")
	require.True(t, effects[0].Writes.Related)
	require.False(t, Parse("DELETE FROM t WHERE db = 'shop'", 0, "other", "shop")[0].Writes.Related)
}

func TestTransactionControl(t *testing.T) {
	for statement, want := range map[string]Kind{
		"BEGIN": Begin, "XA START X'61',X'',1": BeginXA, "COMMIT": Commit, "ROLLBACK": Rollback, "ROLLBACK TO s": RollbackTo,
		"XA END X'61',X'',1": EndXA, "XA COMMIT X'61',X'',1": CommitXA, "XA ROLLBACK X'61',X'',1": RollbackXA,
	} {
		kind := parseOne(t, statement, 0).Kind
		require.Equal(t, want, kind, statement)
		require.False(t, kind.ConcernsTables(), statement)
	}
}

func TestAnXATransactionKeepsItsStoredID(t *testing.T) {
	const stored = "X61"
	require.Equal(t, stored, parseOne(t, "XA END X'61'", 0).Table.Name)
	require.Equal(t, stored, parseOne(t, "XA COMMIT X'61'", 0).Table.Name)
}

func TestSQLModeDecidesQuoting(t *testing.T) {
	// Whether NOT NULL is inside the comment depends on whether the backslash escapes the quote.
	const statement = `ALTER TABLE t ADD a date COMMENT 'x\' NOT NULL -- '`
	require.Empty(t, parseOne(t, statement, 0).Stale)
	require.NotEmpty(t, parseOne(t, statement, noBackslashEscapes).Stale)

	require.Equal(t, `a\b`, parseOne(t, `TRUNCATE "a\b"`, ansiQuotes).Table.Name)
	require.Equal(t, "a]b", parseOne(t, "TRUNCATE [a]]b]", msSQL).Table.Name)
}

func TestGeneratedColumnsAreNoted(t *testing.T) {
	computed := parseOne(t, "CREATE TABLE t (a int, b int AS (a + 1))", 0).Computed
	require.Contains(t, computed, "b")
	require.NotContains(t, computed, "a")
	require.Contains(t, parseOne(t, "ALTER TABLE t CHANGE b c int AS (a)", 0).Computed, "c")
}
