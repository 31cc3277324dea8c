{{/* What teardown does, in this order. It may be interrupted after any part, and run again. */}}

{{/* Without the event trigger, nothing would take a table that loses its key out of the publication. */}}
{{define "stop watching" -}}
DO $waltrail$
BEGIN
  {{template "stop publishing updates" .}}
  IF EXISTS (SELECT FROM pg_proc WHERE proname = '{{.Slot}}_watch' AND pronamespace = to_regnamespace('waltrail')) THEN
    DROP FUNCTION waltrail.{{.Slot}}_watch() CASCADE;
  END IF;
END $waltrail$;
{{- end}}

{{/* Dropping a publication takes a lock for each of its tables, so all but a few are unlisted one by one first. */}}
{{define "unlist most tables" -}}
{{template "listed tables" .}} OFFSET {{template "spare locks"}}
{{- end}}

{{/* The key goes before the publications. That waits for any event trigger that still runs and may be about to alter them. */}}
{{define "teardown" -}}
DO $waltrail$
BEGIN
  IF EXISTS (SELECT FROM pg_proc WHERE pronamespace = to_regnamespace('waltrail') AND proname IN ('{{.Slot}}_keygen', '{{.Slot}}_session'))
    OR EXISTS (SELECT FROM pg_class WHERE relnamespace = to_regnamespace('waltrail') AND relname = '{{.Slot}}_secret') THEN
    DROP FUNCTION IF EXISTS waltrail.{{.Slot}}_session(), waltrail.{{.Slot}}_keygen(), waltrail.{{.Slot}}_retire() CASCADE;
    DROP SEQUENCE IF EXISTS waltrail.{{.Slot}}_secret;
  END IF;
  DROP PUBLICATION IF EXISTS {{.Inserts}}, {{.Updates}}, {{.Next}};
  BEGIN
    DROP SCHEMA IF EXISTS waltrail;
  EXCEPTION WHEN dependent_objects_still_exist OR insufficient_privilege THEN NULL;
  END;
END $waltrail$;
{{- end}}
