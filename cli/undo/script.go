package undo

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/waltrail/waltrail/cli/rowsql"
	"github.com/waltrail/waltrail/internal/connect/pgconnect"
)

// statementsPerBlock is the most statements in one DO block. It bounds what the server compiles at once.
const statementsPerBlock = 1000

// opening begins the script's one transaction.
const opening = `BEGIN;
-- Triggers and cascades stay off, since their effects are among the changes. ` +
	`This needs a superuser, or GRANT SET on the parameter.
SET LOCAL session_replication_role = replica;
SET LOCAL client_encoding = 'UTF8';
SET LOCAL lock_timeout = '5s';
`

// contextMessage labels the script's own transaction in the archive with the ids of those that it reverses.
const contextMessage = `DO $$ BEGIN PERFORM pg_logical_emit_message(true, 'waltrail.context', '{"undoes": %s}'); END $$;
`

// foreignKeyCheck is the body of a block that does the checks which session_replication_role has turned off.
// Its one argument lists the written columns as (table, column) pairs. For each foreign key that has one of them, on
// either side, it builds a query for rows whose parent is missing, and fails if that finds any.
const foreignKeyCheck = `DECLARE key record; broken boolean;
BEGIN
  FOR key IN
    WITH written(relation, name) AS (VALUES %s),
    touched AS (SELECT attrelid, attnum FROM written JOIN pg_attribute ON attname = name
      AND attrelid IN (SELECT relation::regclass UNION SELECT pg_partition_ancestors(relation::regclass)))
    SELECT k.conname, ` +
	`format('SELECT EXISTS (SELECT FROM %%s %%s c WHERE %%s AND NOT EXISTS (SELECT FROM %%s p WHERE %%s))',
      (SELECT 'ONLY' FROM pg_class WHERE oid = k.conrelid AND relkind = 'r'), k.conrelid::regclass, ` +
	`string_agg(format('c.%%I IS NOT NULL', c.attname), ' AND '),
      k.confrelid::regclass, string_agg(format('p.%%I = c.%%I', p.attname, c.attname), ' AND ')) AS search
    FROM pg_constraint k CROSS JOIN unnest(k.conkey, k.confkey) pair(child, parent)
      JOIN pg_attribute c ON (c.attrelid, c.attnum) = (k.conrelid, child) ` +
	`JOIN pg_attribute p ON (p.attrelid, p.attnum) = (k.confrelid, parent)
    WHERE k.contype = 'f' AND k.convalidated AND k.conparentid = 0 ` +
	`AND NOT to_jsonb(k) @> '{"conperiod": true}' AND EXISTS (
      SELECT FROM touched t WHERE t.attrelid = k.conrelid AND t.attnum = ANY (k.conkey) ` +
	`OR t.attrelid = k.confrelid AND t.attnum = ANY (k.confkey))
    GROUP BY k.conname, k.conrelid, k.confrelid
  LOOP
    EXECUTE key.search INTO broken;
    IF broken THEN RAISE 'undoing this would break foreign key %%', key.conname; END IF;
  END LOOP;
END`

// script returns the whole script, for psql.
func (u *undoer) script() string {
	var summary, text strings.Builder
	writeSummary(&summary, u.result)
	text.WriteString(u.comments(summary.String()))

	text.WriteString(opening)
	// Values are compared as text, so the session must write them as the streamer's did.
	for _, setting := range pgconnect.TextSettings {
		fmt.Fprintf(&text, "SET LOCAL %s = %s;\n", setting.Name, pgconnect.Literal(setting.Value))
	}
	u.writeEncodingCheck(&text)
	fmt.Fprintf(&text, contextMessage, undoneAsJSON(u.result))

	for block := range slices.Chunk(u.statements, statementsPerBlock) {
		u.writeBlock(&text, block)
	}
	u.writeForeignKeyCheck(&text)
	text.WriteString("COMMIT;\n")
	return text.String()
}

// listIDs joins the ids of a result's transactions.
func listIDs(result Result) string {
	var ids []string
	for _, tx := range result.Transactions {
		ids = append(ids, strconv.FormatInt(tx.ID, 10))
	}
	return strings.Join(ids, ", ")
}

// undoneAsJSON returns one transaction's id as a number, and those of several as a string.
func undoneAsJSON(result Result) string {
	if len(result.Transactions) == 1 {
		return listIDs(result)
	}
	return strconv.Quote(listIDs(result))
}

// writeSummary writes the comments at the top of the script.
func writeSummary(text *strings.Builder, result Result) {
	subject := "transaction " + listIDs(result)
	if len(result.Transactions) > 1 {
		subject = "transactions " + listIDs(result) + ", the last"
	}
	const headline = "-- Reverses %s of %s in %d statements. If a row is not as it was left, nothing is changed.\n"
	fmt.Fprintf(text, headline, subject, result.Time.Format(time.RFC3339Nano), result.Reversed)
	for _, note := range result.Notes {
		fmt.Fprintf(text, "-- %s\n", note)
	}
	writeRows(text, "Edited since", result.EditedSince)
	writeRows(text, "Cannot be reversed", result.Irreversible)
}

func writeRows(text *strings.Builder, title string, rows []Row) {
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

// writeBlock writes statements as one DO block.
func (u *undoer) writeBlock(text *strings.Builder, statements []statement) {
	var body strings.Builder
	// A table may have a column with the variable's name.
	body.WriteString("\n#variable_conflict use_column\nDECLARE one int; BEGIN\n")
	for _, s := range statements {
		if s.skipped {
			body.WriteString("-- ")
		}
		body.WriteString(u.runnable(s.sql) + "\n")
	}
	body.WriteString("END ")
	fmt.Fprintf(text, "\nDO %s;\n", pgconnect.DollarQuote(body.String()))
}

func (u *undoer) writeForeignKeyCheck(text *strings.Builder) {
	if len(u.writtenColumns) == 0 {
		return
	}
	var pairs []string
	for written := range u.writtenColumns {
		table := u.text(pgconnect.Table(written.table))
		pairs = append(pairs, fmt.Sprintf("(%s, %s)", table, u.text(written.column)))
	}
	slices.Sort(pairs)

	body := fmt.Sprintf(foreignKeyCheck, strings.Join(pairs, ", "))
	text.WriteString("\n-- Checks the foreign keys on the columns that were written.\n")
	fmt.Fprintf(text, "DO %s;\n", pgconnect.DollarQuote(body))
}
