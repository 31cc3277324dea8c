{{/* The schema waltrail, and in it the key that marks and encrypts the event trigger's messages.

The key is in a materialized view, because pg_dump neither reads nor locks one. So every role can dump the database, and
no dump holds the key. A restore refreshes the view instead. That makes a new key where the slot is, and anywhere else it
removes the restored publications, which nobody would keep right there. */}}

{{define "this database" -}}
(SELECT oid FROM pg_database WHERE datname = current_database())
{{- end}}

{{/* It needs no right to the schema, unlike a cast to regclass. */}}
{{define "key oid" -}}
(SELECT k.oid FROM pg_class k JOIN pg_namespace n ON n.oid = k.relnamespace WHERE n.nspname = 'waltrail' AND k.relname = '{{.Slot}}_key')
{{- end}}

{{define "read key" -}}
SELECT token, key FROM waltrail.{{.Slot}}_key WHERE database = {{template "this database"}}
{{- end}}

{{define "key" -}}
-- The key encrypts what the event trigger writes to the WAL. A dump does not hold it.
DO $waltrail$
BEGIN
  {{template "own path"}}
  PERFORM set_config('waltrail.installing', 'on', true);
  PERFORM set_config('client_min_messages', 'warning', true);
  -- The triggers run with their owner's rights, so nobody weaker may own what they use.
  IF EXISTS (SELECT FROM pg_namespace n JOIN pg_roles r ON r.oid = n.nspowner
      WHERE n.nspname = 'waltrail' AND r.rolname <> current_user AND NOT r.rolsuper) THEN
    BEGIN
      DROP MATERIALIZED VIEW IF EXISTS waltrail.{{.Slot}}_key;
      DROP FUNCTION IF EXISTS waltrail.{{.Slot}}_keygen(), waltrail.{{.Slot}}_retire();
      DROP SCHEMA waltrail;
    EXCEPTION WHEN dependent_objects_still_exist OR wrong_object_type THEN
      RAISE insufficient_privilege USING MESSAGE = 'schema waltrail belongs to another role';
    END;
  END IF;
  IF to_regnamespace('waltrail') IS NULL THEN
    CREATE SCHEMA waltrail;
  END IF;

  -- Reports whether this database is only a copy of the one that waltrail was set up in, and then removes the publications.
  CREATE OR REPLACE FUNCTION waltrail.{{.Slot}}_retire() RETURNS boolean
  LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s' SET client_min_messages = error AS $retire$
  BEGIN
    IF current_setting('waltrail.installing', true) = 'on'
      OR EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = '{{.Slot}}' AND database = current_database()) THEN
      RETURN false;
    END IF;
    {{template "stop publishing updates" .}}
    -- Dropping a publication takes a lock for each of its tables, and the server has room for only so many.
    IF (SELECT count(*) FROM ({{template "listed tables" .}}) listed) <= {{template "spare locks"}} THEN
      DROP PUBLICATION IF EXISTS {{.Inserts}}, {{.Updates}}, {{.Next}};
    END IF;
    RETURN true;
  EXCEPTION WHEN OTHERS THEN
    RETURN true;
  END $retire$;

  CREATE OR REPLACE FUNCTION waltrail.{{.Slot}}_keygen() RETURNS TABLE (database oid, token text, key bytea)
  LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $keygen$
  BEGIN
    -- A refresh by hand keeps the key.
    RETURN QUERY SELECT k.* FROM waltrail.{{.Slot}}_key k WHERE k.database = {{template "this database"}};
    IF FOUND THEN RETURN; END IF;
    IF waltrail.{{.Slot}}_retire() THEN RETURN; END IF;
    -- A set-up that is being upgraded keeps its token, since messages with it may still be in the WAL.
    RETURN QUERY SELECT {{template "this database"}},
      coalesce(pg_sequence_last_value(to_regclass('waltrail.{{.Slot}}_secret'))::text, gen_random_uuid()::text),
      sha256(uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()));
  END $keygen$;

  CREATE MATERIALIZED VIEW IF NOT EXISTS waltrail.{{.Slot}}_key AS SELECT * FROM waltrail.{{.Slot}}_keygen() WITH NO DATA;
  REFRESH MATERIALIZED VIEW waltrail.{{.Slot}}_key;
END $waltrail$;
{{- end}}
