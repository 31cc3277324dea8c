//go:build integration

package e2e

import (
	"strings"
	"testing"

	"github.com/waltrail/waltrail/internal/testenv"
)

// oddText is text in a database's own encoding: a letter, and a character that has no UTF-8 form.
type oddText struct {
	encoding, raw string
	// archived is its UTF-8, with stand-ins.
	archived string
}

var oddTexts = []oddText{
	{encoding: "WIN1252", raw: "\xe9\x9d", archived: "é\U0010fe9d"},
	{encoding: "EUC_JP", raw: "\xa4\xab\xa9\xa1", archived: "か\U0010fea9\U0010fea1"},
}

// sql runs a script with no conversion, in which each @ stands for the text.
func (o oddText) sql(t *testing.T, db testenv.Database, script string) string {
	t.Helper()
	return db.SQL(t, "SET client_encoding = "+o.encoding+";\n"+strings.ReplaceAll(script, "@", o.raw))
}

func (o oddText) newDatabase(t *testing.T, server *testenv.Postgres) testenv.Database {
	return server.NewDatabase(t, "LOCALE 'C' ENCODING "+o.encoding)
}

func TestCharactersWithNoUTF8FormAreKept(t *testing.T) {
	t.Parallel()
	server := testenv.StartPostgres(t)
	for _, odd := range oddTexts {
		t.Run(odd.encoding, func(t *testing.T) { checkOddText(t, server, odd) })
	}
}

func checkOddText(t *testing.T, server *testenv.Postgres, odd oddText) {
	const schema = `CREATE TYPE mood AS ENUM ('@', 'plain');
		CREATE TABLE notes (id text PRIMARY KEY, body text, moods mood[], doc jsonb);
		CREATE TABLE "t@" ("c@" text REFERENCES notes); ALTER TABLE "t@" REPLICA IDENTITY FULL;`
	const addColumn = "ALTER TABLE notes ADD added text DEFAULT 'd@';"
	const everything = `SELECT id, md5(n::text) FROM notes n ORDER BY 1; SELECT t FROM "t@" t ORDER BY 1`
	s := siteFor(t, odd.newDatabase(t, server))
	sql := func(script string) string { return odd.sql(t, s.db, script) }
	newTarget := func() testenv.Database {
		target := odd.newDatabase(t, server)
		odd.sql(t, target, schema+addColumn)
		return target
	}
	checkEqual := func(what string, target testenv.Database) {
		t.Helper()
		equal(t, what, odd.sql(t, target, everything), sql(everything))
	}

	sql(schema + `INSERT INTO notes VALUES ('1@', '@', '{@}', '{"@": 1}'); INSERT INTO "t@" VALUES ('1@');
		INSERT INTO notes (id, doc) VALUES ('large', to_jsonb(repeat('@ ', 400000)))`)
	s.run("run", "--once")
	sql(addColumn + `BEGIN;
		SELECT pg_logical_emit_message(true, 'waltrail.context', '{"actor": "@"}');
		SELECT pg_logical_emit_message(true, 'p@', 'plain');
		INSERT INTO notes VALUES ('2@', '@', '{@,plain}', to_jsonb(repeat('@ ', 400000))); COMMIT`)
	s.run("run", "--once")
	equal(t, "the copied and the streamed value", s.duck("SELECT DISTINCT after['body'] FROM raw WHERE table_name = 'notes' AND after['id'] <> 'large' AND op IN ('r', 'c')"), odd.archived)
	equal(t, "the actor", s.duck("SELECT context['actor'] FROM raw WHERE op = 'c'"), odd.archived)
	equal(t, "the message's prefix", s.duck("SELECT after['prefix'] FROM raw WHERE op = 'm'"), "p"+odd.archived)
	equal(t, "reports of the new column", s.duck("SELECT count(*) FROM raw WHERE after['ddl'] LIKE '%ADD added%'"), "1")

	follower := newTarget()
	s.run("restore", "--to", follower.URL(), "--follow", "--once")
	before := sql(everything)
	tx := sql(`BEGIN; INSERT INTO "t@" VALUES ('2@'); DELETE FROM "t@" WHERE "c@" = '1@'; DELETE FROM notes WHERE id = '1@';
		UPDATE notes SET body = E'it''s\\\n@'; SELECT pg_current_xact_id(); COMMIT`)
	s.run("run", "--once")
	followed := s.run("restore", "--to", follower.URL(), "--follow", "--once")
	equal(t, "a table was filled afresh", strings.Contains(followed.stderr, "afresh"), false)
	checkEqual("followed rows", follower)
	restored := newTarget()
	s.run("restore", "--to", restored.URL())
	checkEqual("restored rows", restored)
	s.expect(0, args("diff"), "EQUAL: 2 tables")

	for _, other := range args("UTF8", "WIN1250") {
		target := server.NewDatabase(t, "LOCALE 'C' ENCODING "+other)
		refusal := args("column ", " of public.notes", "any encoding but "+odd.encoding)
		s.refused(1, args("restore", "--to", target.URL(), "--table", "notes"), refusal...)
		s.refused(1, args("restore", "--to", target.URL()), "the name of table public.t")
		elsewhere := *s
		elsewhere.db = target
		contains(t, elsewhere.tryUndo(tx), "any encoding but "+odd.encoding)
	}
	equal(t, "the output of the undoing script", s.tryUndo(tx), "")
	equal(t, "rows after undoing", sql(everything), before)
}

func TestKeysWithNoUTF8FormAreCopiedRepairedAndFiltered(t *testing.T) {
	t.Parallel()
	odd := oddTexts[0]
	s := siteFor(t, odd.newDatabase(t, testenv.StartPostgres(t)))
	// The table is large enough to be copied in key order, so each range starts at such a key.
	odd.sql(t, s.db, `CREATE TABLE docs (id text PRIMARY KEY, body text); ALTER TABLE docs ALTER body SET STORAGE EXTERNAL;
		INSERT INTO docs SELECT '@' || g, repeat(md5(g::text), 150) FROM generate_series(1, 4000) g`)
	s.run("run", "--once")
	equal(t, "copied rows", s.copiedRows(), 4000)

	s.secretly("UPDATE docs SET body = 'changed' WHERE id LIKE '%4000'")
	s.try("diff", "--repair")
	s.run("run", "--once")
	equal(t, "copied rows after a repair", s.copiedRows(), 4001)
	s.expect(0, args("diff"), "EQUAL: 1 tables")

	target := odd.newDatabase(t, s.db.Postgres)
	s.run("restore", "--to", target.URL(), "--where", "id="+odd.archived+"4000")
	equal(t, "the chosen row", odd.sql(t, target, "TABLE docs"), odd.raw+"4000|changed")
}

func TestKeysWithSeveralCodesAreCopiedOnce(t *testing.T) {
	t.Parallel()
	// The server converts both 0xADF0 and 0xA2E2 to ≒, and that back to the latter.
	twin := oddText{encoding: "EUC_JP", raw: "\xad\xf0"}
	s := siteFor(t, twin.newDatabase(t, testenv.StartPostgres(t)))
	twin.sql(t, s.db, `CREATE TABLE docs (id text PRIMARY KEY, body text); ALTER TABLE docs ALTER body SET STORAGE EXTERNAL;
		INSERT INTO docs SELECT '@' || g, repeat(md5(g::text), 150) FROM generate_series(1, 4000) g`)
	s.run("stream", "--once")
	equal(t, "copied rows", s.duck("SELECT count(*), min(after['id']) FROM raw WHERE op = 'r'"), "4000|≒1")
}
