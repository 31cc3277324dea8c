package undo

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/waltrail/waltrail/cli/rowsql"
	"github.com/waltrail/waltrail/internal/connect/pgconnect"
)

// blockSize bounds what the server compiles at once.
const blockSize = 1000

const opening = `BEGIN;
-- Triggers and cascades stay off, since their effects are among the changes. This needs a superuser, or GRANT SET on the parameter.
SET LOCAL session_replication_role = replica;
SET LOCAL client_encoding = 'UTF8';
SET LOCAL lock_timeout = '5s';
`

const foreignKeyCheck = `DECLARE key record; broken boolean;
BEGIN
  FOR key IN
    WITH written(relation, name) AS (VALUES %s),
    touched AS (SELECT attrelid, attnum FROM written JOIN pg_attribute ON attname = name
      AND attrelid IN (SELECT relation::regclass UNION SELECT pg_partition_ancestors(relation::regclass)))
    SELECT k.conname, format('SELECT EXISTS (SELECT FROM %%s %%s c WHERE %%s AND NOT EXISTS (SELECT FROM %%s p WHERE %%s))',
      (SELECT 'ONLY' FROM pg_class WHERE oid = k.conrelid AND relkind = 'r'), k.conrelid::regclass, string_agg(format('c.%%I IS NOT NULL', c.attname), ' AND '),
      k.confrelid::regclass, string_agg(format('p.%%I = c.%%I', p.attname, c.attname), ' AND ')) AS search
    FROM pg_constraint k CROSS JOIN unnest(k.conkey, k.confkey) pair(child, parent)
      JOIN pg_attribute c ON (c.attrelid, c.attnum) = (k.conrelid, child) JOIN pg_attribute p ON (p.attrelid, p.attnum) = (k.confrelid, parent)
    WHERE k.contype = 'f' AND k.convalidated AND k.conparentid = 0 AND NOT to_jsonb(k) @> '{"conperiod": true}' AND EXISTS (
      SELECT FROM touched t WHERE t.attrelid = k.conrelid AND t.attnum = ANY (k.conkey) OR t.attrelid = k.confrelid AND t.attnum = ANY (k.confkey))
    GROUP BY k.conname, k.conrelid, k.confrelid
  LOOP
    EXECUTE key.search INTO broken;
    IF broken THEN RAISE 'undoing this would break foreign key %%', key.conname; END IF;
  END LOOP;
END`

func (u *undoer) script() string {
	var text strings.Builder
	r := u.result
	fmt.Fprintf(
		&text,
		"-- Reverses transaction %d of %s in %d statements. If a row is not as it was left, nothing is changed.\n",
		r.ID,
		r.Time.Format(time.RFC3339),
		r.Reversed,
	)
	for _, note := range r.Notes {
		fmt.Fprintf(&text, "-- %s\n", note)
	}
	listRows(&text, "Edited since", r.EditedSince)
	listRows(&text, "Cannot be reversed", r.Irreversible)
	text.WriteString(opening)
	for _, setting := range pgconnect.TextSettings {
		fmt.Fprintf(&text, "SET LOCAL %s = %s;\n", setting.Name, pgconnect.Literal(setting.Value))
	}
	fmt.Fprintf(
		&text,
		"DO $$ BEGIN PERFORM pg_logical_emit_message(true, 'waltrail.context', '{\"undoes\": %d}'); END $$;\n",
		r.ID,
	)
	for block := range slices.Chunk(u.statements, blockSize) {
		var body strings.Builder
		for _, s := range block {
			if s.skipped {
				body.WriteString("-- ")
			}
			body.WriteString(s.sql + " RETURNING 1 INTO STRICT one;\n")
		}
		fmt.Fprintf(
			&text,
			"\nDO %s;\n",
			pgconnect.DollarQuote("\n#variable_conflict use_column\nDECLARE one int; BEGIN\n"+body.String()+"END "),
		)
	}
	var written []string
	for t := range u.touched {
		written = append(written, fmt.Sprintf("(%s, %s)", rowsql.Text(pgconnect.Table(t.table)), rowsql.Text(t.column)))
	}
	slices.Sort(written)
	if len(written) > 0 {
		fmt.Fprintf(
			&text,
			"\n-- Checks the foreign keys on the columns that were written.\nDO %s;\n",
			pgconnect.DollarQuote(fmt.Sprintf(foreignKeyCheck, strings.Join(written, ", "))),
		)
	}
	return text.String() + "COMMIT;\n"
}

func listRows(text *strings.Builder, title string, rows []Row) {
	if len(rows) > 0 {
		fmt.Fprintf(text, "--\n-- %s:\n", title)
	}
	for _, row := range rows {
		outcome := "reversed"
		if row.Skipped {
			outcome = "left as it is"
		}
		fmt.Fprintf(text, "--   %s WHERE %s: %s; %s\n", rowsql.Name(row.Table), row.Key, row.Reason, outcome)
	}
}
