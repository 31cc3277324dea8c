package restore

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// withPartitions names the tables in $1 and their partitions.
const withPartitions = `WITH restored(oid) AS (SELECT unnest($1::oid[]) UNION SELECT relid::oid FROM unnest($1::oid[]) root, pg_partition_tree(root))`

// suspensions pairs the statements that lift a rule and bring it back. The rows already went through the triggers,
// tables load in no useful order for foreign keys, and old rows need not pass a NOT VALID check.
const suspensions = withPartitions + `
SELECT lift, resume FROM (
SELECT 1, format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname),
  format('ALTER TABLE %s ADD CONSTRAINT %I %s; COMMENT ON CONSTRAINT %2$I ON %1$s IS %4$L',
    conrelid::regclass, conname, pg_get_constraintdef(oid), obj_description(oid, 'pg_constraint'))
FROM pg_constraint WHERE conrelid IN (SELECT oid FROM restored) AND conparentid = 0 AND coninhcount = 0
  AND (contype = 'f' OR contype IN ('c', 'n') AND NOT convalidated)
UNION ALL
SELECT 2, format('ALTER TABLE ONLY %s DISABLE TRIGGER %I', tgrelid::regclass, tgname),
  format('ALTER TABLE ONLY %s ENABLE %s TRIGGER %I', tgrelid::regclass, CASE tgenabled WHEN 'A' THEN 'ALWAYS' END, tgname)
FROM pg_trigger t WHERE tgrelid IN (SELECT oid FROM restored) AND tgenabled IN ('O', 'A')
  AND (NOT tgisinternal OR tgconstraint = 0 AND tgparentid <> 0)
UNION ALL
SELECT 3, format('ALTER TABLE %s NO FORCE ROW LEVEL SECURITY', oid::regclass), format('ALTER TABLE %s FORCE ROW LEVEL SECURITY', oid::regclass)
FROM pg_class WHERE (oid = ANY ($1) OR oid IN (SELECT confrelid FROM pg_constraint WHERE conrelid = ANY ($1)))
  AND relforcerowsecurity AND row_security_active(oid)) suspension(step, lift, resume) ORDER BY step`

// suspendRules lifts what would change or refuse the rows while they load. Bringing the foreign keys back checks them.
func (r *restorer) suspendRules(ctx context.Context, tables []uint32) (resume func() error, err error) {
	type suspension struct{ Lift, Resume string }
	rows, _ := r.tx.Query(ctx, suspensions, tables)
	all, err := pgx.CollectRows(rows, pgx.RowToStructByPos[suspension])
	if err != nil {
		return nil, err
	}
	for _, s := range all {
		if _, err := r.tx.Exec(ctx, s.Lift); err != nil {
			return nil, explain("suspend the tables' triggers and foreign keys", err)
		}
	}
	return func() error {
		for _, s := range all {
			if _, err := r.tx.Exec(ctx, s.Resume); err != nil {
				return explain("check the foreign keys", err)
			}
		}
		return nil
	}, nil
}

// sequenceQueries has a query for each column that a sequence feeds, as its owner or through its default.
// It returns the sequence and the column's furthest value.
const sequenceQueries = withPartitions + `, fed(sequence, relation, attnum) AS (
  SELECT objid, refobjid, refobjsubid FROM pg_depend WHERE classid = 'pg_class'::regclass AND refclassid = 'pg_class'::regclass AND deptype IN ('a', 'i')
  UNION SELECT refobjid, adrelid, adnum FROM pg_depend JOIN pg_attrdef a ON classid = 'pg_attrdef'::regclass AND objid = a.oid WHERE refclassid = 'pg_class'::regclass)
SELECT format('SELECT %L, %s(%I)::int8 FROM %s WHERE %3$I BETWEEN %5$s AND %6$s',
    format('SELECT setval(%L, $1) FROM %1$s WHERE $1 %s last_value', sequence::regclass, CASE WHEN seqincrement > 0 THEN '>=' ELSE '<=' END),
    CASE WHEN seqincrement > 0 THEN 'max' ELSE 'min' END, attname, relation::regclass, seqmin, seqmax)
FROM fed JOIN pg_sequence ON seqrelid = sequence JOIN pg_attribute a ON attrelid = relation AND a.attnum = fed.attnum JOIN pg_type y ON y.oid = atttypid
WHERE relation IN (SELECT oid FROM restored) AND y.typcategory = 'N'`

// planSequences returns a function that moves each sequence past the restored values, and never back.
func (r *restorer) planSequences(ctx context.Context, tables []uint32) (set func() error, err error) {
	rows, _ := r.tx.Query(ctx, sequenceQueries, tables)
	queries, err := pgx.CollectRows(rows, pgx.RowTo[string])
	var moves pgx.Batch
	for i := 0; err == nil && i < len(queries); i++ {
		var move string
		var furthest *int64
		err = r.tx.QueryRow(ctx, queries[i]).Scan(&move, &furthest)
		if furthest != nil {
			moves.Queue(move, *furthest)
		}
	}
	return func() error { return r.tx.SendBatch(ctx, &moves).Close() }, err
}
