{{/* The server can publish a table's updates and deletes only if it has a replica identity. So a table without one is given
REPLICA IDENTITY FULL, until it gains a key or is no longer captured.

A note on the table says that waltrail did so, and what the setting was. The note is a policy that restricts nothing, since
a policy goes with its table through a rename or a dump, is not inherited, and needs no other object. It is named
waltrail_identity_was_<setting>_<slot's hash><random>, so that one from a dump never clashes with one that is there. */}}

{{define "note prefix"}}waltrail_identity_was_{{end}}

{{/* Whether the user has chosen that table t is insert-only. */}}
{{define "is insert-only" -}}
{{if .InsertOnly}}CASE{{range .InsertOnly}} WHEN {{template "matches" .Expression}} THEN {{.Chosen}}{{end}} ELSE false END{{else}}false{{end}}
{{- end}}

{{/* The publications that send table t's updates or deletes. One that looks like any slot's is ours. */}}
{{define "update publications" -}}
SELECT p.pubname ~ '_updates$' AND NOT p.pubinsert AS ours
      FROM pg_publication p, (SELECT t.oid UNION SELECT relid::oid FROM pg_partition_ancestors(t.oid)) tree(oid)
      WHERE (p.pubupdate OR p.pubdelete) AND (p.puballtables
        OR EXISTS (SELECT FROM pg_publication_rel m WHERE m.prpubid = p.oid AND m.prrelid = tree.oid)
        OR (p.oid, (SELECT relnamespace FROM pg_class WHERE oid = tree.oid)) IN (SELECT publication, namespace FROM published))
{{- end}}

{{/* The statements that set a replica identity, put it back, or only drop a note that no longer holds.

A table in somebody else's publication is not given FULL, since their subscribers would get updates that they may be unable
to apply. Nor does it lose FULL unless it has a key, since its updates would then fail. */}}
{{define "identity changes" -}}
WITH published AS MATERIALIZED ({{template "published schemas" .}})
SELECT t.oid, t.nspname, t.relname, plan.setting, own.key, pg_has_role(t.relowner, 'USAGE') AS permitted,
  -- An event trigger drops the note of a table that it sees being set to FULL, so the new note comes last.
  concat(
    (SELECT string_agg(format('DROP POLICY %I ON %s; ', note, t.oid::regclass), '') FROM unnest(notes.names) note),
    CASE WHEN plan.setting <> 'unchanged' THEN format('ALTER TABLE ONLY %s REPLICA IDENTITY %s; ', t.oid::regclass, plan.setting) END,
    CASE WHEN plan.setting = 'FULL' THEN format('CREATE POLICY {{template "note prefix"}}%s_{{.SlotHash}}%s ON %s AS RESTRICTIVE USING (true)',
      CASE t.relreplident WHEN 'n' THEN 'nothing' ELSE 'default' END, left(gen_random_uuid()::text, 8), t.oid::regclass) END) AS statement
FROM ({{template "candidates" .}}) t,
LATERAL (SELECT array_agg(polname) AS names, bool_or(strpos(polname, '_{{.SlotHash}}') > 0) AS by_this_slot,
    CASE WHEN bool_or(starts_with(polname, '{{template "note prefix"}}nothing')) THEN 'NOTHING' ELSE 'DEFAULT' END AS former
  FROM pg_policy WHERE polrelid = t.oid AND starts_with(polname, '{{template "note prefix"}}')) notes,
LATERAL (SELECT (SELECT i.indexrelid FROM pg_index i WHERE i.indrelid = t.oid AND i.indisprimary AND i.indisvalid AND i.indimmediate
      AND NOT (i.indkey::int2[])[0:i.indnkeyatts - 1] && t.unsent) AS key,
    {{if .TearingDown}}false{{else}}t.extname IS NULL AND {{template "is taken" .}} AND NOT {{template "is insert-only" .}}
      AND {{template "full is usable"}}{{end}} AS may_be_full) own,
LATERAL (SELECT CASE
    WHEN t.relreplident <> 'f' AND own.may_be_full AND NOT {{template "key is usable"}}
      AND NOT EXISTS (SELECT FROM ({{template "update publications" .}}) sending WHERE NOT ours) THEN 'FULL'
    WHEN notes.names IS NULL THEN NULL
    WHEN t.relreplident <> 'f' THEN 'unchanged'
    {{- if .InTrigger}}
    -- The catalog does not show that a user has asked for the FULL that the table had already.
    WHEN issued ~* ({{template "alters table"}} || 'REPLICA\s+IDENTITY\s+FULL') THEN 'unchanged'
    {{- end}}
    WHEN own.key IS NOT NULL AND notes.former = 'DEFAULT' THEN notes.former
    {{- if not .TearingDown}}
    WHEN own.may_be_full OR NOT notes.by_this_slot THEN NULL
    {{- end}}
    ELSE (SELECT CASE WHEN count(*) = 0 THEN notes.former {{- if .TearingDown}} WHEN NOT bool_or(ours) THEN 'unchanged'{{end}} END
      FROM ({{template "update publications" .}}) sending)
  END AS setting OFFSET 0) plan
WHERE t.relkind = 'r' AND plan.setting IS NOT NULL
ORDER BY t.oid
{{- end}}

{{/* The same for callers that hold no lock while they ask. Each statement locks its table, and gives up if the table or its
     key has changed meanwhile. It keeps the event triggers, which may have other settings, from undoing it. */}}
{{define "identities" -}}
SELECT changes.oid, nspname, changes.relname,
  format('SET LOCAL waltrail.keep_identity = on; LOCK TABLE ONLY %s; DO %L; %s', c.oid::regclass, format(
    'BEGIN PERFORM FROM pg_class WHERE oid = %L::regclass AND oid = %s AND xmin::text = %L '
    'AND (%L::oid IS NULL OR EXISTS (SELECT FROM pg_index WHERE indexrelid = %4$L::oid)); '
    'IF NOT FOUND THEN RAISE undefined_object; END IF; END', c.oid::regclass, c.oid, c.xmin, key), statement) AS statement
FROM ({{template "identity changes" .}}) changes JOIN pg_class c ON c.oid = changes.oid
{{- if not .TearingDown}}
WHERE permitted
{{- end}}
{{- end}}

{{/* The part of the administrator's script that runs them. */}}
{{define "set identities" -}}
FOR fix IN {{template "identities" .}} LOOP
    BEGIN
      PERFORM set_config('lock_timeout', '100ms', true);
      EXECUTE fix.statement;
    EXCEPTION WHEN OTHERS THEN
      RAISE WARNING 'the replica identity of %.% is unchanged: %', fix.nspname, fix.relname, SQLERRM USING HINT = 'Run this again.';
    END;
    COMMIT;
  END LOOP;
{{- end}}

{{/* The update and delete counters of the tables $2, for counters.go. The epoch changes
     whenever they may have started anew: at a reset, a crash or a failover. While the server counts nothing, it changes
     every hour, and with $1. */}}
{{define "counters" -}}
SELECT concat_ws(' ', 'since', pg_stat_get_db_stat_reset_time({{template "this database"}}), pg_stat_get_bgwriter_stat_reset_time(),
    CASE WHEN NOT current_setting('track_counts')::bool THEN $1::text || date_trunc('hour', now()) END),
  (SELECT json_object_agg(oid, pg_stat_get_tuples_updated(oid) + pg_stat_get_tuples_deleted(oid)) FROM unnest($2::oid[]) oid)
{{- end}}
