package mysqlddl

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/waltrail/waltrail/internal/change"
)

func summary(w Writes) string {
	var parts []string
	for _, target := range w.Targets {
		parts = append(parts, fmt.Sprint(target.Name, ":", target.Ops))
	}
	for _, routine := range w.Routines {
		parts = append(parts, routine.Name.String()+"()")
	}
	if w.Unsure {
		parts = append(parts, "unsure")
	}
	return strings.ReplaceAll(strings.Join(parts, " "), "shop.", "")
}

func TestWhatAStatementWrites(t *testing.T) {
	for statement, want := range map[string]string{
		"INSERT IGNORE a (x) VALUES (NOW(), 'UPDATE b SET')":                         "a:1",
		"INSERT INTO a SELECT * FROM b ON DUPLICATE KEY UPDATE x = VALUES(x)":        "a:3",
		"REPLACE INTO o.a SELECT REPLACE(x, 'a', 'b') FROM b FORCE INDEX(`PRIMARY`)": "o.a:5",
		"UPDATE a x JOIN (b, c) ON b.i = x.i SET x.n = 1, c.n = 2":                   "a:2 c:2",
		"UPDATE a, b SET n = 1":                                   "a:2 b:2",
		"UPDATE a JOIN (SELECT i FROM c) d USING (i) SET a.n = 1": "a:2",
		"DELETE FROM a WHERE i IN (SELECT i FROM b)":              "a:4",
		"DELETE x.*, o.c FROM a AS x, b, o.c":                     "a:4 o.c:4",
		"DELETE FROM b USING a JOIN b USING (i)":                  "b:4",
		"LOAD DATA INFILE 'f' REPLACE INTO TABLE `a` (`x`)":       "a:5",
		"SELECT `o`.`f`(g(1))":                                    "o.f() g()",
		"SOME FUTURE STATEMENT":                                   "unsure",
	} {
		require.Equal(t, want, summary(parseOne(t, statement, 0).Writes), statement)
	}
}

func TestWhatAProgramWrites(t *testing.T) {
	const trigger = "CREATE DEFINER=`r`@`h` TRIGGER g AFTER DELETE ON a FOR EACH ROW BEGIN " +
		"IF (OLD.n > 0) THEN UPDATE b SET n = 1; END IF; DELETE FROM c; CALL o.p; END"
	require.Equal(t, "b:2 c:4 o.p()", summary(ProgramWrites(trigger, 0, "shop", "shop")))

	view := Target{Name: change.Name{Schema: "shop", Name: "v"}, Ops: Updates}
	const query = "select `f`(1) from (`shop`.`a` join `o`.`b` on((1 = 1)))"
	require.Equal(t, "a:2 o.b:2 f()", summary(ViewWrites(query, view, "shop")))
	require.True(t, ViewWrites("", view, "shop").Unsure)
}

func TestGrantsTrigger(t *testing.T) {
	const everywhere = "GRANT SELECT, TRIGGER ON *.* TO `u`@`%`"
	for grants, want := range map[string]bool{
		everywhere: true,
		"GRANT ALL PRIVILEGES ON `my\\_shop`.* TO `u`@`%`":          true,
		"GRANT TRIGGER ON `my_shop`.`other` TO `u`@`%`":             false,
		"GRANT SELECT ON *.* TO `trigger`@`%`":                      false,
		everywhere + "\nREVOKE TRIGGER ON `my_shop`.* FROM `u`@`%`": false,
	} {
		table := change.Name{Schema: "my_shop", Name: "t"}
		require.Equal(t, want, GrantsTrigger(strings.Split(grants, "\n"), table), grants)
	}
}

func TestWhichRedefinitionsKeepValues(t *testing.T) {
	const utf8 = " CHARACTER SET utf8mb4 COLLATE utf8mb4_bin"
	for _, c := range []struct {
		old, next string
		keeps     bool
	}{
		{"int(11)", "INTEGER DEFAULT -1 COMMENT 'x' AFTER b", true},
		{"int unsigned", "bigint", true},
		{"int", "bigint unsigned", false},
		{"int", "int NOT NULL", false},
		{"int", "int AS (1)", false},
		{"decimal(5,2)", "decimal(6,3)", false},
		{"varchar(9)" + utf8, "text", true},
		{"varchar(9)" + utf8, "varchar(8)", false},
		{"varchar(9)" + utf8, "char(9)", false},
		{"varchar(9)" + utf8, "varchar(9) COLLATE utf8mb4_general_ci", false},
		{"enum('a','b')" + utf8, "enum('c','b','a')", true},
		{"set('a','b')" + utf8, "set('b','a')", false},
		{"datetime(3)", "datetime", false},
		{"timestamp", "timestamp", false},
		{"binary(2)", "binary(3)", false},
		{"float", "float(7,2)", false},
	} {
		definition := parseOne(t, "ALTER TABLE t MODIFY a "+c.next, 0).Redefinitions[0]
		require.Equal(t, c.keeps, definition.KeepsValues(c.old, false), c)
	}
	require.True(t, parseOne(t, "ALTER TABLE t MODIFY a int NOT NULL", strictModes).Redefinitions[0].KeepsValues("int", false))
}

func TestFills(t *testing.T) {
	for definition, want := range map[string]string{
		"int NOT NULL": "0", "int DEFAULT '+007'": "7", "decimal(4,2) DEFAULT -0.0": "0.00", "set('a') NOT NULL": "",
		"varbinary(2) DEFAULT 'a'": `\x61`, "double DEFAULT 1.50": "1.5",
	} {
		require.Equal(t, want, *parseOne(t, "ALTER TABLE t ADD a "+definition, 0).NewColumns[0].Fill, definition)
	}
	for _, definition := range []string{
		"int DEFAULT 1.5", "int DEFAULT 0x10", "double DEFAULT 1e3", `text DEFAULT 'a\n'`, "char(2) DEFAULT 'a '",
		"text DEFAULT 'a' 'b'", "timestamp DEFAULT '2026-01-01 00:00:00'", "date NOT NULL", "json NOT NULL",
	} {
		require.NotEmpty(t, parseOne(t, "ALTER TABLE t ADD a "+definition, 0).Stale, definition)
	}
}

func FuzzProgramsAndDefinitions(f *testing.F) {
	f.Add("CREATE TRIGGER g FOR EACH ROW UPDATE a, (b) SET a.x = f(1); DELETE a.* FROM a")
	f.Add("enum('a', '') NOT NULL DEFAULT -b'1'")
	f.Add("text COLLATE x")
	f.Fuzz(func(t *testing.T, text string) {
		ProgramWrites(text, 0, "shop", "shop")
		ViewWrites(text, Target{Ops: Updates}, "shop")
		GrantsTrigger([]string{text}, change.Name{})
		Parse("ALTER TABLE t ADD a "+text, 0, "shop", "shop")
		parseSourceType("longtext").SourceTypeAfter(text)
		require.False(t, Contradicts(text, text))
	})
}
