{{/* Moves a set-up of format 1's release to today's, with no gap and no copy. That one had its token in a sequence, and
could have a publication FOR ALL TABLES. Each part does nothing on any other set-up. */}}

{{/* Whether there is anything to upgrade. */}}
{{define "outdated" -}}
SELECT EXISTS (SELECT FROM pg_publication WHERE pubname = '{{.Inserts}}' AND puballtables)
  OR EXISTS (SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE n.nspname = 'waltrail' AND c.relname = '{{.Slot}}_secret')
{{- end}}

{{/* It comes after the key and the event trigger are in place, and before the tables are listed. */}}
{{define "begin upgrade" -}}
-- A publication FOR ALL TABLES from an earlier release gets a successor.
DO $waltrail$
DECLARE
  publication text := '{{.Next}}';
  generated text;
  reader regrole;
BEGIN
  {{template "own path"}}
  FOR reader IN SELECT grantee FROM pg_class, aclexplode(relacl)
      WHERE oid = to_regclass('waltrail.{{.Slot}}_secret') AND privilege_type = 'SELECT' AND grantee <> 0 LOOP
    EXECUTE format('GRANT SELECT ON waltrail.{{.Slot}}_key TO %s', reader);
  END LOOP;
  IF {{template "session function oid" .}} IS NOT NULL THEN
    {{template "session function" .}}
  END IF;

  SELECT CASE WHEN to_jsonb(p) ->> 'pubgencols' = 's' THEN ', publish_generated_columns = stored' ELSE '' END INTO generated
    FROM pg_publication p WHERE pubname = '{{.Inserts}}' AND puballtables;
  IF FOUND AND NOT EXISTS (SELECT FROM pg_publication WHERE pubname = publication) THEN
    {{template "create insert publication" .}}
  END IF;
END $waltrail$;
{{- end}}

{{/* The server decodes a row with the catalog as it was when the row was written, but may look the publication's name up
     as of a later moment. So the successor takes the name only once every open transaction has seen it complete.
     Its comment has "feed" go on with the old name for the memberships that it has by then. */}}
{{define "finish upgrade body"}}
DECLARE
  bound xid8;
  replaced text;
BEGIN
  {{template "own path"}}
  IF NOT ({{template "outdated" .}}) THEN
    RETURN;
  END IF;
  bound := pg_current_xact_id();
  COMMIT;
  WHILE pg_catalog.pg_snapshot_xmin(pg_catalog.pg_current_snapshot()) < bound LOOP
    PERFORM pg_catalog.pg_sleep(0.1);
    COMMIT;
  END LOOP;

  {{template "own path"}}
  PERFORM set_config('lock_timeout', '1s', true);
  SELECT oid || '.' || xmin INTO replaced FROM pg_publication WHERE pubname = '{{.Inserts}}' AND puballtables;
  IF FOUND THEN
    IF EXISTS (SELECT FROM ({{template "membership changes" .}}) changes WHERE pubname = '{{.Next}}' AND adding) THEN
      RAISE lock_not_available USING MESSAGE = 'publication {{.Next}} still lacks some tables', HINT = 'Run this again.';
    END IF;
    DROP PUBLICATION {{.Inserts}};
    ALTER PUBLICATION {{.Next}} RENAME TO {{.Inserts}};
    EXECUTE (SELECT format('COMMENT ON PUBLICATION {{.Inserts}} IS ''waltrail continues %s as %s.%s up to %s''', replaced, p.oid, p.xmin,
        greatest(p.oid, (SELECT max(objid) FROM pg_depend WHERE refclassid = 'pg_publication'::regclass AND refobjid = p.oid)))
      FROM pg_publication p WHERE pubname = '{{.Inserts}}');
  END IF;
  IF to_regclass('waltrail.{{.Slot}}_secret') IS NOT NULL
    AND NOT EXISTS (SELECT FROM pg_proc WHERE proname = '{{.Slot}}_watch' AND strpos(prosrc, '{{.Slot}}_secret') > 0) THEN
    DROP SEQUENCE waltrail.{{.Slot}}_secret;
  END IF;
END
{{end}}

{{define "finish upgrade" -}}
-- The successor takes over once the transactions that are open now have ended.
DO {{dollarQuote .FinishUpgrade}};
{{- end}}
