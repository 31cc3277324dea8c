{{/* The two publications, and which tables belong in them.

Inserts need no replica identity, so they have a publication of their own. Where it can, that one names whole schemas, so
that it has even the rows of CREATE TABLE AS, which come before the event trigger runs. It is never FOR ALL TABLES, which
pg_repack refuses. The publication for updates lists each table, since one with no replica identity must stay out. */}}

{{/* A statement that creates the publication for inserts, given the variables publication and generated. */}}
{{define "create insert publication" -}}
{{- if not (or .Include .Exclude) -}}
    -- Naming our own, empty schema marks it as a publication of schemas.
    IF current_setting('server_version_num')::int >= 150000 THEN
      BEGIN
        EXECUTE format('CREATE PUBLICATION %I FOR TABLES IN SCHEMA waltrail WITH (publish = ''insert, truncate''%s)', publication, generated);
      EXCEPTION WHEN insufficient_privilege OR invalid_schema_name THEN NULL;
      END;
    END IF;
    {{end -}}
    IF NOT EXISTS (SELECT FROM pg_publication WHERE pubname = publication) THEN
      EXECUTE format('CREATE PUBLICATION %I WITH (publish = ''insert, truncate''%s)', publication, generated);
    END IF;
{{- end}}

{{define "publications" -}}
-- Inserts need no replica identity, so they have a publication of their own.
DO $waltrail$
DECLARE
  publication text := '{{.Inserts}}';
  generated text := CASE WHEN current_setting('server_version_num')::int >= 180000 THEN ', publish_generated_columns = stored' ELSE '' END;
BEGIN
  {{template "own path"}}
  IF NOT EXISTS (SELECT FROM pg_publication WHERE pubname = publication) THEN
    {{template "create insert publication" .}}
  END IF;
  IF NOT EXISTS (SELECT FROM pg_publication WHERE pubname = '{{.Updates}}') THEN
    EXECUTE 'CREATE PUBLICATION {{.Updates}} WITH (publish = ''update, delete''' || generated || ')';
  END IF;
END $waltrail$;
{{- end}}

{{/* After this statement no table's replica identity matters any more, whatever the publication lists. */}}
{{define "stop publishing updates" -}}
    IF EXISTS (SELECT FROM pg_publication WHERE pubname = '{{.Updates}}' AND (pubupdate OR pubdelete)) THEN
      ALTER PUBLICATION {{.Updates}} SET (publish = '');
    END IF;
{{- end}}

{{/* It undoes that after a teardown that was interrupted, and must come after the tables are listed anew. */}}
{{define "publish updates" -}}
DO $waltrail$
BEGIN
  {{template "own path"}}
  IF EXISTS (SELECT FROM pg_publication WHERE pubname = '{{.Updates}}' AND NOT (pubupdate AND pubdelete)) THEN
    ALTER PUBLICATION {{.Updates}} SET (publish = 'update, delete');
  END IF;
END $waltrail$;
{{- end}}

{{/* The rows of pg_publication_namespace, by way of their dependencies, because PostgreSQL 14 has no such catalog. */}}
{{define "published schemas" -}}
SELECT objid AS oid,
    max(refobjid) FILTER (WHERE refclassid = 'pg_publication'::regclass) AS publication,
    max(refobjid) FILTER (WHERE refclassid = 'pg_namespace'::regclass) AS namespace
  FROM pg_depend WHERE classid = to_regclass('pg_publication_namespace') GROUP BY objid
{{- end}}

{{/* The statements that add the missing schemas to a publication of schemas. */}}
{{define "add schemas" -}}
WITH published AS MATERIALIZED ({{template "published schemas" .}})
SELECT n.oid, n.nspname, '' AS relname, format('ALTER PUBLICATION %I ADD TABLES IN SCHEMA %I', p.pubname, n.nspname) AS statement
FROM pg_publication p, pg_namespace n
WHERE p.pubname IN ('{{.Inserts}}', '{{.Next}}') AND p.oid IN (SELECT publication FROM published)
  AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema' AND NOT {{template "is work schema"}}
  AND (p.oid, n.oid) NOT IN (SELECT publication, namespace FROM published)
{{- end}}

{{/* Whether table t is logged, and the patterns take it. */}}
{{define "is taken" -}}
t.relpersistence = 'p'
  {{- if .Include}}
  AND {{template "matches" .Include}}
  {{- end}}
  {{- if .Exclude}}
  AND NOT {{template "matches" .Exclude}}
  {{- end}}
{{- end}}

{{/* Whether the server can send table t's key, and whether it could send all of its columns as the identity. */}}
{{define "key is usable"}}coalesce(NOT t.identity && t.unsent, false){{end}}
{{define "full is usable"}}(t.unsent = '{}' OR current_setting('server_version_num')::int < 180000){{end}}

{{/* The statements that list and unlist tables. A table whose identity the server cannot send must stay out of the
     publication for updates, or the application's UPDATE would fail. Of an extension's tables, only those are listed
     whose every row is configuration. */}}
{{define "membership changes" -}}
WITH published AS MATERIALIZED ({{template "published schemas" .}})
SELECT t.oid, t.nspname, t.relname, p.pubname, m.oid IS NULL AS adding,
  pg_has_role(p.pubowner, 'USAGE') AND (m.oid IS NOT NULL OR pg_has_role(t.relowner, 'USAGE')) AS permitted,
  format('ALTER PUBLICATION %I %s TABLE ONLY %I.%I', p.pubname, CASE WHEN m.oid IS NULL THEN 'ADD' ELSE 'DROP' END, t.nspname, t.relname) AS statement
FROM ({{template "candidates" .}}) t
JOIN pg_publication p ON p.pubname IN ('{{.Inserts}}', '{{.Updates}}', '{{.Next}}') AND NOT p.puballtables
LEFT JOIN pg_publication_rel m ON m.prpubid = p.oid AND m.prrelid = t.oid
WHERE t.relkind = 'r' AND (m.oid IS NOT NULL) <> ({{template "is taken" .}}
  AND (m.oid IS NOT NULL OR (p.oid, t.relnamespace) NOT IN (SELECT publication, namespace FROM published))
  AND (t.extname IS NULL OR t.dump_condition IS NOT DISTINCT FROM '' AND (m.oid IS NOT NULL OR pg_has_role(t.relowner, 'USAGE')))
  AND (p.pubname <> '{{.Updates}}' OR NOT {{template "is insert-only" .}}
    AND ({{template "key is usable"}} OR t.relreplident = 'f' AND {{template "full is usable"}})))
ORDER BY t.oid, p.pubname
{{- end}}

{{/* The same for the streamer, which holds no lock while it asks. So a table may have lost its identity by the time that
     it is added, and the statement checks that again under its lock. */}}
{{define "membership" -}}
SELECT oid, nspname, relname, statement || CASE WHEN adding AND pubname = '{{.Updates}}' THEN '; DO ' || quote_literal(format(
    'BEGIN PERFORM FROM pg_class WHERE oid = %L::regclass AND (relreplident = ''f'' OR pg_get_replica_identity_index(oid) IS NOT NULL); '
    'IF NOT FOUND THEN RAISE undefined_object; END IF; END', format('%I.%I', nspname, relname))) ELSE '' END
FROM ({{template "membership changes" .}}) changes
{{- end}}

{{/* The statements that unlist every table. */}}
{{define "listed tables" -}}
SELECT c.oid, n.nspname, c.relname, format('ALTER PUBLICATION %I DROP TABLE ONLY %I.%I', p.pubname, n.nspname, c.relname) AS statement
      FROM pg_publication p JOIN pg_publication_rel m ON m.prpubid = p.oid
      JOIN pg_class c ON c.oid = m.prrelid JOIN pg_namespace n ON n.oid = c.relnamespace
      WHERE p.pubname IN ('{{.Inserts}}', '{{.Updates}}', '{{.Next}}')
{{- end}}

{{/* How many locks one transaction may take: a third of the server's room for them. */}}
{{define "spare locks" -}}
(current_setting('max_locks_per_transaction')::int * current_setting('max_connections')::int / 3)
{{- end}}
