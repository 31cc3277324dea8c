package restore

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// withPartitions begins a query with "restored", which has the oids in $1 and those of their partitions.
const withPartitions = `
WITH restored(oid) AS (
  SELECT unnest($1::oid[])
  UNION SELECT relid::oid FROM unnest($1::oid[]) root, pg_partition_tree(root))`

// suspension is a pair of statements that turn a constraint, a trigger or row-level security off, and on again.
type suspension struct {
	Suspend string
	Resume  string
}

// listSuspensions finds what could change or refuse rows while they are copied in.
const listSuspensions = withPartitions + `
SELECT suspend, resume FROM (
  -- Foreign keys, since the tables load in no useful order. NOT VALID constraints, since old rows need not pass them.
  SELECT 1,
    format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname),
    format('ALTER TABLE %s ADD CONSTRAINT %I %s; COMMENT ON CONSTRAINT %2$I ON %1$s IS %4$L',
      conrelid::regclass, conname, pg_get_constraintdef(oid), obj_description(oid, 'pg_constraint'))
  FROM pg_constraint
  WHERE conrelid IN (SELECT oid FROM restored) AND conparentid = 0 AND coninhcount = 0
    AND (contype = 'f' OR contype IN ('c', 'n') AND NOT convalidated)
  UNION ALL
  -- Triggers, since the rows have been through them in the source.
  SELECT 2,
    format('ALTER TABLE ONLY %s DISABLE TRIGGER %I', tgrelid::regclass, tgname),
    format('ALTER TABLE ONLY %s ENABLE %s TRIGGER %I',
      tgrelid::regclass, CASE tgenabled WHEN 'A' THEN 'ALWAYS' END, tgname)
  FROM pg_trigger t
  WHERE tgrelid IN (SELECT oid FROM restored) AND tgenabled IN ('O', 'A')
    AND (NOT tgisinternal OR tgconstraint = 0 AND tgparentid <> 0)
  UNION ALL
  -- Row-level security that binds even the owner, also on the tables that foreign keys refer to.
  SELECT 3,
    format('ALTER TABLE %s NO FORCE ROW LEVEL SECURITY', oid::regclass),
    format('ALTER TABLE %s FORCE ROW LEVEL SECURITY', oid::regclass)
  FROM pg_class
  WHERE (oid = ANY ($1) OR oid IN (SELECT confrelid FROM pg_constraint WHERE conrelid = ANY ($1)))
    AND relforcerowsecurity AND row_security_active(oid)
) suspension(step, suspend, resume)
ORDER BY step`

// suspendChecks turns off what listSuspensions finds for the tables, and returns that for resumeChecks.
func suspendChecks(ctx context.Context, tx pgx.Tx, tables []uint32) ([]suspension, error) {
	rows, _ := tx.Query(ctx, listSuspensions, tables) // CollectRows returns the error.
	suspensions, err := pgx.CollectRows(rows, pgx.RowToStructByPos[suspension])
	if err != nil {
		return nil, err
	}
	for _, s := range suspensions {
		if _, err := tx.Exec(ctx, s.Suspend); err != nil {
			return nil, explain("suspend the tables' triggers and foreign keys", err)
		}
	}
	return suspensions, nil
}

// resumeChecks turns it all on again. Adding a foreign key back checks it against the restored rows.
func resumeChecks(ctx context.Context, tx pgx.Tx, suspensions []suspension) error {
	for _, s := range suspensions {
		if _, err := tx.Exec(ctx, s.Resume); err != nil {
			return err
		}
	}
	return nil
}
