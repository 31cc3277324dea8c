{{/* What init does. Each part may be run again. */}}

{{define "publications" -}}
-- Inserts need no replica identity, so they have a publication of their own.
DO $waltrail$
DECLARE
  generated text := CASE WHEN current_setting('server_version_num')::int >= 180000 THEN ', publish_generated_columns = stored' ELSE '' END;
BEGIN
  {{- if not (or .Include .Exclude)}}
  BEGIN
    EXECUTE 'CREATE PUBLICATION {{.Inserts}} FOR ALL TABLES WITH (publish = ''insert, truncate''' || generated || ')';
  EXCEPTION WHEN insufficient_privilege OR duplicate_object THEN NULL;
  END;
  {{- end}}
  IF NOT EXISTS (SELECT FROM pg_catalog.pg_publication WHERE pubname = '{{.Inserts}}') THEN
    EXECUTE 'CREATE PUBLICATION {{.Inserts}} WITH (publish = ''insert, truncate''' || generated || ')';
  END IF;
  IF NOT EXISTS (SELECT FROM pg_catalog.pg_publication WHERE pubname = '{{.Updates}}') THEN
    EXECUTE 'CREATE PUBLICATION {{.Updates}} WITH (publish = ''update, delete''' || generated || ')';
  END IF;
END $waltrail$;
{{- end}}

{{define "trigger" -}}
-- The event trigger keeps the publications right and sends each schema change through the WAL.
DO $waltrail$
BEGIN
  IF NOT EXISTS (SELECT FROM pg_catalog.pg_namespace WHERE nspname = 'waltrail') THEN
    CREATE SCHEMA waltrail;
  END IF;
  -- The function runs with its owner's rights, so nobody weaker may own what it reads.
  IF NOT EXISTS (SELECT FROM pg_catalog.pg_namespace n JOIN pg_catalog.pg_roles r ON r.oid = n.nspowner
      WHERE n.nspname = 'waltrail' AND (r.rolname = current_user OR r.rolsuper)) THEN
    RAISE insufficient_privilege USING MESSAGE = 'schema waltrail belongs to another role';
  END IF;
  -- The secret is in a sequence because a table would join other people's publications.
  IF to_regclass('waltrail.{{.Slot}}_secret') IS NULL THEN
    CREATE SEQUENCE waltrail.{{.Slot}}_secret;
    PERFORM setval('waltrail.{{.Slot}}_secret', 1 + ('x' || left(md5(gen_random_uuid()::text), 15))::bit(60)::int8);
  END IF;
END $waltrail$;

CREATE OR REPLACE FUNCTION waltrail.{{.Slot}}_watch() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s' SET jit = off SET plan_cache_mode = force_generic_plan
{{- range .Settings}}
SET {{.Name}} = {{literal .Value}}
{{- end}}
AS {{dollarQuote .TriggerBody}};

DO $waltrail$
DECLARE
  name text;
  event text;
BEGIN
  FOR name, event IN VALUES ('{{.Slot}}_ddl', 'ddl_command_end'), ('{{.Slot}}_drop', 'sql_drop'), ('{{.Slot}}_rewrite', 'table_rewrite') LOOP
    IF NOT EXISTS (SELECT FROM pg_catalog.pg_event_trigger WHERE evtname = name) THEN
      EXECUTE format('CREATE EVENT TRIGGER %I ON %s EXECUTE FUNCTION waltrail.{{.Slot}}_watch()', name, event);
      EXECUTE format('ALTER EVENT TRIGGER %I ENABLE ALWAYS', name);
    END IF;
  END LOOP;
END $waltrail$;
{{- end}}

{{define "slot" -}}
DO $waltrail$
BEGIN
  IF EXISTS (SELECT FROM pg_catalog.pg_replication_slots WHERE slot_name = '{{.Slot}}') THEN
    RETURN;
  ELSIF current_setting('server_version_num')::int >= 170000 AND NOT pg_catalog.pg_is_in_recovery() THEN
    PERFORM pg_catalog.pg_create_logical_replication_slot('{{.Slot}}', 'pgoutput', failover => true);
  ELSE
    PERFORM pg_catalog.pg_create_logical_replication_slot('{{.Slot}}', 'pgoutput');
  END IF;
-- Without a subtransaction of its own, the call fails in a DO block if it decodes anyone's DDL.
EXCEPTION WHEN duplicate_object THEN
  RAISE;
END $waltrail$;
{{- end}}

{{define "listing"}}
DECLARE
  fix record;
BEGIN
  FOR fix IN {{template "membership" .}} LOOP
    EXECUTE fix.statement;
    COMMIT;
  END LOOP;
  {{- if .Session}}
  FOR fix IN {{template "add session triggers" .}} LOOP
    EXECUTE fix.statement;
    COMMIT;
  END LOOP;
  {{- end}}
END
{{end}}

{{define "script" -}}
-- Prepares this database for waltrail. Run it with psql as a superuser (on RDS, the master user), outside a transaction.
-- The server needs wal_level = logical. The role {{comment .Role}} needs REPLICATION (on RDS, rds_replication)
-- and SELECT on the tables, for example through pg_read_all_data.

SET search_path = pg_catalog;

{{template "publications" .}}

-- waltrail notes in a comment on this publication which archive the slot feeds.
ALTER PUBLICATION {{.Updates}} OWNER TO {{identifier .Role}};
{{if .TriggerBody}}
{{template "trigger" .}}

GRANT USAGE ON SCHEMA waltrail TO {{identifier .Role}};
GRANT SELECT ON SEQUENCE waltrail.{{.Slot}}_secret TO {{identifier .Role}};
{{- if .Session}}

{{template "session function" .}}
{{- end}}
{{end}}
-- List today's tables.
DO {{dollarQuote .Listing}};
{{if not .OnStandby}}
-- From here on the server keeps WAL until waltrail has archived it. `waltrail teardown` undoes all of this.
{{template "slot" .}}
{{end}}{{end}}

{{define "drop event trigger" -}}
DO $waltrail$
BEGIN
  IF EXISTS (SELECT FROM pg_catalog.pg_namespace WHERE nspname = 'waltrail') THEN
    DROP FUNCTION IF EXISTS waltrail.{{.Slot}}_watch() CASCADE;
  END IF;
END $waltrail$;
{{- end}}

{{define "teardown" -}}
DO $waltrail$
BEGIN
  IF EXISTS (SELECT FROM pg_catalog.pg_namespace WHERE nspname = 'waltrail') THEN
    DROP FUNCTION IF EXISTS waltrail.{{.Slot}}_session() CASCADE;
    DROP SEQUENCE IF EXISTS waltrail.{{.Slot}}_secret;
    BEGIN
      DROP SCHEMA waltrail;
    EXCEPTION WHEN dependent_objects_still_exist OR insufficient_privilege THEN NULL;
    END;
  END IF;
  DROP PUBLICATION IF EXISTS {{.Inserts}}, {{.Updates}};
END $waltrail$;
{{- end}}
